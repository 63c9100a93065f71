"""Curves found with no start, in any units."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import glmjax as gj
from glmjax import models

CIRCLE = np.linspace(0, 2 * np.pi, 40, endpoint=False)
LINE = np.linspace(0, 10, 40)
DOSES = np.geomspace(0.01, 100, 40)
PLANE = np.mgrid[0:10:12j, 0:10:12j].reshape(2, -1).T


@pytest.mark.parametrize(
    ("model", "x", "truth"),
    [
        (models.cosine_orientation_degrees, np.degrees(CIRCLE) / 2, [3, 2, 170]),
        (models.skewed_von_mises, CIRCLE, [1, 8, 3, 6.2, 0.4]),
        (models.double_von_mises, CIRCLE, [1, 9, 2, 5, 4, 12, 1]),
        (models.gaussian_bump, 1e6 + LINE, [2e-9, -5e-9, 1e6 + 7, 0.6]),
        (models.gaussian_bump_2d, PLANE, [0.5, 2, 3, 6, 2, 4, 1]),
        (models.exponential, 1e3 * LINE, [40, -4e-4]),
        (models.plateau, LINE, [5, -0.3, 6.1]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_ready_made_models_recover_exact_data(model, x, truth):
    with jax.enable_x64(True):
        y = np.asarray(jax.jit(model)(x, *np.array(truth, float)))
    fit = gj.fit(model, x, y)
    assert fit.status == "converged"
    assert_allclose(fit.coef, truth, rtol=1e-7)


@pytest.mark.parametrize(("unit", "size"), [(1, 1), (1e-9, 1e5), (1e7, 1e-8)])
def test_textbook_hill_with_a_zero_dose_in_any_units(rng, unit, size):
    def hill(x, bottom, top, ic50, n):
        return bottom + (top - bottom) / (1 + (x / ic50) ** n)

    x = np.r_[0, DOSES[1:]]
    y = hill(x, 0.1, 1, 2, 0.7) + rng.normal(0, 0.03, 40)
    coef, cov = optimize.curve_fit(hill, x, y, [0, 1, 2, 1], xtol=1e-14, ftol=1e-14)
    fit = gj.fit(hill, unit * x, size * y)
    assert_allclose(fit.coef / [size, size, unit, 1], coef, rtol=1e-6)
    assert_allclose(fit.stderr / [size, size, unit, 1], np.sqrt(np.diag(cov)), rtol=1e-5)


@pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
def test_a_step_is_placed_where_an_exhaustive_scan_puts_it(rng):
    x = np.arange(300.0)
    Y = rng.poisson(np.where(x[:, None] < rng.uniform(30, 270, 30), 3, 4.5))
    fit = gj.fit(lambda x, a, b, tau: jnp.where(x < tau, a, b), x, Y, family="poisson")
    before, n = np.cumsum(Y, axis=0)[:-1], x[1:, None]
    after = Y.sum(0) - before
    gain = before * np.log(np.maximum(before, 1) / n) + after * np.log(
        np.maximum(after, 1) / (300 - n)
    )
    assert_allclose(np.floor(fit.params["tau"]), gain.argmax(0))
    assert (fit.status == "unidentified").all()  # anywhere between two values of x fits as well


def test_no_random_start_beats_the_search(rng):
    angles = np.tile(np.arange(16), 12) * np.pi / 8
    kappa, pref = rng.uniform(0.5, 20, 40), rng.uniform(0, 6.3, 40)
    Y = rng.poisson(2 + 2 * np.exp(kappa * (np.cos(angles[:, None] - pref) - 1)))
    found = gj.fit(models.von_mises, angles, Y, family="poisson")
    start = {"baseline": 2, "gain": 2, "kappa": gj.each(rng.uniform(0, 40, (40, 25)))}
    start["pref"] = gj.each(rng.uniform(0, 6.3, (40, 25)))
    many = np.repeat(Y[:, :, None], 25, axis=2)
    with pytest.warns(gj.FitWarning):
        local = gj.fit(models.von_mises, angles, many, family="poisson", start=start, search=False)
    assert (found.deviance <= local.deviance.min(1) + 0.01).all()
    assert (local.deviance.max(1) > found.deviance + 1).any()


def test_bounds_on_an_angle_may_cross_zero_or_span_the_circle(rng):
    angles = np.tile(np.arange(16), 12) * np.pi / 8
    Y = rng.poisson(2 + 8 * np.exp(4 * (np.cos(angles + 0.03) - 1)), (100, 192)).T
    free = gj.fit(models.von_mises, angles, Y, family="poisson")
    for bounds in [(-1, 1), (0, 2 * np.pi)]:
        fit = gj.fit(models.von_mises, angles, Y, family="poisson", bounds={"pref": bounds})
        assert_allclose(fit.coef, free.coef, rtol=1e-7)
    copy = pickle.loads(pickle.dumps(free))
    assert_allclose(copy.predict(angles[:3]), free.predict()[:3])


def test_a_frequency_of_many_cycles(rng):
    t = np.linspace(0, 2, 300)
    y = np.sin(2 * np.pi * 23.3 * t + 1) + rng.normal(0, 0.8, 300)
    fit = gj.fit(lambda t, a, hz, phase: a * jnp.sin(2 * jnp.pi * hz * t + phase), t, y)
    assert abs(fit.params["hz"] - 23.3) < 4 * fit.se["hz"] < 0.1


def test_two_periods_at_once(rng):
    def waves(t, a, b, first, c, d, second):
        slow, fast = 2 * jnp.pi * t / first, 2 * jnp.pi * t / second
        return a * jnp.cos(slow) + b * jnp.sin(slow) + c * jnp.cos(fast) + d * jnp.sin(fast)

    t = np.arange(200.0)
    y = np.cos(2 * np.pi * t / 37 + 1) + np.sin(2 * np.pi * t / 5.3) + rng.normal(0, 0.3, 200)
    assert_allclose(np.sort(gj.fit(waves, t, y).coef[[2, 5]]), [5.3, 37], rtol=0.02)
