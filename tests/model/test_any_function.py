"""Whatever `jax.grad` can differentiate can be fitted, and no member's failure reaches another."""

import pickle
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.ode import odeint
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import glmjax as gj
from glmjax.core.derivatives import jacobian, weighted_curvature
from glmjax.problem.function import freeze
from glmjax.runtime.fingerprint import fingerprint
from glmjax.settings import own_settings
from glmjax.tracing import Traced

T = np.linspace(0, 6, 40)
START = {"a": 1.5, "k": 1.0}


def decay(t, a, k):
    return a * np.exp(-k * t)


def noisy(mean):
    return mean + np.random.default_rng(0).normal(0, 0.02, mean.shape)


def frozen(function, t=T):
    """As the engine sees it, of a vector."""
    made = freeze(lambda values, x: function(*x, *values), {"a": (), "k": ()}, [t], 1)
    return made, lambda values: made(list(values), [t])


def assert_as_scipy(function, reference, y):
    fit = gj.fit(function, T, y, start=START, search=False)
    coef, cov = optimize.curve_fit(reference, T, y, list(START.values()), ftol=1e-13, xtol=1e-13)
    assert fit.status == "converged"
    assert_allclose(fit.coef, coef, rtol=1e-6)
    assert_allclose(fit.stderr, np.sqrt(np.diag(cov)), rtol=1e-4)
    return fit


def numpy_exp(u):
    def strict(u):
        if np.any(u > 700):
            raise ValueError("too large")
        return np.exp(u)

    return jax.pure_callback(strict, jax.ShapeDtypeStruct(u.shape, u.dtype), u)


def with_reverse_rule(exp, backward):
    function = jax.custom_vjp(exp)
    function.defvjp(lambda u: (exp(u), u), lambda u, g: (backward(u, g),))
    return lambda t, a, k: a * function(-k * t)


def with_forward_rule(exp):
    function = jax.custom_jvp(exp)
    function.defjvps(lambda change, value, _: change * value)
    return lambda t, a, k: a * function(-k * t)


def all_in_numpy(u, g):
    return jax.pure_callback(
        lambda u, g: g * np.exp(u), jax.ShapeDtypeStruct(u.shape, u.dtype), u, g
    )


def chatty(t, a, k):
    jax.debug.print("{} {}", t, k)
    jax.debug.callback(print, a)
    return a * jnp.exp(-k * t)


def chatty_scan(t, a, k):
    return jax.lax.scan(lambda c, t: (c, jax.checkpoint(chatty)(t, a, k)), 0.0, t)[1]


def by_odeint(t, a, k, **options):
    return odeint(lambda y, _: -k * y, a, t, rtol=1e-10, atol=1e-10, **options)


def by_diffrax(t, a, k):
    dx = pytest.importorskip("diffrax")
    term, steps = dx.ODETerm(lambda t, y, _: -k * y), dx.PIDController(1e-10, 1e-10)
    options = {"saveat": dx.SaveAt(ts=t), "stepsize_controller": steps}
    return dx.diffeqsolve(term, dx.Tsit5(), 0.0, 6.0, 0.1, a, **options).ys


def by_solving(t, a, k):
    return jnp.linalg.solve(jnp.diag(jnp.exp(k * t)), jnp.full(len(t), a))


def by_root(t, a, k):
    def solve(f, y):  # never ends where the root is infinite
        return jax.lax.while_loop(lambda y: ~(abs(f(y)).max() < 1e-14), lambda y: y - f(y), y)

    return a * jax.lax.custom_root(lambda y: y - jnp.exp(-k * t), t, solve, lambda _, y: y)


DECAYS = {
    "reverse rule": with_reverse_rule(jnp.exp, lambda u, g: g * jnp.exp(u)),
    "clipped rule": with_reverse_rule(jnp.exp, lambda u, g: jnp.clip(g * jnp.exp(u), -9, 9)),
    "callback, forward": with_forward_rule(numpy_exp),
    "callback, reverse": with_reverse_rule(numpy_exp, lambda u, g: g * numpy_exp(u)),
    "callback in the rule": with_reverse_rule(numpy_exp, all_in_numpy),
    "prints": chatty,
    "prints in a scan": chatty_scan,
    "linear solve": by_solving,
    "root": by_root,
    "odeint": by_odeint,
}


@pytest.mark.parametrize("way", DECAYS)
def test_derivatives_in_every_mode(way, capsys):
    def f(values):
        return function(values, [T])

    def derivatives(theta):
        values, gradient = function.split(theta), jax.grad(lambda v: f(function.split(v)).sum())
        second = weighted_curvature(f, values, T[None])
        return f(values), jacobian(f, values), gradient(theta), second

    with own_settings():
        function = frozen(DECAYS[way])[0].to_differentiate
        found = jax.jit(jax.vmap(derivatives))(np.array([[2, 0.7], [2, -1e3]]))
    value, first, gradient, second = (array[0] for array in found)
    fall = np.exp(-0.7 * T)
    mixed = -T @ (T * fall)
    assert_allclose(value[0], 2 * fall, rtol=1e-7)
    assert_allclose(first[0], [fall, -2 * T * fall], rtol=1e-7)
    assert_allclose(gradient, [fall.sum(), -2 * T @ fall], rtol=1e-7)
    assert_allclose(second, [[0, mixed], [mixed, 2 * T**3 @ fall]], rtol=1e-7, atol=1e-9)
    assert not capsys.readouterr().out


