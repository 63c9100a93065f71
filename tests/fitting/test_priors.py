"""Posterior modes, their covariance and Laplace's evidence, against closed forms."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import beta, cauchy, gamma, norm
from numpy.testing import assert_allclose
from scipy import stats

import glmjax as gj

X = np.repeat(np.linspace(0, 3, 6), 4)
DESIGN = np.column_stack([np.ones(24), X])
Y = 1 + X[:, None] + np.random.default_rng(0).normal(0, 0.7, (24, 2))


def line(x, a, b):
    return a + b * x


def normal_prior(p):
    return norm.logpdf(p["a"], 0, 0.5) + norm.logpdf(p["b"], 0, 0.5)


def test_a_normal_prior_gives_the_conjugate_answer():
    fit = gj.fit(line, X, Y, prior=normal_prior)
    for i, y in enumerate(Y.T):
        variance = fit.deviance[i] / 24
        cov = np.linalg.inv(DESIGN.T @ DESIGN / variance + 4 * np.eye(2))
        assert_allclose(fit.coef[i], cov @ DESIGN.T @ y / variance)
        assert_allclose(fit.df_resid[i], 22 + 4 * np.trace(cov))
        assert_allclose(fit.cov[i], cov * fit.dispersion[i] / variance)
        marginal = stats.multivariate_normal(cov=variance * np.eye(24) + DESIGN @ DESIGN.T / 4)
        assert_allclose(fit.log_evidence[i], marginal.logpdf(y))
    assert "posterior mode" in str(fit.summary())


def test_a_flat_prior_changes_nothing():
    options = {"freq": np.arange(24) % 3 + 1}
    fit, plain = gj.glm(X, 1e6 * Y, prior=lambda p: 0.0, **options), gj.glm(X, 1e6 * Y, **options)
    assert_allclose([fit.coef, fit.stderr], [plain.coef, plain.stderr])
    assert_allclose(fit.predict_interval(), plain.predict_interval())
    ends = [list(each.confint(method="profile").values()) for each in (fit, plain)]
    assert_allclose(*ends, rtol=1e-4)
    assert np.isnan(plain.log_evidence).all()


def test_a_gamma_prior_on_a_rate_even_with_no_events(tmp_path):
    def prior(p):  # of the log of the rate
        return gamma.logpdf(jnp.exp(p["intercept"]), 3, scale=0.5) + p["intercept"]

    counts = np.random.default_rng(1).poisson([4, 0], (24, 2))
    fit = gj.glm(np.empty((24, 0)), counts, family="poisson", prior=prior)
    shape = 3 + counts.sum(0)
    assert (fit.status == "converged").all()
    assert_allclose([fit.coef[:, 0], fit.stderr[:, 0]], [np.log(shape / 26), shape**-0.5])
    exact = fit.loglik + stats.gamma.logpdf(shape / 26, 3, scale=0.5)
    exact -= stats.gamma.logpdf(shape / 26, shape, scale=1 / 26)
    assert_allclose(fit.log_evidence, exact - 1 / (12 * shape), atol=2e-4)  # Stirling's remainder

    fit.save(tmp_path / "fit")
    whole, bare = gj.load(tmp_path / "fit", prior=prior), gj.load(tmp_path / "fit")
    for other in (whole, bare, pickle.loads(pickle.dumps(fit))):
        assert_allclose([other[1].log_evidence, *other[1].stderr], [fit.log_evidence[1], 3**-0.5])
    assert gj.cross_validate(whole).loglik[1] < 0
    with pytest.raises(ValueError, match="prior: this needs your own prior"):
        bare.bootstrap(3)
    with pytest.raises(ValueError, match="does not give the saved prior"):
        gj.load(tmp_path / "fit", prior=lambda p: 2 * prior(p))


def test_collinear_columns_and_a_prior_that_bends_the_wrong_way():
    def prior(p):
        return norm.logpdf(p["first"], 0, 0.1) + cauchy.logpdf(p["intercept"], 0, 0.1)

    counts = np.random.default_rng(2).poisson(np.exp(1.5 + X / 3))
    fit = gj.glm({"first": X, "second": X}, counts, family="poisson", prior=prior)
    columns, square = DESIGN[:, [0, 1, 1]], fit.coef[0] ** 2
    curvature = np.diag([2 * (0.01 - square) / (0.01 + square) ** 2, 100, 0])
    assert fit.status == "converged" and abs(fit.params["first"]) < 1e-8
    assert_allclose(np.linalg.inv(fit.cov), columns.T * fit.predict() @ columns + curvature)


def test_the_search_finds_the_mode_that_the_prior_favours():
    def peak(x, height, centre):
        return height * jnp.exp(-50 * (x - centre) ** 2)

    x = np.linspace(0, 3, 60)
    y = np.random.default_rng(3).poisson(1 + 40 * peak(x, 2, 0.5) + 40 * peak(x, 1, 2.4))
    fit = gj.fit(peak, x, y, prior=lambda p: beta.logpdf(p["centre"], 2, 2, 2, 1))
    assert fit.status == "converged"
    assert_allclose(fit.params["centre"], 2.4, atol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": 1.0}, "prior: expected a function"),
        ({"prior": lambda p: p["c"]}, "prior: .*'c'"),
        ({"prior": lambda p: np.log(p["a"])}, "prior: .*NumPy"),
        ({"prior": lambda p: p["df"], "family": "student_t"}, "prior: 'df' belongs to the family"),
        ({"prior": normal_prior, "penalty": gj.Ridge(1.0)}, "prior: give a prior or a penalty"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        gj.fit(line, X, Y, **options)
