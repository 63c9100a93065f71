"""The t family, censored responses, and a user's family that reads data for each row."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_hess3

import glmjax as gj
from glmjax.families import CENSORED_FAMILIES
from glmjax.settings import own_settings

X = np.linspace(0, 3, 60)


def decay(x, a, k):
    return a * jnp.exp(-k * x)


def maximum(loglik, start):
    """The estimates, the maximum, and the standard errors by the observed information."""
    options = {"xatol": 1e-9, "fatol": 1e-12, "maxfev": 5000}
    best = optimize.minimize(lambda t: -loglik(t), start, method="Nelder-Mead", options=options)
    return best.x, -best.fun, np.sqrt(np.diag(np.linalg.inv(-approx_hess3(best.x, loglik))))


def censored_loglik(law, y, side):
    return np.select([side < 0, side > 0], [law.logcdf(y), law.logsf(y)], law.logpdf(y)).sum()


def clipped(y, low, high):
    return np.clip(y, low, high), (y > high) * 1 - (y < low)


def test_t_matches_scipy_in_any_units():
    y = 2 * np.exp(-0.7 * X) + 0.05 * np.random.default_rng(0).standard_t(3, 60)
    units = np.array([1, 1e-9, 1e9])
    fit = gj.fit(decay, X, y[:, None] * units, family="student_t")
    theta, loglik, se = maximum(
        lambda t: stats.t.logpdf(y, t[3], t[0] * np.exp(-t[1] * X), t[2]).sum(), [2, 0.7, 0.05, 3]
    )
    assert (fit.status == "converged").all()
    found = [fit.params["a"] / units, fit.params["k"], fit.family_params["scale"] / units]
    assert_allclose(np.transpose([*found, fit.family_params["df"]]), [theta] * 3, rtol=1e-5)
    assert_allclose(fit.aic - 120 * np.log(units), 8 - 2 * loglik)
    assert_allclose(fit.se["k"], se[1], rtol=1e-3)

    one = fit[0]
    z = (y - one.predict()) / theta[2]
    assert_allclose(one.residuals("quantile"), special.ndtri(stats.t.cdf(z, theta[3])), atol=1e-4)
    assert stats.kstest((one.simulate(0) - one.predict()) / theta[2], "t", (theta[3],))[1] > 0.01


def test_wild_outliers_do_not_mislead_the_search():
    y = 2 * np.exp(-0.7 * X)[:, None] + np.random.default_rng(0).normal(0, 0.05, (60, 3))
    y[[0, 2, 59], range(3)] += 1000
    assert_allclose(gj.fit(decay, X, y, family="student_t").coef, [[2, 0.7]] * 3, rtol=0.05)


def test_light_tails_give_the_gaussian_fit():
    y = 1 + X + np.random.default_rng(1).uniform(-1, 1, 60)
    fit, plain = gj.glm(X, y, family="student_t"), gj.glm(X, y)
    assert fit.status == "boundary" and fit.family_params["df"] == np.inf
    assert_allclose([*fit.coef, fit.loglik], [*plain.coef, plain.loglik])
    assert_allclose(fit.stderr, plain.stderr * np.sqrt(58 / 60))
    held = gj.glm(X, y, family="student_t", fixed={"df": 5, "scale": 0.5})
    assert_allclose(held.aic, 4 - 2 * stats.t.logpdf(y, 5, held.predict(), 0.5).sum())


def test_the_tail_of_t_matches_scipy():
    z, df = np.meshgrid([-30, -2, -0.1, 0, 0.5, 3, 30], [0.5, 1, 4, 50, 1e4, np.inf])
    with own_settings():
        found = jax.jit(CENSORED_FAMILIES["student_t"]._log_tail)(z, 1 / df)
    assert_allclose(found, stats.t.logsf(z, df), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_censored_regression_matches_scipy(family):
    y, side = clipped(X + 0.3 * np.random.default_rng(4).standard_t(3, 60), 0.5, 2.6)
    fit = gj.glm("y ~ x", data={"x": X, "y": y, "side": side}, family=family, censored="side")

    def loglik(t):
        law = stats.norm if family == "gaussian" else stats.t
        return censored_loglik(law(*t[3:], t[0] + t[1] * X, t[2]), y, side)

    theta, most, se = maximum(loglik, [0, 1, 0.3, 3][: 3 + (family == "student_t")])
    assert_allclose([*fit.coef, *fit.family_params.values()], theta, rtol=1e-5)
    assert_allclose([fit.loglik, fit.aic], [most, 2 * len(theta) - 2 * most])
    assert_allclose(fit.stderr, se[:2], rtol=1e-3)


def test_what_follows_a_censored_fit(tmp_path):
    y, side = clipped(X[:, None] + np.random.default_rng(3).normal(0, 0.5, (60, 2)), 0.5, 2.6)
    y, side = (pd.DataFrame(values, columns=["a", "b"]) for values in (y, side))
    fit, plain = gj.glm(X, y, censored=side[["b", "a"]]), gj.glm(X, y, censored=side.to_numpy())
    fit.save(tmp_path / "fit")
    for other in (fit, pickle.loads(pickle.dumps(fit)), gj.load(tmp_path / "fit")):
        assert_allclose(other["b"].predict_interval(), plain.predict_interval()[:, 1])
        assert_allclose(other.residuals(), plain.residuals())
    assert "Censored rows" in str(fit.summary()) and "DEPENDENT" not in str(fit.summary())
    assert_allclose(fit.bootstrap(200).stderr, fit.stderr, rtol=0.3)
    assert gj.shuffle_test(fit, 19, kind="permute").null.max() < 15
    for step in (fit.simulate, lambda: fit.bootstrap(9, "parametric")):
        with pytest.raises(ValueError, match="censored: new responses"):
            step()
    with pytest.raises(ValueError, match="censored rows differ"):
        gj.compare({"censored": fit, "exact": gj.glm(X, y)})


KNOWN_ERRORS = gj.Family(
    lambda y, mean, sd: jax.scipy.stats.norm.logpdf(y, mean, sd),
    sample=lambda rng, mean, sd: rng.normal(mean, sd),
)


def test_a_family_reads_each_rows_data(tmp_path):
    rng = np.random.default_rng(5)
    sd = rng.uniform(0.1, 1, (60, 2))
    y = rng.normal(X[:, None], sd)
    y[7, 1] = sd[7, 1] = np.nan
    fit = gj.glm(X, y, family=KNOWN_ERRORS, family_data={"sd": sd})
    weighted = gj.glm(X, y, weights=sd**-2)
    assert_allclose(fit.coef, weighted.coef)
    assert_allclose(fit.stderr, weighted.stderr / np.sqrt(weighted.dispersion)[:, None])
    assert_allclose(fit.loglik, np.nansum(stats.norm.logpdf(y, fit.predict(), sd), 0))
    assert_allclose(np.nanstd((fit.simulate(0) - fit.predict()) / sd), 1, rtol=0.2)
    fit.save(tmp_path / "fit")
    for other in (pickle.loads(pickle.dumps(fit)), gj.load(tmp_path / "fit", family=KNOWN_ERRORS)):
        assert_allclose(other.residuals(), (y - fit.predict()) / sd)
    frame = {"x": X, "error": sd[:, 0]}
    named = gj.glm("~ x", y, data=frame, family=KNOWN_ERRORS, family_data={"sd": "error"})
    assert_allclose(named.coef[0], fit.coef[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"censored": 2}, "censored: values must be -1, 0 or 1"),
        ({"censored": np.zeros(3)}, "censored: expected a scalar"),
        ({"censored": 0, "family": "poisson"}, "censored: only the gaussian"),
        ({"family_data": {"sd": 1}}, "family_data: only a gj.Family"),
        ({"family": KNOWN_ERRORS}, "family: its log_density must take"),
        ({"family": KNOWN_ERRORS, "family_data": {"sd": np.nan}}, r"family_data\['sd'\]: values"),
        ({"family": "student_t", "fixed": {"df": 0}}, "df: its start or fixed value"),
        ({"family": "student_t", "fixed": {"scale": 0}}, "scale: its start or fixed value"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        gj.glm(X, X, **options)