def test_a_reverse_rule_is_obeyed():
    with own_settings():
        _, f = frozen(with_reverse_rule(lambda u: jnp.round(u), lambda u, g: 3 * g))
        assert_allclose(jacobian(f, [2.0 * jnp.ones(()), jnp.ones(())])[0, 1], -6 * T)


def test_a_checkpoint_knows_an_edited_callback():
    def trace(gain):
        def scaled(u):
            return jax.pure_callback(lambda u: gain * u, jax.ShapeDtypeStruct((), u.dtype), u)

        return fingerprint(Traced(scaled, 1.0))

    assert trace(2) == trace(2) != trace(3)


def test_a_derivative_that_ignores_a_mapped_parameter():
    def curvature(a, k):
        return weighted_curvature(f, [a, k], T[None])[0, 0]

    with own_settings():
        _, f = frozen(lambda t, a, k: DECAYS["callback, reverse"](t, 1.0, k) + a**2)
        change = jax.jvp(lambda a: jax.vmap(curvature, (0, None))(a, np.array(1.0)), [T], [T])
    assert_allclose(change, np.outer([2 * T.sum(), 0], np.ones(len(T))), atol=1e-6)


def test_a_callback_needs_a_rule():
    with pytest.raises(ValueError, match="model: .* give the function that calls it a rule"):
        gj.fit(lambda t, a, k: a * numpy_exp(-k * t), T, T, start=START, search=False)


def test_a_callback_keeps_its_digits_and_its_failures():
    fit = assert_as_scipy(DECAYS["callback, forward"], decay, noisy(decay(T, 2, 0.7)))
    means = fit.problem.curve.eta(np.array([[2, 0.7], [2, -1e3]]))[:, 0]
    assert_allclose(means[0], decay(T, 2, 0.7), rtol=1e-14)
    assert np.isnan(means[1]).all()


def assert_wild_points_are_nan(function):
    with own_settings():
        rates = np.array([0.7, 1e15, np.nan, -1e5])
        means = jax.jit(jax.vmap(lambda k: function([np.array(2.0), k], [T])[0]))(rates)
    assert_allclose(means[0], decay(T, 2, 0.7), rtol=1e-7)
    assert not np.isfinite(means[1:, -1]).any()


def test_odeint_ends_at_wild_points():
    with own_settings():
        assert_wild_points_are_nan(frozen(by_odeint)[0])


def test_odeint_out_of_steps_does_not_extrapolate():
    with own_settings():
        _, f = frozen(lambda t, a, k: by_odeint(t, a, k, mxstep=3))
        assert np.isnan(f([jnp.ones(()), 50 * jnp.ones(())])[0, -1])


def test_a_power_of_a_state_that_starts_at_zero():
    def slope(y, t, a, k):
        return a - y**k

    def reference(a, k):
        return integrate.odeint(slope, 0.0, T, (a, k), rtol=1e-12, atol=1e-12)[:, 0]

    with own_settings():
        _, f = frozen(lambda t, a, k: odeint(slope, 0.0, t, a, k))
        found = jax.jit(jax.jacfwd(f))(np.array([2, 0.8]))[0].T
    for row, step in zip(found, 1e-4 * np.eye(2), strict=True):
        change = reference(*[2, 0.8] + step) - reference(*[2, 0.8] - step)
        assert_allclose(row, change / 2e-4, atol=1e-4)


def test_diffrax_at_its_defaults():
    fit = assert_as_scipy(by_diffrax, decay, noisy(decay(T, 2, 0.7)))
    with own_settings():
        assert frozen(by_diffrax)[0] is fit.problem.curve.function
    assert_wild_points_are_nan(fit.problem.curve.function)


def test_the_example():
    module = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "ode.py"))
    truth, fit = module["main"]()
    assert fit.converged.all()
    assert np.all(np.abs(fit.coef - truth) < 5 * fit.stderr)


def rise(t, a, k):
    return a * jax.scipy.special.gammainc(k, t)


