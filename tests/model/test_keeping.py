"""A fit keeps its functions as they were, and the next fit sees every edit."""

import functools
import pickle
import sys
import types

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmjax as gj
from glmjax.keeping import keep
from glmjax.runtime.fingerprint import fingerprint
from glmjax.tracing import Traced

T = np.linspace(0, 3, 24)
Y = 2 * np.cumsum(T) + np.cos(7 * T)
GAIN = 1.0


def filling(t, a):
    return GAIN * a * jnp.cumsum(t)


class Tank:
    def __init__(self):
        self.gains = {"inflow": [np.ones(1)]}

    def level(self, t, a):
        return self.gains["inflow"][0] * a * jnp.cumsum(t)


@pytest.fixture
def edit(monkeypatch):
    return functools.partial(monkeypatch.setattr, sys.modules[__name__])


@pytest.mark.parametrize("form", ["global", "jit", "helper", "method", "partial"])
def test_linked_rows_keep_their_values_on_any_number_of_rows(form, edit):
    tank, gain = Tank(), np.ones(1)
    model = {
        "global": filling,
        "jit": jax.jit(filling),
        "helper": lambda t, a: jax.vmap(filling, (0, None))(t[None], a)[0],
        "method": tank.level,
        "partial": functools.partial(lambda t, a, *, g: g * a * jnp.cumsum(t), g=gain),
    }[form]
    fit = gj.fit(model, T, Y, start={"a": 1.0})
    wanted = fit.predict()[:10]
    edit("GAIN", 5.0)
    tank.gains["inflow"][0] *= 5
    gain *= 5
    for kept in (fit, pickle.loads(pickle.dumps(fit))):
        assert_allclose(kept.predict(T[:10]), wanted)
    assert_allclose(gj.fit(model, T, Y, start={"a": 1.0}).coef, fit.coef / 5)


def test_a_change_that_no_copy_escapes_is_refused_on_other_rows():
    settings = types.ModuleType("settings")
    settings.gain = 1.0
    fit = gj.fit(lambda t, a: settings.gain * a * jnp.cumsum(t), T, Y, start={"a": 1.0})
    settings.gain = 5.0
    for kept in (fit, cloudpickle.loads(cloudpickle.dumps(fit))):
        assert_allclose(kept.predict(T), fit.predict())
        with pytest.raises(ValueError, match="^model: .*changed since the fit"):
            kept.predict(T[:10])


def test_values_for_each_row_belong_in_x():
    fit = gj.fit(lambda t, a: a * t * Y, T, Y, start={"a": 1.0})
    with pytest.raises(ValueError, match="^model: it was fitted to 24 rows"):
        fit.predict(T[:10])


def test_start_rule_sampler_and_link_are_kept(edit):
    family = gj.Family(
        lambda y, mean: -((y - mean) ** 2) / (2 * GAIN**2),
        sample=lambda rng, mean: rng.normal(mean, GAIN),
    )
    link = gj.Link(lambda mean: mean / GAIN, lambda eta: eta * GAIN)
    model = gj.Model(lambda t, a: a * t**2, start=lambda t, y: {"a": GAIN})
    fit = gj.fit(model, T, Y, family=family, link=link)
    draws, before = fit.simulate(seed=1), fingerprint(fit.problem)
    edit("GAIN", 5.0)
    assert fingerprint(fit.problem) == before
    for kept in (fit, pickle.loads(pickle.dumps(fit))):
        assert_array_equal(kept.simulate(seed=1), draws)
        assert kept.problem.link.link(2.0) == 2
        assert kept.problem.curve.model.start(T, Y) == {"a": 1.0}


def test_a_derived_quantity_keeps_its_function():
    weights = [1.0]
    replicates = gj.glm(T, Y).bootstrap(50, "cases", seed=0)
    first, second = (
        replicates.derive(lambda p: p["intercept"] + weights[0] * p["x0"]) for _ in range(2)
    )
    wanted = first.confint(method="bca")
    weights[0] = -3.0
    assert_array_equal(second.confint(method="bca"), wanted)


def test_copies_follow_recursion_and_leave_logs_shared():
    calls, base = [], 1

    def factorial(n):
        calls.append(n)
        return base if n == 0 else n * factorial(n - 1)

    kept = keep(factorial)
    base = 2
    assert (kept(3), calls) == (6, [3, 2, 1, 0])


@jax.custom_jvp
def forward(u):
    return jnp.sin(u)


@forward.defjvp
def _(primals, tangents):
    return forward(*primals), GAIN * jnp.cos(*primals) * tangents[0]


@jax.custom_vjp
def backward(u):
    return jnp.sin(u)


backward.defvjp(lambda u: (backward(u), u), lambda u, pulled: (GAIN * jnp.cos(u) * pulled,))


@jax.custom_jvp
def second_order(u):
    return -jnp.cos(u)


second_order.defjvps(lambda tangent, _, u: tangent * forward(u))


@pytest.mark.parametrize(
    "function",
    [
        forward,
        backward,
        second_order,
        jax.jit(forward),
        lambda u: jax.lax.scan(lambda v, _: (forward(v), None), u, length=2)[0],
        lambda u: jax.lax.cond(u > 0, backward, jnp.sin, u),
    ],
)
def test_a_rule_is_part_of_its_function(function, edit):
    def trace():
        with jax.enable_x64(True):
            return Traced(keep(function), 0.5)

    first, again = trace(), trace()
    edit("GAIN", 2.0)
    edited = trace()
    assert first == again and first.digest == again.digest
    assert first != edited and fingerprint(first) != fingerprint(edited)


def test_an_edited_rule_takes_effect_in_the_next_fit_alone(edit):
    def fitted():
        return gj.fit(lambda t, a: forward(a * t), T, np.sin(T) + Y / 1e3, start={"a": 1.0})

    first = fitted()
    assert fitted().problem.curve.function is first.problem.curve.function
    edit("GAIN", 0.8)
    slopes = [fit.problem.curve.jacobian(np.ones((1, 1)))[0, 0, 0] for fit in (first, fitted())]
    assert_allclose(slopes, np.outer([1, 0.8], T * np.cos(T)))


def test_a_pickled_estimator_keeps_its_function(edit):
    from glmjax.sklearn import CurveRegressor

    regressor = CurveRegressor(filling, start={"a": 1.0}).fit(T[:, None], Y)
    edit("GAIN", 5.0)
    arrived = pickle.loads(pickle.dumps(regressor))
    assert_allclose(arrived.predict(T[:, None]), regressor.result_.predict())


def test_a_formulas_function_keeps_what_it_captured():
    x, gain = np.linspace(-1, 1, 20), 1.0

    def squash(values):
        return np.tanh(gain * values)

    fit = gj.glm("y ~ squash(x)", data={"x": x, "y": squash(x)})
    gain = 5.0
    np.testing.assert_allclose(fit.predict({"x": x}), np.tanh(x), atol=1e-12)
