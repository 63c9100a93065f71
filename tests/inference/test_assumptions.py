"""Tests, profiles, draws and folds assume what the fit assumes."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict

import glmjax as gj

pytestmark = pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
GROUP = np.arange(240) // 8


def clustered(rng, members=()):
    X = rng.normal(size=(30, 3))[GROUP] + 0.3 * rng.normal(size=(240, 3))
    return X, 2 * rng.normal(size=(30, *members))[GROUP] + rng.normal(size=(240, *members))


@pytest.mark.parametrize("cov", ["sandwich", gj.Cluster(GROUP), gj.HAC(9)], ids=type)
def test_in_least_squares_the_corrected_ratio_and_profile_are_walds(rng, cov):
    X, y = clustered(rng)
    fit = gj.glm(X, y, cov=cov)
    pvalues = [fit.pvalues[name] for name in ("x0", "x1", "x2")]
    assert_allclose(gj.anova(fit, "marginal").pvalue, pvalues)
    assert_allclose(gj.lrt(gj.glm(X[:, :2], y), fit).pvalue, pvalues[2])
    assert_allclose(fit.confint(method="profile")["x1"], fit.confint()["x1"], rtol=1e-5)


def test_clustered_tests_are_statsmodels_t_on_the_groups(rng):
    X, y = clustered(rng)
    fit = gj.glm(X, y, cov=gj.Cluster(GROUP))
    peer = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds={"groups": GROUP})
    t = peer.tvalues * np.sqrt(239 / 236)  # it also multiplies by (n - 1)/(n - p)
    assert_allclose(fit.pvalues["x0"], 2 * stats.t.sf(abs(t[1]), 29))


@pytest.mark.parametrize("family", ["negative_binomial", "ordinal", "multinomial"])
def test_where_the_family_is_right_the_correction_is_slight(rng, family):
    X, y = rng.normal(size=(4000, 2)), rng.geometric(0.3, 4000) - 1
    y = y if family == "negative_binomial" else y % 3
    plain, robust = (gj.glm(X, y, family=family, cov=cov) for cov in ("expected", "sandwich"))
    for test in (gj.lrt, gj.anova):
        assert_allclose(test(robust).statistic * test(plain).df, test(plain).statistic, rtol=0.15)


def test_a_joint_test_of_clustered_counts_holds_its_level(rng):
    X, noise = clustered(rng, (1000,))
    Y = rng.poisson(np.exp(1 + noise / 4))
    assert np.mean(gj.lrt(gj.glm(X, Y, family="poisson")).pvalue < 0.05) > 0.7
    robust = gj.lrt(gj.glm(X, Y, family="poisson", cov=gj.Cluster(GROUP)))
    assert 0.03 < np.mean(robust.pvalue < 0.05) < 0.11


def test_resampling_follows_the_covariance_or_refuses(rng):
    X, y = clustered(rng)
    kinds = {"expected": "parametric", "sandwich": "cases", gj.HAC(20): "block"}
    for cov, kind in (kinds | {gj.Cluster(GROUP): "cluster"}).items():
        fit = gj.glm(X, y, cov=cov)
        boot = fit.bootstrap(300)
        assert boot.kind == kind
        assert_allclose(boot.stderr, fit.stderr, rtol=0.2)
    for call in (
        lambda: fit.bootstrap(9, "cases"),
        lambda: gj.lrt(fit, simulate=9),
        lambda: gj.shuffle_test(fit, 9, kind="permute"),
    ):
        with pytest.raises(ValueError, match="cov"):
            call()


@pytest.mark.parametrize("family", ["beta", "multinomial", "negative_binomial"])
def test_weights_reach_the_draws(rng, family):
    X, weights = rng.normal(size=(60, 1)), rng.integers(2, 7, 60)
    y = {"beta": rng.beta(3, 4, 60), "multinomial": rng.integers(3, size=60)}
    fit = gj.glm(X, y.get(family, rng.geometric(0.2, 60)), family=family, weights=weights)
    assert_allclose(fit.bootstrap(300).stderr, fit.stderr, rtol=0.15)


@pytest.mark.parametrize("exposure", [0.5, np.tile([0.5, 1, 2], 32)], ids=["equal", "unequal"])
def test_tuned_against_flat_holds_its_level_on_overdispersed_counts(rng, exposure):
    angle = np.repeat(np.arange(8) * np.pi / 4, 12)
    counts = rng.poisson(rng.gamma(2, 3, (500, 96)) * exposure).T
    fit = gj.fit(gj.models.von_mises, angle, counts, family="poisson", exposure=exposure)
    test = gj.lrt(fit, simulate=19)
    assert test.method == "permute"
    assert 0.02 < np.mean(test.pvalue <= 0.05) < 0.085


@pytest.mark.parametrize("repeats", [1, 2])
def test_it_holds_with_too_few_rows_to_show_the_overdispersion(rng, repeats):
    angle = np.tile(np.arange(8) * np.pi / 4, repeats)
    counts = rng.negative_binomial(2, 0.2, (len(angle), 500))
    test = gj.lrt(gj.fit(gj.models.von_mises, angle, counts, family="poisson"), simulate=19)
    assert 0.02 < np.mean(test.pvalue <= 0.05) < 0.085


def test_a_level_of_one_row_has_no_sandwich_error(rng):
    data = {"g": np.repeat(list("abc"), [9, 9, 1]), "y": rng.normal(size=19)}
    assert np.isnan(gj.glm("y ~ g", data=data, cov="sandwich").stderr).tolist() == [0, 0, 1]


def test_a_constant_null_is_permuted_however_it_is_written(rng):
    angle, y = np.tile(np.arange(8) * np.pi / 4, 6), rng.geometric(0.2, (48, 3))
    full, flat = (
        gj.fit(gj.models.von_mises, angle, y, family="poisson", fixed=fixed)
        for fixed in (None, {"gain": 0})
    )
    assert_allclose(gj.lrt(flat, full, simulate=19).null, gj.lrt(full, simulate=19).null)


def test_a_member_that_needs_refits_spoils_no_clustered_test(rng):
    x = np.tile(np.linspace(0, 1, 8), 30)
    Y = np.c_[2 * np.exp(x) + rng.normal(size=240), np.zeros(240)]
    fits = [
        gj.fit(gj.models.exponential, x, Y, cov=gj.Cluster(GROUP), fixed=fixed)
        for fixed in ({"rate": 1}, None)
    ]
    assert np.isfinite(gj.lrt(*fits).pvalue).tolist() == [True, False]


def test_a_marginal_table_is_of_type_two(rng):
    frame = pd.DataFrame({"g": rng.choice(list("abc"), 60), "x": rng.normal(5, 1, 60)})
    frame["y"] = frame.x * (frame.g == "a") + rng.normal(size=60)
    peer = sm.stats.anova_lm(smf.ols("y ~ g * x", frame).fit(), typ=2)
    table = gj.anova(gj.glm("y ~ g * x", data=frame), "marginal")
    assert_allclose(table.statistic, peer.F[list(table.terms)])


@pytest.mark.parametrize("design", ["signal", "conditions", "sorted with a covariate"])
def test_default_folds_are_scikit_learns(rng, design):
    condition = np.repeat([3, 1, 2, 0], [9, 13, 7, 12])
    condition = rng.permutation(condition) if design == "conditions" else condition
    X, y = np.eye(4)[condition, 1:], rng.normal(size=41)
    X = X if design == "conditions" else np.column_stack([X, rng.normal(size=41)])
    X = X[:, -1:] if design == "signal" else X
    folds = list((KFold if design == "signal" else StratifiedKFold)(5).split(X, condition))
    right = ((y - cross_val_predict(LinearRegression(), X, y, cv=folds)) ** 2).sum()
    assert_allclose(gj.cross_validate(gj.glm(X, y)).deviance, right)
    assert_allclose(gj.glm(X, y, penalty=gj.Ridge([1, 0])).penalty_path.deviance[1], right)


@pytest.mark.parametrize("n_values", [4, 1000])
def test_folds_are_those_of_the_expanded_table_alone_or_in_a_batch(rng, n_values):
    X, freq = rng.integers(n_values, size=(150, 1)) / n_values, rng.integers(4, size=(150, 2))
    Y = rng.poisson(3, (150, 2))
    batch = gj.cross_validate(gj.glm(X, Y, family="poisson", freq=freq))
    rows = np.repeat(np.arange(150), freq[:, 1])
    alone = gj.cross_validate(gj.glm(X[rows], Y[rows, 1], family="poisson"))
    assert_allclose(batch.fold_deviance[1], alone.fold_deviance)


def test_folds_keep_clusters_whole(rng):
    X, y = clustered(rng)
    found = gj.cross_validate(gj.glm(X, y, cov=gj.Cluster(GROUP)))
    assert_allclose(found.deviance, gj.cross_validate(gj.glm(X, y), GROUP % 5).deviance)


@pytest.mark.parametrize("formula", ["y ~ x + C(g)", "y ~ C(g)"])
def test_a_clusters_own_intercept_has_no_clustered_error(rng, formula):
    frame = pd.DataFrame({"g": GROUP // 3, "x": rng.normal(size=240), "y": rng.normal(size=240)})
    fit = gj.glm(formula, data=frame, cov=gj.Cluster("g"))
    is_slope = np.array(fit.names) == "x"
    assert np.array_equal(np.isfinite(fit.stderr), is_slope)
    assert np.array_equal(np.isfinite(fit.bootstrap(9).stderr), is_slope)
    assert np.isnan([gj.lrt(fit).pvalue, gj.anova(fit).pvalue[-1]]).all()
    assert "rests on one cluster" in fit.summary()
    if is_slope.any():
        assert_allclose(gj.anova(fit, "marginal").pvalue[0], fit.pvalues["x"])
        assert_allclose(fit.derive(lambda p: p["x"]).se, fit.se["x"])


def test_a_corrected_test_with_freq_is_that_of_the_expanded_table(rng):
    (X, y), freq = clustered(rng), rng.integers(1, 4, 240)
    short = gj.glm(X, y, freq=freq, cov="sandwich")
    long = gj.glm(np.repeat(X, freq, 0), np.repeat(y, freq), cov="sandwich")
    assert_allclose(gj.anova(short).pvalue, gj.anova(long).pvalue)
