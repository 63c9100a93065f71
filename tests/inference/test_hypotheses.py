import numpy as np
import pandas as pd
import pytest
from inference_data import DOSE, X, counts, doses, neurons, poisson, reference, tuned
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import glmjax as gj

WITHOUT_X1 = {"fixed": {"x1": 0}}


def deviance(columns, y=None, **options):
    return reference(y, X[:, columns], **options).fit(tol=1e-12).deviance


def test_chi_squared_and_f_tests_agree_with_statsmodels():
    drop = deviance([0]) - deviance([0, 1])
    test = gj.lrt(poisson(**WITHOUT_X1), poisson())
    assert test.method == "chi-squared" and test.null is None
    assert_allclose([test.statistic, test.df, test.pvalue], [drop, 1, stats.chi2.sf(drop, 1)], 1e-6)
    assert gj.lrt(poisson()).statistic == pytest.approx(deviance([]) - deviance([0, 1]))
    f = drop / reference().fit(scale="X2").scale
    test = gj.lrt(poisson(family="quasipoisson", **WITHOUT_X1), poisson(family="quasipoisson"))
    assert test.method == "F"
    assert_allclose([test.statistic, test.pvalue], [f, stats.f.sf(f, 1, 197)], rtol=1e-6)


@pytest.mark.parametrize("family", ["poisson", "gaussian", "quasipoisson"])
def test_simulation_finds_the_asymptotic_law_where_that_holds(family):
    fits = poisson(family=family, **WITHOUT_X1), poisson(family=family)
    test = gj.lrt(*fits, simulate=600, seed=1)
    assert test.method == "simulation" and stats.kstest(test.null, stats.chi2(1).cdf).pvalue > 0.01
    assert test.pvalue == (1 + (test.null >= test.statistic).sum()) / 601


def test_a_null_on_a_bound_is_simulated():
    test = gj.lrt(poisson(**WITHOUT_X1), poisson(bounds={"x1": (None, 0)}))
    assert test.null.shape == (999,) and (test.null == 0).mean() == pytest.approx(0.5, abs=0.05)


def test_an_inner_null_of_a_curve_is_not_simulated():
    y, fit = doses()
    assert gj.lrt(gj.fit(gj.models.hill, DOSE, y, fixed={"hill": 1}), fit).method == "F"
    test = gj.lrt(fit, simulate=19)
    assert test.pvalue == 0.05 and test.failed == 0


def test_tuned_against_flat_is_simulated_and_holds_its_level(rng):
    test = gj.lrt(neurons()[1])
    assert_allclose(test.pvalue, [0.001, 0.001, 0.001, 1, np.nan])
    flat = gj.lrt(tuned(rng.poisson(4, (192, 200))), simulate=19)
    assert flat.pvalue.mean() == pytest.approx(0.525, abs=0.06)
    assert gj.lrt(neurons()[1], simulate=False).method == "chi-squared"


def test_poisson_within_negative_binomial(rng):
    y = rng.negative_binomial(3, 0.5, 200)
    small, large = poisson(y), poisson(y, family="negative_binomial")
    test = gj.lrt(small, large)
    assert test.statistic == pytest.approx(2 * (large.loglik - small.loglik))
    assert test.pvalue == 0.001 and 0.45 < (test.null == 0).mean() < 0.7


def test_lrt_refuses_fits_that_cannot_be_compared():
    small, large = poisson(**WITHOUT_X1), poisson()
    for fits, message in [
        ((large, small), "swap"),
        ((small, poisson(counts(seed=9))), "different data"),
        ((small, poisson(where=np.arange(200) > 0)), "different data"),
        ((small, poisson(weights=2.0)), "different data"),
        ((small, poisson(family="gaussian")), "not nested"),
        ((small, poisson(x=X**2)), "not nested"),
        ((small, 3), "^large"),
    ]:
        with pytest.raises(ValueError, match=message):
            gj.lrt(*fits)


def test_shifts_move_y_before_where_applies():
    y, where = counts(), np.arange(200) % 5 > 0
    x = np.where(where[:, None], X, np.nan)
    fit = poisson(y, x, where=where)
    test = gj.shuffle_test(fit, 40, kind="shift", min_shift=99)
    rolled = poisson(np.column_stack([np.roll(y, k) for k in (99, 100, 101)]), x, where=where)
    gaps = abs(test.null[:, None] - (rolled.null_deviance - rolled.deviance))
    assert gaps.min(0).max() < 1e-7 and gaps.min(1).max() < 1e-7
    assert test.statistic == fit.null_deviance - fit.deviance and test.pvalue == 1 / 41


def test_permutations_stay_among_the_rows_in_use():
    y = counts(3)
    y[:100, 1], y[:, 2] = 1000, np.nan
    y[100:120, 1] = np.nan
    where = np.column_stack([np.ones(200), np.arange(200) >= 100, np.ones(200)]).astype(bool)
    test = gj.shuffle_test(poisson(y, where=where), 99, kind="permute")
    assert_allclose(test.pvalue[[0, 2]], [0.01, np.nan])
    assert test.null[:2].max() < 30
    assert_allclose(test.null[0], gj.shuffle_test(poisson(y[:, 0]), 99, kind="permute").null, 1e-6)


def test_permutation_holds_its_level_under_overdispersion(rng):
    fit = tuned(rng.negative_binomial(1, 0.2, (192, 150)))
    assert (gj.lrt(fit, simulate=False).pvalue <= 0.05).mean() > 0.4
    assert gj.shuffle_test(fit, 19, kind="permute").pvalue.mean() == pytest.approx(0.525, abs=0.07)


