from dataclasses import dataclass

import pytest

from glmjax import compiling

OPTIONS = (
    compiling.QUICK_COMPILING | compiling.WIDE_VECTORS | compiling.ONE_THREAD | compiling.ANY_ORDER
)


@dataclass(frozen=True)
class Settings:
    @property
    def compiler_options(self):
        return OPTIONS | compiling.WIDE_VECTORS


@pytest.fixture(autouse=True)
def unprobed():
    compiling._refused_options.cache_clear()
    yield
    compiling._refused_options.cache_clear()


def test_this_xla_takes_every_option_at_the_first_probe(monkeypatch):
    probes, probe = [], compiling._compiles_with
    monkeypatch.setattr(compiling, "_compiles_with", lambda o: probes.append(o) or probe(o))
    assert compiling.options_for(Settings(), "cpu") == OPTIONS
    assert probes == [OPTIONS]
    assert compiling.options_for(Settings(), "gpu") is None


def test_an_unknown_option_alone_is_dropped(monkeypatch):
    monkeypatch.setitem(compiling.WIDE_VECTORS, "xla_no_such_option", True)
    assert compiling.options_for(Settings(), "cpu") == OPTIONS
    assert compiling.compiled(1)(lambda _, x: x + 1)(Settings(), 1) == 2


def test_fast_math_goes_with_any_of_its_limits(monkeypatch):
    monkeypatch.setattr(
        compiling, "_compiles_with", lambda options: "xla_cpu_fast_math_honor_nans" not in options
    )
    kept = compiling.options_for(Settings(), "cpu")
    assert kept.keys() == OPTIONS.keys() - compiling.ANY_ORDER.keys()
