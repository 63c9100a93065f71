"""The optimum and its status depend on the model, and not on how it is written."""

import runpy
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import glmjax as gj

X = np.geomspace(1, 300, 60)
CENTRES = np.geomspace(2, 200, 8)


def noisy(mean, sd):
    return np.random.default_rng(0).normal(mean, sd)


def assert_no_worse_than(fit, y, mean):
    assert fit.converged.all()
    assert np.all(fit.deviance <= np.nansum((y - mean) ** 2, axis=0))


def in_octaves(x, height, centre, width):
    return height * jnp.exp(-((jnp.log2(x / centre) / width) ** 2))


def in_thousandths(x, height, centre, variance):
    return height / jnp.exp((1000 * jnp.log2(x) - centre) ** 2 / variance)


PEAKS = 5 * np.exp(-((np.log2(X[:, None] / CENTRES) / 0.4) ** 2))


def test_a_peak_is_found_in_any_spelling():
    y = noisy(PEAKS, 0.1)
    first, second = gj.fit(in_octaves, X, y), gj.fit(in_thousandths, X, y)
    assert_no_worse_than(first, y, PEAKS)
    assert_allclose(second.params["centre"], 1000 * np.log2(first.params["centre"]), rtol=1e-6)


def test_rows_that_are_left_out_set_no_candidates():
    x, y = np.append(X, [1e30] * 70), np.vstack([noisy(PEAKS, 0.1), np.full((70, 8), np.nan)])
    assert_allclose(gj.fit(in_octaves, x, y).deviance, gj.fit(in_octaves, X, y[:60]).deviance)


def test_each_level_of_a_bounded_centre_is_searched():
    model = gj.Model(in_octaves, bounds={"centre": (1e-3, 1e5), "width": (0.1, 3)})
    x, mean = {"x": np.tile(X, 3), "block": np.repeat([0, 1, 2], 60)}, PEAKS[:, [6, 0, 3]].T.ravel()
    fit = gj.fit(gj.vary(model, by="block", params=["centre"]), x, noisy(mean, 0.1))
    assert_allclose(fit.params["centre"], CENTRES[[6, 0, 3]], rtol=0.02)


def test_ln_neurons_leave_the_zero_filter():
    filters, fit = runpy.run_path(str(Path(__file__).parents[2] / "examples/ln_neuron.py"))[
        "main"
    ]()
    assert np.all(fit.status == "converged")
    assert np.all(np.abs(fit.params["filter"] - filters) < 5 * fit.se["filter"])


def test_a_vast_factor_is_an_ordinary_estimate():
    kelvin = np.linspace(300, 340, 25)
    y = noisy(1e14 * np.exp(-1e4 / kelvin), 0.05)
    fit = gj.fit(lambda t, a, e: a * jnp.exp(-e / t), kelvin, y)
    (_, e), cov = optimize.curve_fit(
        lambda t, c, e: np.exp(c - e * (1 / t - 1 / 320)), kelvin, y, [1, 1e4]
    )
    assert fit.status == "converged"
    assert_allclose([fit.params["e"], fit.se["e"]], [e, np.sqrt(cov[1, 1])], rtol=1e-4)


def test_a_laplace_likelihood_converges_to_the_least_absolute_deviations():
    x = np.linspace(-1, 1, 41)
    y = noisy(1 + 2 * x, 0.5)
    laplace = gj.Family(lambda y, mean: -jnp.abs(y - mean), link="identity")
    fit = gj.glm(x[:, None], y, family=laplace)
    system = np.column_stack([np.ones(41), x, np.eye(41), -np.eye(41)])
    limits = [(None, None)] * 2 + [(0, None)] * 82
    exact = optimize.linprog([0, 0, *[1] * 82], A_eq=system, b_eq=y, bounds=limits)
    assert fit.status == "converged"
    assert_allclose(fit.coef, exact.x[:2], atol=1e-4)


def test_a_rectified_curve_loses_no_replicates():
    def rectified(angle, floor, gain, offset, pref):
        return floor + gain * jnp.maximum(jnp.cos(angle - pref) - offset, 0)

    angle = np.tile(np.arange(12), 5) * np.pi / 6
    y = noisy(1 + 6 * np.maximum(np.cos(angle - np.pi) - 0.0, 0), 0.5)
    fit = gj.fit(rectified, angle, y, periodic={"pref": 2 * np.pi})
    assert fit.converged
    assert fit.bootstrap(100, seed=0).failed == 0


def wave(t, level, size, frequency, phase):
    return level + size * jnp.sin(frequency * t + phase)


@pytest.fixture(scope="module")
def waves():
    """Thirty of noise alone, then a clear one."""
    t = np.linspace(0, 10, 80)
    y = noisy(np.column_stack([np.zeros((80, 30)), 3 * np.sin(2 * t + 1)]), 1)
    return gj.fit(wave, t, y, bounds={"frequency": (0.3, 20)}, periodic={"phase": 2 * np.pi})


def test_noise_gives_no_significant_frequency(waves):
    wald = 2 * stats.t.sf(np.abs(waves.params["frequency"] / waves.se["frequency"]), 76)
    assert np.median(wald[:30]) < 1e-20
    assert np.sum(waves.pvalues["frequency"][:30] < 0.05) <= 4
    assert np.sum(waves.pvalues["size"][:30] < 0.05) <= 4
    assert np.all(waves.pvalues["level"] == waves.by_name(waves.wald_pvalues)["level"])
    assert_allclose(waves.pvalues["frequency"][30], wald[30])


def test_intervals_and_the_summary_allow_for_a_constant(waves):
    flat = waves[int(waves.pvalues["frequency"].argmax())]
    assert_allclose(flat.confint()["frequency"], [0.3, 20])
    assert np.prod(flat.confint()["size"]) <= 0
    assert "constant" in str(flat.summary())
    assert_allclose(waves[30].confint()["frequency"], waves[30].confint(method="wald")["frequency"])
    assert "constant" not in str(waves[30].summary())


def test_a_file_keeps_the_p_values_without_the_function(waves, tmp_path):
    waves.save(tmp_path / "waves.glmjax")
    loaded = gj.load(tmp_path / "waves.glmjax")
    assert_allclose(loaded.pvalues["frequency"], waves.pvalues["frequency"])
    assert_allclose(loaded[3].pvalues["frequency"], waves.pvalues["frequency"][3])


def test_an_interval_spans_a_rival_peak():
    y = noisy(1.04 * PEAKS[:, 1] + PEAKS[:, 6], 0.1)
    fit = gj.fit(in_octaves, X, y, fixed={"width": 0.4})
    low, high = fit.confint()["centre"]
    assert low < CENTRES[1]
    assert high > CENTRES[6]
    assert "optimum" in str(fit.summary())
