"""The summary finds what the residuals show, and nothing in a sound fit."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import glmjax as gj

pytestmark = pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
ANGLE = np.tile(np.arange(12) * np.pi / 6, 15)


def concerns(fit):
    return fit.to_frame("members")["concerns"].tolist()


def test_dependent_bins_are_found_even_when_spikes_are_sparse(rng):
    slow = lfilter([0.14], [1, -0.99], rng.normal(size=(2, 30_000)))
    y = rng.poisson(0.05 * np.exp(0.5 * slow[0] + np.outer([0, 0.8], slow[1]))).T
    fit = gj.glm(slow[0], y, family="poisson")
    assert concerns(fit) == ["", "dependent rows"]
    assert "DEPENDENT ROWS in 1 of 2" in fit.summary() and "DEPENDENT" in fit[1].summary()
    assert concerns(gj.glm(slow[0], y, family="poisson", cov=gj.HAC(300))) == ["", ""]


def test_sound_and_merely_overdispersed_fits_raise_no_other_alarm(rng):
    rate = np.geomspace(0.2, 20, 400) * (1 + np.cos(ANGLE)[:, None] / 2)
    for spread, allowed in [(1, ""), (rng.gamma(3, 1 / 3, rate.shape), "overdispersed")]:
        fit = gj.fit(gj.models.cosine, ANGLE, rng.poisson(rate * spread), family="poisson")
        found = [set(text.split("; ")) for text in concerns(fit)]
        assert np.mean([own <= {"", allowed, "nearly flat"} for own in found]) > 0.98
        assert not any("nearly flat" in own for own in found[200:])  # over 2 spikes a trial


@pytest.mark.parametrize("x", [ANGLE, gj.each(np.c_[ANGLE, ANGLE])], ids=["shared", "own"])
def test_a_curve_that_its_means_reject(rng, x):
    Y = np.cos(ANGLE[:, None] * [1, 2]) + rng.normal(size=(180, 2))
    fit = gj.fit(gj.models.cosine, x, Y)
    assert concerns(fit) == ["", "nearly flat; lack of fit"]
    curve = sm.OLS(Y[:, 1], np.c_[np.ones(180), np.cos(ANGLE), np.sin(ANGLE)]).fit()
    means = sm.OLS(Y[:, 1], np.eye(12)[np.arange(180) % 12]).fit()
    assert_allclose(fit.misfit.pvalue[1], means.compare_f_test(curve)[1], rtol=1e-5)


def test_a_few_stray_spikes_are_blamed_on_the_mean(rng):
    x = rng.uniform(-5, 5, 3000)
    y = rng.poisson(4 * np.exp(-(x**2)))
    y[np.argsort(x)[:2]] = 1
    fit = gj.glm(np.c_[x, x**2], y, family="poisson")
    assert fit.overdispersion > 100 and concerns(fit) == ["the mean misses a few rows"]
    assert "OVERDISPERSION" not in fit.summary()


def test_a_wrong_curve_does_not_make_sorted_trials_dependent(rng):
    angle = np.repeat(np.arange(12) * np.pi / 6, 40)
    fit = gj.fit(gj.models.cosine, angle, 2 * np.cos(2 * angle) + rng.normal(size=480))
    assert concerns(fit) == ["nearly flat; lack of fit"]


def test_a_silent_member_has_no_dependent_rows(rng):
    with pytest.warns(gj.FitWarning):
        fit = gj.glm(rng.normal(size=(200, 2)), np.zeros(200), family="poisson")
    assert "DEPENDENT" not in str(fit.summary())
