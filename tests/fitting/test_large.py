"""The first-order path. Most tests lower its threshold, to compare it with small exact fits."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import optax
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import glmjax as gj
from glmjax.fitting import first_order

N, P = 200, 3
ADAM = optax.adam(0.05)


@pytest.fixture
def X(rng):
    return rng.normal(size=(N, P)) + rng.normal(size=(N, 1))


@pytest.fixture
def Y(rng, X):
    return rng.poisson(np.exp(0.5 + X[:, :2] @ [[0.4, 0.1, 0], [-0.3, 0.2, 0]])).astype(float)


@pytest.fixture
def as_large(monkeypatch):
    def fit(*arguments, most_exact=0, **options):
        with monkeypatch.context() as patch:
            patch.setattr(first_order, "is_large", lambda problem: True)
            patch.setattr(first_order, "_MOST_EXACT", most_exact)
            result = gj.glm(*arguments, family="poisson", **options)
        assert result.solution.root is None
        return result

    return fit


def exact(X, y):
    return sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit(tol=1e-13)


def test_agrees_with_statsmodels_in_any_units(as_large, X, Y):
    units = np.array([1e-6, 1, 1e6])
    fit = as_large(X * units + [0, 1e4, 0], Y)
    assert (fit.status == "converged").all()
    for member, y in enumerate(Y.T):
        other = exact(X, y)
        assert_allclose(fit.coef[member, 1:] * units, other.params[1:], atol=1e-7)
        assert_allclose(fit.stderr[member, 1:] * units, other.bse[1:], rtol=1e-6)
        assert_allclose(fit.deviance[member], other.deviance)


@pytest.mark.parametrize(
    "options",
    [
        {"bounds": {"x1": (0, None), "x0": (None, 0.2)}},
        {"fixed": {"intercept": 0.3, "x2": 0.1}},
        {"penalty": gj.ElasticNet(0.3, 0.7)},
    ],
)
def test_constraints_give_what_newton_gives(as_large, X, Y, options):
    fit, newton = as_large(X, Y, **options), gj.glm(X, Y, family="poisson", **options)
    assert_allclose(fit.coef, newton.coef, atol=1e-7)
    assert_array_equal(fit.coef == 0, newton.coef == 0)
    assert_array_equal(fit.status, newton.status)


def test_each_member_gets_its_own_status(as_large, X, Y):
    X[:, 1], X[:, 2] = np.arange(N) < 20, np.arange(N) < 10
    Y[10:20, 0], Y[:, 1] = 0, np.nan  # the first is silent where x1 - x2 is 1
    with pytest.warns(gj.FitWarning):
        fit = as_large(X, Y)
    assert list(fit.status) == ["diverged", "no_data", "converged"]
    assert [fit.runaway[name][0] for name in fit.names] == [False, False, True, True]
    assert_allclose(fit.coef[2], exact(X, Y[:, 2]).params, atol=1e-7)


def test_collinear_and_constant_columns_are_unidentified(as_large, X, Y):
    for column in [2 * X[:, 1], 7.0, 3 - X[:, 0] + X[:, 1]]:
        X[:, 2] = column
        with pytest.warns(gj.FitWarning):
            fit = as_large(X, Y)
        assert (fit.status == "unidentified").all()
        other = exact(X[:, :2], Y[:, 0])
        assert_allclose(fit.coef[0], [*other.params, np.nan], atol=1e-7)
        assert_allclose(fit.stderr[0], [*other.bse, np.nan], rtol=1e-6)
        assert_allclose(fit.deviance[0], other.deviance)


def test_newton_takes_over_where_it_is_within_reach(as_large, X, Y):
    X[:, 2] = 2 * X[:, 1]
    with pytest.warns(gj.FitWarning):
        fit = as_large(X, Y, most_exact=10)
    assert_allclose(fit.coef[0], [*exact(X[:, :2], Y[:, 0]).params, np.nan])


def test_the_engine_turns_to_it_by_itself(monkeypatch, X, Y):
    monkeypatch.setattr(first_order, "_MOST_LINEAR", P)
    monkeypatch.setattr(first_order, "_MOST_NONLINEAR", P)
    assert gj.glm(X, Y, family="poisson").solution.root is None


def test_the_step_limit_is_reported(as_large, X, Y):
    with pytest.warns(gj.FitWarning):
        fit = as_large(X, Y, max_steps=2)
    assert (fit.status == "max_steps").all() and (fit.steps == 2).all()


def test_a_users_optimiser_takes_the_steps(X, Y):
    fit = gj.glm(X, Y, family="poisson", optimizer=ADAM)
    assert (fit.status == "converged").all() and (fit.steps > 15).all()
    assert_allclose(fit.coef[0], exact(X, Y[:, 0]).params, rtol=1e-7)
    assert_allclose(fit.stderr[0], exact(X, Y[:, 0]).bse, rtol=1e-6)
    with pytest.warns(gj.FitWarning):
        early = gj.glm(X, Y, family="poisson", optimizer=ADAM, max_steps=3)
    assert (early.status == "max_steps").all()
    with pytest.raises(ValueError, match="optimizer: expected an optax"):
        gj.glm(X, Y, optimizer="adam")


def test_a_wide_ridge_needs_no_square_matrix(rng):
    X, y = rng.normal(size=(100, 6000)), rng.normal(size=100)
    tracemalloc.start()
    fit = gj.glm(X, y, penalty=gj.Ridge(2.0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    centred = X - X.mean(0)
    dual = np.linalg.solve(centred @ centred.T + 200 * np.eye(100), y - y.mean())
    assert fit.status == "converged"
    assert_allclose(fit.coef[1:], centred.T @ dual, atol=1e-8)
    assert peak < 8 * 6000**2 / 3


def test_a_network_reaches_a_stationary_point(rng):
    def network(x, w, v, b):
        return jnp.tanh(x @ w) @ v + b

    x = rng.normal(size=(300, 40))
    y = np.tanh(x[:, 0] - x[:, 1]) + 0.1 * rng.normal(size=300)
    start = {"w": 0.1 * rng.normal(size=(40, 8)), "v": np.zeros(8), "b": 0.0}
    fit = gj.fit(network, x, y, start=start, penalty={"w": gj.Ridge(0.01), "v": gj.Ridge(0.01)})
    w, v, b = fit.params.values()
    hidden = np.tanh(x @ w)
    error = (hidden @ v + b - y) / 300
    assert fit.status == "converged" and fit.deviance < 0.1 * fit.null_deviance
    assert_allclose(hidden.T @ error + 0.01 * v, 0, atol=1e-7)
    assert_allclose(x.T @ (error[:, None] * (1 - hidden**2) * v) + 0.01 * w, 0, atol=1e-7)
