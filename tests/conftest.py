from pathlib import Path

import jax
import numpy as np
import pytest

# A user's strictest settings must not break a fit.
jax.config.update("jax_numpy_dtype_promotion", "strict")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def shared():
    """The folder of real recordings and reference answers, which is not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the shared data is absent")
    return folder
