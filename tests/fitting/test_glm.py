"""GLMs against statsmodels and closed forms."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import glmjax as gj

families, links = sm.families, sm.families.links
pytestmark = pytest.mark.filterwarnings("ignore:The .* link function does not respect")

DRAWS = {
    "gaussian": lambda rng, mean: rng.normal(mean, 0.1),
    "poisson": lambda rng, mean: rng.poisson(mean),
    "binomial": lambda rng, mean: rng.binomial(1, mean),
    "gamma": lambda rng, mean: rng.gamma(8, mean / 8),
    "inverse_gaussian": lambda rng, mean: rng.wald(mean, 30),
}


@pytest.fixture
def X(rng):
    return rng.uniform(-1, 1, (200, 3))


@pytest.mark.parametrize(
    ("family", "link", "reference", "intercept"),
    [
        ("gaussian", None, families.Gaussian(), 1),
        ("poisson", None, families.Poisson(), 1),
        ("poisson", "sqrt", families.Poisson(links.Sqrt()), 2),
        ("binomial", None, families.Binomial(), 0),
        ("binomial", "probit", families.Binomial(links.Probit()), 0),
        ("gamma", None, families.Gamma(), 1),
        ("inverse_gaussian", None, families.InverseGaussian(), 1),
    ],
)
def test_agrees_with_statsmodels(rng, X, family, link, reference, intercept):
    y = DRAWS[family](rng, reference.link.inverse(intercept + X @ [0.3, -0.2, 0]))
    weights = rng.integers(1, 4, 200)
    fit = gj.glm(X, y, family=family, link=link, weights=weights)
    theirs = sm.GLM(y, sm.add_constant(X), reference, var_weights=weights).fit(tol=1e-13)
    assert fit.status == "converged"
    assert_allclose(fit.coef, theirs.params, rtol=1e-6)
    assert_allclose(fit.stderr, theirs.bse, rtol=1e-6)
    assert_allclose([fit.deviance, fit.null_deviance], [theirs.deviance, theirs.null_deviance])
    assert_allclose(fit.dispersion, theirs.scale, rtol=1e-6)
    assert_allclose(fit.predict(), theirs.fittedvalues, rtol=1e-6)
    assert_allclose(fit.residuals("pearson"), theirs.resid_pearson, atol=1e-6)
    assert_allclose(fit.residuals("deviance"), theirs.resid_deviance, atol=1e-6)


def test_likelihoods_and_tests_follow_r(rng, X):
    y = rng.poisson(np.exp(1 + X[:, 0]))
    fit = gj.glm(X, y, family="poisson")
    assert_allclose(fit.loglik, stats.poisson.logpmf(y, fit.predict()).sum())
    assert_allclose(fit.aic, 8 - 2 * fit.loglik)
    assert_allclose(fit.pvalues["x1"], 2 * stats.norm.sf(abs(fit.coef[2] / fit.stderr[2])))
    fit, theirs = gj.glm(X, y), sm.OLS(y, sm.add_constant(X)).fit()
    assert_allclose(fit.aic, theirs.aic + 2)  # R counts the variance
    assert_allclose([fit.pvalues[name] for name in fit.names], theirs.pvalues)


def test_offset_exposure_and_frequencies(rng, X):
    exposure, freq = rng.uniform(0.5, 2, 200), rng.integers(0, 3, 200)
    y = rng.poisson(exposure * np.exp(X[:, 0]))
    expanded = [np.repeat(a, freq, axis=0) for a in (y, sm.add_constant(X), exposure)]
    theirs = sm.GLM(*expanded[:2], families.Poisson(), exposure=expanded[2]).fit(tol=1e-13)
    for options in ({"exposure": exposure}, {"offset": np.log(exposure)}):
        fit = gj.glm(X, y, family="poisson", freq=freq, **options)
        assert_allclose(fit.coef, theirs.params, rtol=1e-7)
        assert_allclose([fit.nobs, fit.df_resid], [theirs.nobs, theirs.df_resid])
        assert_allclose([fit.loglik, fit.null_deviance], [theirs.llf, theirs.null_deviance])


def test_negative_binomial(rng, X):
    y = rng.poisson(rng.gamma(2, np.exp(1 + X[:, 0]) / 2))
    fit = gj.glm(X, y, family="negative_binomial")
    theirs = sm.NegativeBinomial(y, sm.add_constant(X)).fit(method="newton", disp=0, tol=1e-12)
    assert_allclose([*fit.coef, 1 / fit.family_params["theta"]], theirs.params, rtol=1e-6)
    assert_allclose([fit.loglik, fit.aic], [theirs.llf, theirs.aic])

    even = rng.binomial(6, 0.5, 200)
    fit = gj.glm(X, even, family="negative_binomial")
    assert fit.status == "boundary" and fit.family_params["theta"] == np.inf
    assert_allclose(fit.coef, gj.glm(X, even, family="poisson").coef, rtol=1e-8)


def test_beta(rng, X):
    mean = 1 / (1 + np.exp(-X[:, 0]))
    y = rng.beta(12 * mean, 12 * (1 - mean))
    fit = gj.glm(X, y, family="beta")
    theirs = BetaModel(y, sm.add_constant(X)).fit(method="newton", disp=0)
    assert_allclose([*fit.coef, np.log(fit.family_params["precision"])], theirs.params, rtol=1e-6)
    assert_allclose(fit.loglik, theirs.llf)


def test_ordinal_and_multinomial(rng, X):
    y = np.digitize(X @ [2, -1, 0] + rng.logistic(size=200), [-1, 1])
    fit = gj.glm(X, y, family="ordinal")
    theirs = OrderedModel(y, X, distr="logit").fit(method="newton", disp=0)
    assert_allclose(fit.coef[2:], theirs.params[:3], atol=1e-5)
    assert_allclose(fit.predict(), theirs.predict(), atol=1e-5)
    fit, theirs = gj.glm(X, y, family="multinomial"), sm.MNLogit(y, sm.add_constant(X)).fit(disp=0)
    assert_allclose(fit.coef, theirs.params.T.ravel(), rtol=1e-6)
    assert_allclose(fit.stderr, theirs.bse.T.ravel(), rtol=1e-6)


def test_polynomial_on_a_far_interval_keeps_its_digits():
    x = np.linspace(100, 101, 200)
    y = 3 - 2 * (x - 100) + (x - 100) ** 3
    fit = gj.glm(np.column_stack([x, x**2, x**3]), y)
    assert fit.status == "converged"
    assert_allclose(fit.coef, [-999_797, 29_998, -300, 1], rtol=1e-6)
