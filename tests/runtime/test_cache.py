import os

import jax
import pytest
from scaling import run_python

from glmjax.cache import cache_compilations

SCRIPT = """
import sys
import jax
from glmjax.cache import cache_compilations

events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
jax.jit(lambda value: value + 1)(1.0)  # JAX is already at work
cache_compilations(sys.argv[1])
for _ in range(2):
    events.clear()
    jax.clear_caches()
    jax.jit(lambda value: value * 3)(1.0)
    print(any("cache_hits" in event for event in events))
"""


def test_compiled_program_is_read_back_from_a_private_folder(tmp_path):
    folder = tmp_path / "new" / "cache"
    assert run_python(SCRIPT, folder).split() == ["False", "True"]
    assert list(folder.iterdir())
    assert os.name != "posix" or folder.stat().st_mode & 0o077 == 0


@pytest.mark.skipif(os.name != "posix", reason="it tests POSIX permissions")
@pytest.mark.parametrize(
    "mode, below", [(0o777, "."), (0o770, "."), (0o1777, "."), (0o777, "mine")]
)
def test_folder_that_others_can_write_to_is_refused(mode, below, tmp_path):
    before = jax.config.jax_compilation_cache_dir
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(mode)
    with pytest.raises(ValueError, match="others can write"):
        cache_compilations(tmp_path / "open" / below)
    assert jax.config.jax_compilation_cache_dir == before


@pytest.mark.parametrize("folder", [None, "", __file__])
def test_what_is_no_folder_is_refused(folder):
    with pytest.raises(ValueError, match="^folder: "):
        cache_compilations(folder)