def test_responses_take_their_exposure_along(rng):
    exposure = np.exp(X[:, 0])
    fit = poisson(rng.poisson(5 * exposure), exposure=exposure)
    assert gj.shuffle_test(fit, 200, kind="permute").null.mean() == pytest.approx(2, abs=0.5)


def test_shuffle_arguments():
    with pytest.raises(TypeError, match="kind"):
        gj.shuffle_test(poisson(), 9)
    for options in [{"kind": "permute", "min_shift": 3}, {"kind": "shift", "min_shift": 100}]:
        with pytest.raises(ValueError, match="^min_shift"):
            gj.shuffle_test(poisson(), 9, **options)


def test_fdr_agrees_with_scipy_and_skips_nan(rng):
    p = rng.random((6, 5)) ** 3
    p[2, 3] = np.nan
    adjusted, known = gj.fdr(p), ~np.isnan(p)
    assert_allclose(adjusted[known], stats.false_discovery_control(p[known]))
    assert np.isnan(adjusted[2, 3]) and gj.fdr(0.3) == 0.3 and gj.fdr([]).size == 0
    assert_allclose(gj.fdr(p.T), adjusted.T)
    with pytest.raises(ValueError, match="^pvalues"):
        gj.fdr([1.5])


def test_anova_by_column():
    none, first, second, both = map(deviance, ([], [0], [1], [0, 1]))
    table = gj.anova(poisson())
    assert table.terms == ("x0", "x1")
    assert_allclose(table.deviance, [none - first, first - both], rtol=1e-6)
    assert_allclose(table.pvalue, stats.chi2.sf(table.deviance, 1))
    assert_allclose([table.null_deviance, *table.resid_deviance], [none, first, both])
    assert_allclose(gj.anova(poisson(), "marginal").deviance, [second - both, first - both], 1e-6)
    assert_array_equal(gj.anova(poisson(x={"both": X})).df, [2])
    assert_array_equal(gj.anova(poisson(x=X[:, [0, 0]])).df, [1, 0])


def test_anova_of_a_formula_is_the_classical_table(rng):
    frame = pd.DataFrame({"y": rng.normal(size=200), "g": rng.choice(list("abc"), 200)})
    table = gj.anova(gj.glm("y ~ C(g)", data=frame))
    wanted = stats.f_oneway(*[y for _, y in frame.groupby("g").y])
    assert table.terms == ("C(g)",)
    assert_allclose([table.statistic[0], table.pvalue[0]], wanted, rtol=1e-6)


def test_compare_names_each_members_winner(rng):
    y = np.column_stack([counts(), np.tile([1, 2], 100), np.full(200, np.nan)])
    fits = {"flat": poisson(y, fixed={"x0": 0, "x1": 0}), "full": poisson(y)}
    result = gj.compare(fits)
    assert list(result.best) == list(result.best_bic) == ["full", "flat", ""]
    assert result.aic["full"][0] == pytest.approx(reference().fit().aic)
    odds = np.exp((fits["full"].aic[1] - fits["flat"].aic[1]) / 2)
    assert result.weights["flat"][1] == pytest.approx(odds / (1 + odds))
    for other, message in [
        (poisson(), "different data"),
        (poisson(y, family="quasipoisson"), "AIC"),
    ]:
        with pytest.raises(ValueError, match=message):
            gj.compare(fits | {"other": other})


@pytest.mark.parametrize("folds", [4, np.arange(200) % 3])
def test_cross_validation_agrees_with_a_loop(folds):
    y, labels = counts(), folds if np.ndim(folds) else np.arange(200) // 50
    wanted, null = [], 0
    for out in (labels == k for k in np.unique(labels)):
        trained = reference(y[~out], X[~out]).fit(tol=1e-12)
        mean = np.exp(trained.params[0] + X[out] @ trained.params[1:])
        wanted.append(trained.family.deviance(y[out], mean))
        null += trained.family.deviance(y[out], np.full(out.sum(), y[~out].mean()))
    result = gj.cross_validate(poisson(), folds)
    assert_allclose(result.fold_deviance, wanted, rtol=1e-7)
    assert_allclose([result.deviance, result.r2], [sum(wanted), 1 - sum(wanted) / null], rtol=1e-7)


def test_cross_validation_of_a_batch_of_curves():
    result = gj.cross_validate(neurons()[1], 4, shuffle=True)
    assert (result.deviance[:3] > neurons()[1].deviance[:3]).all() and (result.r2[:3] > 0.5).all()
    assert np.isnan(result.deviance[4]) and result.status.shape == (5, 4)
    with pytest.raises(ValueError, match="^folds"):
        gj.cross_validate(poisson(), 1)


def test_r2_agrees_with_statsmodels():
    fit, wanted = poisson(), reference().fit(tol=1e-12)
    assert fit.r2("mcfadden") == pytest.approx(wanted.pseudo_rsquared("mcf"))
    assert fit.r2("cox_snell") == pytest.approx(wanted.pseudo_rsquared("cs"))
    assert fit.r2() == pytest.approx(1 - wanted.deviance / wanted.null_deviance)


@pytest.mark.parametrize("kind", ["mcfadden", "cox_snell", "nagelkerke"])
def test_r2_is_the_same_for_grouped_and_single_trials(kind, rng):
    x = np.repeat(X[:50], 4, axis=0)
    y = rng.random(200) < 1 / (1 + np.exp(-x[:, 0]))
    grouped = poisson(
        np.repeat(y.reshape(50, 4).sum(1), 4),
        x,
        family="binomial",
        trials=4,
        where=np.arange(200) % 4 == 0,
    )
    assert grouped.r2(kind) == pytest.approx(poisson(y, x, family="binomial").r2(kind))
