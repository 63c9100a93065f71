"""How a user's function and its x are read."""

import math

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit

import glmjax as gj

X = np.linspace(0, 2, 40)
START = {"a": 1.0, "b": 1.0}


def decay(x, a, b):
    return a * jnp.exp(-b * x)


def best(x, y):
    return curve_fit(lambda x, a, b: a * np.exp(-b * x), x, y, xtol=1e-14, ftol=1e-14)[0]


@pytest.fixture
def Y(rng):
    return [2, 3, 1] * np.exp(-X[:, None] * [1, 2, 0.5]) + 0.05 * rng.normal(size=(40, 3))


def test_x_as_a_list_a_series_a_dict_or_a_frame(Y):
    wanted, frame = best(X, Y[:, 0]), pd.DataFrame({"name": "text", "t": X})
    for model, x in [
        (decay, list(X)),
        (decay, frame.t),
        (decay, frame[["t"]]),
        (lambda x, a, b: decay(x["t"], a, b), {"t": X}),
        (lambda x, a, b: decay(x["t"], a, b), frame),
        (lambda x, a, b: decay(x.t, a, b), frame),
    ]:
        fit = gj.fit(model, x, Y, start=START)
        assert_allclose(fit.coef[0], wanted, rtol=1e-6)
        assert_allclose(fit.predict(x), fit.predict())


def test_each_member_has_its_own_x_start_and_bounds(Y):
    x = X[:, None] * [1, 2, 3]
    fit = gj.fit(
        decay,
        gj.each(x),
        Y,
        start={"a": gj.each([1, 2, 3]), "b": 0.1},
        bounds={"b": (0, gj.each([0.5, 9, 9]))},
    )
    assert list(fit.status) == ["boundary", "converged", "converged"]
    assert_allclose(fit.coef[2], best(x[:, 2], Y[:, 2]), rtol=1e-6)
    assert_allclose(fit.predict(gj.each(x[:4])), fit.predict()[:4])
    assert_allclose(fit.predict(0.0), [fit.params["a"]])


def test_an_array_parameter_indexed_by_integers(Y):
    group = np.arange(40) % 3
    fit = gj.fit(lambda x, w: w[x], group, Y, start={"w": np.zeros(3)})
    assert fit.names == ("w[0]", "w[1]", "w[2]")
    assert_allclose(fit.params["w"].T, [Y[group == g].mean(0) for g in range(3)])


def test_vary_shares_the_other_parameters(Y):
    x = {"t": np.tile(X, 2), "side": np.repeat(["right", "left"], 40)}
    y = Y[:, :2].T.ravel()
    fit = gj.fit(gj.vary(decay, by="side", params=["b"]), x, y, start=START)

    def pair(t, a, left, right):
        return a * np.exp(-np.repeat([right, left], 40) * t)

    assert fit.names == ("a", "b[left]", "b[right]")
    assert_allclose(fit.coef, curve_fit(pair, x["t"], y, xtol=1e-14, ftol=1e-14)[0], rtol=1e-6)
    assert_allclose(fit.predict({"t": X[:2], "side": ["left"] * 2}), fit.predict()[40:42])
    assert list(np.isnan(fit.predict({"t": [1, 1], "side": [None, "left"]}))) == [True, False]
    with pytest.raises(ValueError, match="row 0 holds infinity"):
        fit.predict({"t": [np.inf], "side": ["left"]})
    with pytest.raises(ValueError, match="level 'up'"):
        fit.predict({"t": [1], "side": ["up"]})


def test_a_captured_value_is_read_at_each_fit_and_then_kept(Y):
    shift = np.zeros(1)

    def line(x, a, b):
        return a + b * (x - shift)

    first = gj.fit(line, X, Y)
    shift += 1
    second = gj.fit(line, X, Y)
    assert_allclose(second.params["a"], first.params["a"] + first.params["b"])
    assert_allclose(first.predict(X), second.predict(X))


def test_a_models_own_link_may_be_repeated(Y):
    model = gj.Model(lambda x, a, b: a + b * x, link="identity")
    assert gj.fit(model, X, Y, link="identity").converged.all()
    with pytest.raises(ValueError, match="its own link"):
        gj.fit(model, X, Y, link="log")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x, a: np.exp(a * x), "jax.numpy"),
        (lambda x, a: math.exp(a) * x, "math module"),
        (lambda x, a: x if a > 0 else -x, "jnp.where"),
        (lambda x, a: max(a, 0) * x, "jnp.maximum"),
        (lambda x, a: x[x > a], "jnp.where"),
        (lambda x, a: a * x[:, None] * x, r"shape \(40,\)"),
        (lambda x, a: (a * x).sum(), "one number for all"),
        (lambda x, a: (a, x), "one array"),
        (lambda x, a: None, "one array"),
        (lambda x, a, b: a * x, "does not depend on the parameter 'b'"),
        (lambda x, *p: p[0] * x, "name each parameter"),
        (lambda x, p: p[0] * x + p[1], "start is an array"),
        (lambda x, a: a * x["t"], "x is an array"),
        (lambda x: x, "no parameters"),
        ("von_mises", "expected a function"),
    ],
)
def test_mistakes_in_a_function_are_named(Y, model, message):
    with pytest.raises(ValueError, match=f"model: .*{message}"):
        gj.fit(model, X, Y)


TERMS = {
    "power": lambda xp, x, k, h: 1 / (1 + (x / k) ** h),
    "inverse power": lambda xp, x, k, h: 1 - 1 / (1 + (k / x) ** h),
    "logarithm": lambda xp, x, k, h: 1 / (1 + xp.exp(h * xp.log(x / k))),
    "tanh": lambda xp, x, k, h: (1 - xp.tanh(h * (xp.log(x) - xp.log(k)) / 2)) / 2,
}


@pytest.mark.parametrize("spelling", TERMS)
@pytest.mark.parametrize("is_array", [False, True])
def test_a_zero_dose_of_one_drug_leaves_the_other_its_derivative(spelling, is_array, rng):
    doses = np.array([(a, b) for a in (0, 0.1, 0.3, 1, 3) for b in (0, 0.3, 1, 3, 10)])

    def both(xp, x, k, h):
        return TERMS[spelling](xp, x, k, h).prod(1)

    def exact(x, h, *k):
        return both(np, x + 1e-100, np.array(k), h)

    y, start = exact(doses, 0.7, 1.0) + rng.normal(0, 0.03, 25), np.ones(2 if is_array else ())
    best, cov = curve_fit(exact, doses, y, [1, *start.flat], xtol=1e-14, ftol=1e-14)

    def function(x, h, k):
        if is_array:
            return both(jnp, x, k, h)
        return both(jnp, x[:, :1], k, h) * both(jnp, x[:, 1:], k, h)

    fit = gj.fit(function, doses, y, start={"h": 1.0, "k": start})
    assert fit.status == "converged"
    assert_allclose([fit.coef, fit.stderr], [best, np.sqrt(np.diag(cov))], rtol=1e-5)