def test_no_second_derivative():
    def reference(t, a, k):
        return a * special.gammainc(k, t)

    y = noisy(reference(T, 2, 1.7))
    fit = gj.fit(rise, T, y, start=START, search=False, cov="observed")
    coef, expected = optimize.curve_fit(reference, T, y, [2, 2], ftol=1e-13, xtol=1e-13)
    assert_allclose(fit.coef, coef, rtol=1e-6)

    def loss(theta):
        return ((y - reference(T, *theta)) ** 2).sum() / 2

    steps = 1e-4 * np.eye(2)
    hessian = [
        [
            sum(i * j * loss(fit.coef + i * u + j * v) for i in (1, -1) for j in (1, -1))
            for u in steps
        ]
        for v in steps
    ]
    cov = np.linalg.inv(np.array(hessian) / 4e-8) * fit.deviance / (len(T) - 2)
    assert_allclose(fit.stderr, np.sqrt(np.diag(cov)), rtol=1e-6)
    assert not np.allclose(fit.stderr, np.sqrt(np.diag(expected)), rtol=1e-5, atol=0)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(T / 2), reference(T / 2, *fit.coef))


def test_a_family_with_no_second_derivative():
    def log_density(y, mean):  # of a gamma variable whose whole part alone was recorded
        cdf = jax.scipy.special.gammainc
        return jnp.log(cdf(mean, y + 1) - cdf(mean, y))

    y = np.floor(np.random.default_rng(0).gamma(6.0, size=len(T)))
    family = gj.Family(log_density)
    fit = gj.fit(lambda t, a: a + 0 * t, T, y, family=family, start={"a": 5.0}, search=False)
    best = optimize.minimize_scalar(
        lambda a: -np.log(stats.gamma(a).cdf(y + 1) - stats.gamma(a).cdf(y)).sum(), (4, 8)
    )
    assert_allclose(fit.coef, best.x, rtol=1e-6)


@pytest.mark.parametrize(
    ("signal", "kernel", "options"),
    [
        ((1, 1, 50), (1, 1, 7), {"padding": [(6, 6)]}),
        ((2, 4, 90), (6, 2, 40), {"padding": [(5, -2)], "feature_group_count": 2}),
        ((1, 2, 12, 11), (3, 2, 7, 6), {"padding": "SAME", "window_strides": (2, 1)}),
        ((1, 2, 9, 8), (1, 2, 2, 3), {"lhs_dilation": (2, 1), "rhs_dilation": (1, 2)}),
        ((2, 60, 3), (35, 3, 2), {"dimension_numbers": ("NWC", "WIO", "NWC")}),
    ],
)
def test_convolutions_keep_members_and_rows_apart(rng, signal, kernel, options):
    n_axes = len(signal) - 2
    options = {"window_strides": (1,) * n_axes, "padding": [(0, 0)] * n_axes} | options

    def convolve(signal, kernel):
        return jax.lax.conv_general_dilated(signal, kernel, **options)

    signals, kernels = rng.normal(size=(3, *signal)), rng.normal(size=(3, *kernel))
    signals[1].flat[3] = kernels[2] = np.nan
    with own_settings():
        found = jax.jit(jax.vmap(Traced(convolve, signals[0], kernels[0])))(signals, kernels)
        assert_allclose(found[0], convolve(signals[0], kernels[0]), atol=1e-12)
    assert 0 < np.isnan(found[1]).mean() < 0.5


def test_a_convolution_of_two_fitted_shapes():
    def blurred(t, a, k, xp=jnp):
        return xp.convolve(xp.exp(-k * t), xp.exp(-((t - 3) ** 2) * a))[: len(t)]

    def reference(t, a, k):
        return blurred(t, a, k, np)

    fit = assert_as_scipy(lambda t, a, k: blurred(t, a, k), reference, noisy(reference(T, 2, 0.7)))
    assert fit.problem.curve.eta(np.array([[50.0, 50.0]])).min() > 0


def test_a_captured_key_is_part_of_the_function():
    typed, raw = jax.random.key(0), jax.random.PRNGKey(1)

    def noise():
        return jax.random.normal(typed, T.shape) + jax.random.uniform(raw, T.shape)

    with jax.enable_x64(True):
        y = decay(T, 2, 0.7) + np.asarray(noise())
    fit = gj.fit(lambda t, a, k: a * jnp.exp(-k * t) + noise(), T, y, start=START, search=False)
    assert_allclose(fit.coef, [2, 0.7])
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(), y)


def test_a_snapshot_restores_a_key():
    def trace(seed):
        key = jax.random.key(seed)
        return Traced(lambda a: a * jax.random.normal(key), 1.0)

    with own_settings():
        assert trace(1).restored(trace(0).snapshot())(1.0) == trace(0)(1.0) != trace(1)(1.0)


@pytest.mark.parametrize("way", ["prints", "reverse rule"])
def test_rows_stay_apart(way):
    with own_settings():
        assert frozen(DECAYS[way])[0].is_rowwise


@pytest.mark.parametrize("way", ["prints in a scan", "callback, reverse", "odeint"])
def test_operands_follow_the_operations(way):
    with own_settings():
        traced = frozen(DECAYS[way])[0].traced
        *operands, (result,) = jax.jit(traced.operands)([2.0, 0.7], [T])
    assert [len(step.inputs) for step in traced.operations] == list(map(len, operands))
    assert_allclose(result[:, 0], decay(T, 2, 0.7), rtol=1e-7)
