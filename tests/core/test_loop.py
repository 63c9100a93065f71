"""The core alone, with no `Problem`: arrays in, a table of runs out."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

from glmjax.core.blocked import Blocked
from glmjax.core.first_order import FirstOrder
from glmjax.core.likelihood import Likelihood, Rows
from glmjax.core.loop import Exit, Program, minimise
from glmjax.core.matrix_free import MatrixFree
from glmjax.core.newton import Newton
from glmjax.core.objectives import Data, Dense
from glmjax.core.predictor import Columns, Linear
from glmjax.core.subsampled import Subsampled
from glmjax.core.tables import from_rows, width
from glmjax.families import FAMILIES
from glmjax.links import LINKS
from glmjax.settings import own_settings

POISSON, LINEAR = Likelihood(FAMILIES["poisson"], LINKS["log"]), Linear(1, None)
BLOCKED = Blocked(POISSON, LINEAR, 64, False)
DIRECTIONS = {
    "newton": Newton(Dense(POISSON, LINEAR)),
    "blocked": Newton(BLOCKED),
    "subsampled": Subsampled(BLOCKED),
    "l-bfgs": FirstOrder(MatrixFree(POISSON, LINEAR, False)),
}


@pytest.fixture
def data(rng):
    X = sm.add_constant(rng.normal(size=(1024, 14)))
    return X, rng.poisson(np.exp(rng.normal(0, 0.2, (5, 15)) @ X.T)).astype(float)


def run(direction, X, Y, n_lanes=2, **given):
    """A task for each member, from zero."""
    size, has_check = X.shape[1], isinstance(direction, Newton)
    program = Program(direction, size, n_lanes, "lower" in given, False, False, has_check)
    table = np.zeros((len(Y), width(program.task_shapes)))
    task = from_rows(program.task_shapes, table)
    usual = {"member": np.arange(len(Y)), "max_steps": 200, "unit": 1, "is_neutral": 1}
    for name, value in (usual | {"information": len(X)} | given).items():
        getattr(task, name)[...] = value
    columns = Columns(X[None], None, np.array([len(X)]))
    data = Data(Rows(Y, np.ones((1, len(X)))), columns, sampling=np.array([1, 4, 2]))
    with own_settings():
        results = jax.jit(minimise, static_argnums=0)(program, data, table, len(Y))
    return from_rows(program.run_shapes, np.asarray(results))


@pytest.mark.parametrize("name", DIRECTIONS)
def test_every_direction_of_the_one_loop_reaches_the_same_optimum(name, data):
    X, Y = data
    ended = run(DIRECTIONS[name], X, Y)
    assert (ended.exit == Exit.MINIMUM).all()
    for member, y in enumerate(Y):
        exact = sm.GLM(y, X, sm.families.Poisson()).fit(tol=1e-13)
        assert_allclose(ended.polished[member], exact.params, atol=1e-6)
        if ended.root is not None:
            root = ended.root[member]
            assert ended.is_regular[member]
            assert_allclose(root @ root.T, exact.cov_params(), atol=1e-9)


@pytest.mark.parametrize("name", ["blocked", "subsampled", "l-bfgs"])
def test_every_direction_keeps_the_rules_of_its_task(name, data):
    X, Y = data
    start = np.zeros((5, 15))
    start[1, 0] = 1e4
    ended = run(
        DIRECTIONS[name], X, Y, start=start, max_steps=[1, 99, 99, 99, 99], lower=0, upper=np.inf
    )
    assert list(ended.exit) == [Exit.LIMIT, Exit.INVALID] + [Exit.MINIMUM] * 3
    assert ended.steps[0] == 1 and ended.loss[1] == np.inf
    # Karush, Kuhn and Tucker's conditions
    theta = ended.polished[2:]
    gradient = (np.exp(theta @ X.T) - Y[2:]) @ X
    assert (theta >= 0).all() and (gradient > -1e-3).all() and (theta == 0).any()
    assert_allclose(gradient[theta > 0], 0, atol=1e-3)


def test_a_run_does_not_depend_on_its_lane(data):
    alone, together = (run(DIRECTIONS["blocked"], *data, n_lanes) for n_lanes in (1, 8))
    assert_array_equal(alone.steps, together.steps)
    assert_allclose(alone.polished, together.polished, atol=1e-13)


def test_the_check_doubts_separation_and_collinearity(data):
    X, Y = data
    X[:, 1] = np.arange(len(X)) < 50
    Y[3, :50] = 0
    assert list(run(DIRECTIONS["blocked"], X, Y).is_regular) == [1, 1, 1, 0, 1]
    X[:, 2] = X[:, 3] - X[:, 4]
    assert not run(DIRECTIONS["blocked"], X, Y).is_regular.any()
