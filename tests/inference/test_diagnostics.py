import numpy as np
import pytest
from inference_data import X, counts, doses, neurons, poisson, reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import glmjax as gj


@pytest.mark.parametrize("family", ["Poisson", "Gaussian"])
def test_residuals_and_influence_agree_with_statsmodels(family):
    fit, wanted = poisson(family=family.lower()), reference(family=family).fit(tol=1e-12)
    for kind in ("deviance", "pearson", "response"):
        assert_allclose(fit.residuals(kind), getattr(wanted, f"resid_{kind}"), atol=1e-7)
    influence = wanted.get_influence(observed=False)
    assert_allclose(fit.leverage(), influence.hat_matrix_diag, rtol=1e-6)
    assert_allclose(fit.cooks_distance(), influence.cooks_distance[0], rtol=1e-6)


def test_leverages_sum_to_the_number_of_coefficients(rng):
    assert doses()[1].leverage().sum() == pytest.approx(4)
    hat = neurons()[1].leverage()
    assert_allclose(hat[:, :3].sum(0), 4)
    assert np.isnan(hat[:, 4]).all()
    assert poisson(rng.integers(3, size=200), family="ordinal").leverage().sum() == pytest.approx(4)


def test_quantile_residuals_are_normal_for_small_counts(rng):
    y = rng.poisson(np.exp(X[:, :1] - 1.5), (200, 20)).astype(float)
    y[0, 0] = np.nan
    fit = poisson(y)
    values = fit.residuals("quantile")
    assert np.isnan(values[0, 0]) and stats.kstest(values[1:].ravel(), "norm").pvalue > 0.01
    share, mean = special.ndtr(values[1:]), fit.predict()[1:]
    assert (share >= stats.poisson.cdf(y[1:] - 1, mean) - 1e-9).all()
    assert (share <= stats.poisson.cdf(y[1:], mean) + 1e-9).all()
    assert not np.array_equal(values[1:], fit.residuals("quantile", seed=1)[1:])


def test_two_classes_have_the_binomial_residuals():
    y = (counts() > 1).astype(int)
    fit, wanted = poisson(y, family="ordinal"), reference(y, family="Binomial").fit(tol=1e-12)
    assert_allclose(fit.residuals(), wanted.resid_deviance, rtol=1e-6)
    assert_allclose((fit.residuals("pearson") ** 2).sum(1), wanted.resid_pearson**2, rtol=1e-6)


def test_a_users_family_measures_deviance_from_its_own_density():
    y, least_squares = counts(), poisson(family="gaussian")
    fit = poisson(family=gj.Family(lambda y, mean: 3 - (y - mean) ** 2 / 2))
    assert_allclose(fit.residuals(), y - least_squares.predict(), atol=1e-7)
    assert fit.r2() == pytest.approx(least_squares.r2())


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_time_rescaling_is_exact_in_wide_bins(family, rng):
    eta = X[:, :1] * np.ones(40)
    y = (
        rng.poisson(np.exp(eta))
        if family == "poisson"
        else rng.random(eta.shape) < special.expit(eta)
    )
    test = gj.time_rescaling(poisson(y, family=family))
    assert_array_equal(test.n, y.sum(0))
    first = test.uniforms[0, : test.n[0]]
    assert_allclose([test.statistic[0], test.pvalue[0]], stats.kstest(first, "uniform")[:2])
    assert (test.statistic < test.band()).mean() > 0.9 and test.pvalue.mean() > 0.45


def test_time_rescaling_rejects_a_regular_train():
    y = np.column_stack([np.arange(200) % 5 == 0, np.zeros(200)])
    test = poisson(y).time_rescaling()
    assert test.pvalue[0] < 1e-5 and np.isnan(test.pvalue[1])
    with pytest.raises(ValueError, match="^fit"):
        doses()[1].time_rescaling()


def test_a_batch_is_a_sequence_of_fits():
    fit = poisson(counts(3))
    assert len(fit) == 3 and fit[0]
    assert_array_equal([member.coef for member in fit], fit.coef)
    with pytest.raises(TypeError):
        list(fit[0])
