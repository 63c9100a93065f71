import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from glmjax.core import linalg
from glmjax.settings import own_settings


def in_lanes(function, *arrays):
    with own_settings():
        result = jax.jit(function)(*(np.moveaxis(array, 0, -1) for array in arrays))
    return np.moveaxis(np.asarray(result), -1, 0)


@pytest.mark.parametrize("size", [1, 5, 40])
def test_solutions_and_roots_are_lapacks_in_any_units(size, rng):
    units = 10.0 ** rng.uniform(-9, 9, (6, size))
    columns, rhs = rng.normal(size=(6, size, 3 * size)), rng.normal(size=(6, size))
    plain, free = columns @ columns.swapaxes(1, 2), rng.random((6, size)) < 0.8
    matrices = plain * units[:, None] * units[:, :, None]
    solved = in_lanes(linalg.solve, matrices, rhs * units, free) * units
    roots = in_lanes(linalg.inverse_root, matrices, free) * units[:, :, None]
    for lane, kept in enumerate(free):
        inverse = np.zeros((size, size))
        inverse[np.ix_(kept, kept)] = np.linalg.inv(plain[lane][np.ix_(kept, kept)])
        assert_allclose(solved[lane], inverse @ rhs[lane], atol=1e-11)
        assert_allclose(roots[lane] @ roots[lane].T, inverse, atol=1e-11)


@pytest.mark.parametrize("size", [3, 40])
def test_an_indefinite_matrix_spoils_its_own_lane_alone(size):
    matrices, free = np.tile(np.eye(size), (2, 1, 1)), np.ones((2, size), bool)
    matrices[0, 0, 1] = matrices[0, 1, 0] = 2
    solved = in_lanes(linalg.solve, matrices, np.ones((2, size)), free)
    roots = in_lanes(linalg.inverse_root, matrices, free)
    assert np.isnan(solved[0]).all() and np.isnan(roots[0]).any()
    assert_allclose(solved[1], 1)
    assert_allclose(roots[1], np.eye(size))
