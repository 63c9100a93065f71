"""`gj.solve` is `gj.fit` from a start, and its derivatives are those of the optimum."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import glmjax as gj

X = np.linspace(0.1, 3, 40)
START = {"k": 1.0, "a": 3.0}


def decay(x, a, k):
    return a * jnp.exp(-k * x)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def y(rng):
    return rng.poisson(9 * np.exp(-0.6 * X) * rng.gamma(4, 1 / 4, 40)).astype(float)


OPTIONS = {
    "weights": {"weights": np.arange(40) % 3},
    "bound": {"family": "poisson", "bounds": {"k": (0.9, None)}},
    "theta": {"family": "negative_binomial"},
    "ridge": {"penalty": {"a": gj.Ridge(0.05)}},
    "lasso": {"penalty": gj.ElasticNet(0.05, 0.9)},
    "own": {"family": gj.Family(lambda y, m, s: -((y - m) ** 2) / s - jnp.log(s) / 2, {"s": 9.0})},
}


@pytest.mark.parametrize("case", OPTIONS)
def test_it_is_the_fit_from_that_start(float64, y, case):
    y[4] = np.nan
    found = jax.jit(lambda y, start: gj.solve(decay, X, y, start, **OPTIONS[case]))(y, START)
    fit = gj.fit(decay, X, y, start=START, **OPTIONS[case])
    assert found.converged and fit.converged
    assert_allclose([found.params["a"], found.params["k"]], fit.coef, rtol=1e-7)
    assert_allclose(found.cov, fit.cov, rtol=1e-5)
    assert_allclose(found.deviance, fit.deviance)
    assert_allclose(*[list(v.family_params.values()) for v in (found, fit)], rtol=1e-6)


def test_classes(float64, rng):
    y = rng.integers(3, size=40)
    start = {"b": 0, "alpha1": 1, "alpha2": -1}
    ordinal = gj.solve(lambda x, b: b * x, X, y, start, family="ordinal")
    assert_allclose(ordinal.cov, gj.glm(X, y, family="ordinal").cov, rtol=1e-5)
    start = {"a": [0, 0], "b": np.zeros(2)}
    nominal = gj.solve(lambda x, a, b: a + b * x[:, None], X, y, start, family="multinomial")
    assert_allclose(nominal.params["b"], gj.glm(X, y, family="multinomial").params["x0"])


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_prior_joins_the_log_likelihood(float64, y, family):
    def loss(t):
        mean = t[0] * np.exp(-t[1] * X)
        noise = stats.poisson(mean).logpmf if family == "poisson" else None
        noise = noise or stats.norm(mean, np.sqrt(np.mean((y - mean) ** 2))).logpdf
        return -noise(y).sum() - stats.t.logpdf(t[1], 3, 0.9, 0.1)

    def prior(p):
        return jax.scipy.stats.t.logpdf(p["k"], 3.0, 0.9, 0.1)

    found = gj.solve(decay, X, y, START, family=family, prior=prior)
    best = optimize.minimize(loss, [9, 0.8], method="Nelder-Mead", options={"xatol": 1e-9})
    assert found.converged
    assert_allclose([found.params["a"], found.params["k"]], best.x, rtol=1e-6)


def test_derivatives_of_estimates_and_errors_are_finite_differences(float64, y):
    def results(v):
        def model(x, layer):
            return v[0] + decay(x, layer["a"], layer["k"])

        found = gj.solve(model, X * v[1], y * v[2], {"layer": START}, weights=X ** v[3])
        return jnp.array([found.params["layer"]["k"], found.se["layer"]["k"], found.deviance])

    at, steps, values = np.array([0.2, 1.0, 1.0, 0.5]), 1e-5 * np.eye(4), jax.jit(results)
    differences = np.column_stack([(values(at + h) - values(at - h)) / 2e-5 for h in steps])
    for derivative in (jax.jacfwd, jax.jacrev):
        assert_allclose(jax.jit(derivative(results))(at), differences, rtol=1e-5, atol=1e-7)


def test_what_a_lasso_or_a_bound_holds_has_no_slope(float64, rng):
    columns = np.sqrt(40) * np.linalg.qr(rng.normal(size=(40, 3)))[0]

    def estimates(strength, cap):
        options = {"penalty": gj.Lasso(strength), "bounds": {"w": (None, cap)}}
        y = columns @ [-2, 0.1, 5]
        return gj.solve(lambda x, w: x @ w, columns, y, {"w": np.ones(3)}, **options).params["w"]

    slopes = jax.jacrev(estimates, (0, 1))(0.5, 3.0)
    assert_allclose(slopes, [[1, 0, 0], [0, 0, 1]], atol=1e-9)  # soft thresholding


def test_a_batch_in_float32_with_a_hopeless_member(rng):
    angle = np.tile(np.arange(12) * np.pi / 6, 8)
    Y = rng.poisson([0.001, 3] + 9 * np.exp(2 * (np.cos(angle[:, None] - 1) - 1)))
    Y = np.column_stack([Y, np.full(96, np.inf)])
    start = {"baseline": 1, "gain": 5, "kappa": 1, "pref": 1.3}
    found = jax.vmap(lambda y: gj.solve(gj.models.von_mises, angle, y, start, family="poisson"), 1)(
        Y
    )
    fit = gj.fit(gj.models.von_mises, angle, Y[:, :2], family="poisson")
    assert found.converged.tolist() == [True, True, False] and found.cov.dtype == np.float32
    for name in start:
        assert_allclose(found.params[name][:2], fit.params[name], rtol=1e-3)
        assert_allclose(found.se[name][:2], fit.se[name], rtol=1e-2)


def test_what_float32_cannot_resolve_is_not_converged(y):
    line = jax.jit(lambda x: gj.solve(lambda x, a, b: a + b * x, x, y, {"a": 0, "b": 0}).converged)
    assert [line(X + origin) for origin in (0, 5e3, 1e5, 1e6)] == [True, False, False, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": {"a": 1.0}}, r"start: .*lacks \['k'\]"),
        ({"y": np.ones((40, 2))}, "y: .*vmap"),
        ({"y": np.ones(39)}, "f: it returns shape"),
        ({"bounds": {"kk": (0, 1)}}, "bounds: .*'k'"),
        ({"penalty": gj.Ridge("cv")}, "penalty: "),
    ],
)
def test_bad_arguments_are_named(y, change, message):
    with pytest.raises(ValueError, match=message):
        gj.solve(**{"f": decay, "x": X, "y": y, "start": START} | change)


def test_a_traced_fit_points_to_solve(y):
    for call in (
        lambda: jax.jit(lambda y: gj.glm(X, y).coef)(y),
        lambda: jax.jit(lambda: gj.glm(X, y).coef)(),
        lambda: jax.grad(lambda x: gj.fit(decay, x, y).deviance)(X),
    ):
        with pytest.raises(ValueError, match="gj.solve"):
            call()


def test_the_example_finds_the_textbook_design():
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples/choose_stimuli.py"))["main"]
    # For both parameters of a logistic curve, half the trials go to each of ±1.5434 (D-optimality).
    with jax.numpy_dtype_promotion("standard"):  # which optax needs
        assert_allclose(np.abs(main()), 1.5434, atol=0.02)


def test_a_separated_fit_has_not_converged():
    x = np.linspace(-1, 1, 30)
    y = 1.0 * (x > 0)

    def converged(y):
        return gj.solve(
            lambda x, b: b * x, x, y, {"b": 0.0}, family="binomial", link="logit"
        ).converged

    for has_float64 in (False, True):
        with jax.enable_x64(has_float64):
            assert not converged(y)
            assert converged(np.roll(y, 3))
