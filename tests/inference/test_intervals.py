import jax.numpy as jnp
import numpy as np
import pytest
from inference_data import (
    ANGLE,
    DOSE,
    X,
    counts,
    doses,
    hill_mean,
    neurons,
    poisson,
    quietly,
    reference,
    table,
    tuned,
    tuning,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import glmjax as gj
from glmjax.inference.profile import profile_limits

CUTOFF = stats.chi2.ppf(0.95, 1)


def test_wald_intervals_and_bands_agree_with_statsmodels():
    fit, wanted = poisson(), reference().fit(tol=1e-12)
    assert_allclose(table(fit.confint(0.9)), wanted.conf_int(0.1), rtol=1e-6)
    band = wanted.get_prediction().conf_int()
    assert_allclose(fit.predict_interval(), band, rtol=1e-6)
    assert_allclose(fit.predict_interval(X[:5], exposure=2.0), 2 * band[:5], rtol=1e-6)


def test_a_linear_model_has_the_exact_t_interval_by_either_method():
    fit, wanted = poisson(family="gaussian"), reference(family="Gaussian").fit(use_t=True)
    assert_allclose(table(fit.confint()), wanted.conf_int(), rtol=1e-7)
    assert_allclose(table(fit.confint(method="profile")), wanted.conf_int(), rtol=1e-5)


def test_profile_limits_are_where_the_deviance_has_risen_by_the_cutoff():
    fit = poisson(counts(3))
    for member, ends in enumerate(fit.confint(method="profile")["x1"]):
        for end in ends:
            held = reference(counts(3)[:, member], X[:, :1], offset=end * X[:, 1]).fit(tol=1e-12)
            assert held.deviance - fit.deviance[member] == pytest.approx(CUTOFF, abs=1e-4)


def test_profile_limits_of_a_curve_agree_with_scipy():
    y, fit = doses()
    cutoff = stats.t.ppf(0.975, 36) ** 2
    for entry, ends in enumerate(table(fit.confint(method="profile"))):
        for end in ends:
            held = optimize.least_squares(
                lambda rest, e=entry, v=end: y - hill_mean(*np.insert(rest, e, v)),
                np.delete(fit.coef, entry),
            )
            assert (2 * held.cost - fit.deviance) / fit.dispersion == pytest.approx(
                cutoff, abs=1e-3
            )


@pytest.mark.parametrize("method", ["wald", "profile"])
def test_intervals_keep_to_bounds_and_follow_the_circle(method):
    _, fit = neurons()
    assert list(fit.status) == ["converged", "converged", "boundary", "diverged", "no_data"]
    ends = fit.confint(method=method)
    low, high = ends["pref"][1]
    assert 0 < high - low < 0.3 and (low < 0 < high or low < 2 * np.pi < high)
    assert ends["baseline"][2, 0] == 0 and 0 < ends["baseline"][2, 1] < 0.3
    assert_allclose(np.diff(ends["pref"][3]), 2 * np.pi)
    assert_array_equal(ends["kappa"][3], [0, 50])
    assert np.isnan(table(ends)[4]).all()
    assert (table(ends)[:3, :, 0] <= fit.coef[:3]).all()
    assert (table(ends)[:3, :, 1] >= fit.coef[:3]).all()


def test_a_silent_neuron_has_an_open_band():
    assert_array_equal(neurons()[1].predict_interval()[0, 3:], [[0, np.inf], [np.nan, np.nan]])


def test_profile_from_a_bound_agrees_with_scipy():
    y, fit = neurons()
    end = fit[2].confint(method="profile", params="baseline")["baseline"][1]

    def loss(theta):
        return -stats.poisson.logpmf(y[:, 2], tuning(*theta)[:, 0]).sum()

    held = optimize.minimize(lambda rest: loss([end, *rest]), fit.coef[2, 1:])
    assert 2 * (held.fun - loss(fit.coef[2])) == pytest.approx(CUTOFF, abs=1e-3)


def test_an_angle_with_bounds_across_zero_keeps_its_interval():
    y = np.random.default_rng(0).poisson(tuning(2, 8, 4, -0.3))[:, 0]
    free, bounded = (
        gj.fit(gj.models.von_mises, ANGLE, y, family="poisson", bounds=bounds)
        for bounds in (None, {"pref": (-1, 1)})
    )
    for method in ("wald", "profile"):
        wanted = table(free.confint(method=method))
        assert_allclose(table(bounded.confint(method=method)), wanted, rtol=1e-4)
    assert_allclose(bounded.bootstrap(50).stderr, free.bootstrap(50).stderr, rtol=1e-4)


def test_separation_leaves_one_side_open():
    level = np.arange(200) < 20
    y, x = counts() * ~level, np.column_stack([X[:, 0], level])
    fit = poisson(y, x)
    assert_array_equal(fit.confint()["x1"], [-np.inf, np.inf])
    low, high = fit.confint(method="profile")["x1"]
    held = reference(y, x[:, :1], offset=high * level).fit(tol=1e-12)
    assert low == -np.inf and held.deviance - fit.deviance == pytest.approx(CUTOFF, abs=1e-4)
    band = fit.predict_interval()
    wanted = reference(y[~level], x[~level, :1]).fit(tol=1e-12).get_prediction().conf_int()
    assert_allclose(band[~level], wanted, rtol=1e-5)
    assert (band[level, 0] < 1e-9).all() and (band[level, 1] > 1e9).all()


def test_a_curve_that_never_levels_off_has_an_open_profile():
    y = hill_mean(ic50=500) + 0.03 * np.random.default_rng(0).normal(size=40)
    ends = quietly(gj.fit, gj.models.hill, DOSE, y).confint(method="profile")
    assert 1 < ends["ic50"][0] < 500 and ends["ic50"][1] == np.inf
    assert ends["bottom"][0] == -np.inf and np.diff(ends["top"]) < 0.05


def test_fixed_and_collinear_columns():
    assert_array_equal(poisson(fixed={"x1": 0.2}).confint(method="profile")["x1"], [0.2, 0.2])
    twice = poisson(x=X[:, [0, 0]]).confint(method="profile")
    assert np.isnan(twice["x1"]).all()
    assert_allclose(twice["x0"], poisson(fixed={"x1": 0}).confint(method="profile")["x0"], 1e-5)


def test_traces_span_the_interval():
    _, fit = doses()
    profile = fit.profile("ic50", level=0.95, points=7)
    assert_allclose(profile.values["ic50"][[0, -1]], fit.confint(method="profile")["ic50"])
    rise = profile.statistic["ic50"]
    assert_allclose(rise[[0, 3, 6]], np.array([1, 0, 1]) * profile.cutoff(), atol=1e-4)
    assert (np.diff(rise[:4]) < 0).all() and (np.diff(rise[3:]) > 0).all()


def test_the_band_of_a_curve_is_the_delta_method():
    _, fit = doses()
    slopes = optimize.approx_fprime(fit.coef, lambda theta: hill_mean(*theta))
    half = stats.t.ppf(0.975, 36) * np.sqrt(np.vecdot(slopes @ fit.cov, slopes))
    assert_allclose(
        fit.predict_interval(DOSE), fit.predict()[:, None] + np.outer(half, [-1, 1]), 1e-5
    )


def test_a_band_through_a_pole_of_the_link_is_open(rng):
    fit = poisson(rng.exponential(size=200), family="gamma")
    near, far = fit.predict_interval(np.sign(fit.coef[1]) * np.array([[0, 0], [30, 0]]))
    assert 0 < near[0] < 1 < near[1] < 2 and 0 < far[0] < 1 and far[1] == np.inf


def test_two_classes_have_the_binomial_band():
    y = (counts() > 1).astype(int)
    band = reference(y, family="Binomial").fit(tol=1e-12).get_prediction().conf_int()
    assert_allclose(poisson(y, family="ordinal").predict_interval()[:, 1], band, rtol=1e-6)


def test_derive_is_the_delta_method():
    fit = poisson(counts(3))
    ratio = fit.derive(lambda p: jnp.exp(p["x0"] - p["x1"]))
    value = np.exp(fit.coef[:, 1] - fit.coef[:, 2])
    assert_allclose(ratio.value, value)
    assert_allclose(ratio.se, value * np.sqrt(fit.cov @ [0, 1, -1] @ [0, 1, -1]))
    both = fit.derive(lambda p: jnp.stack([p["x0"], p["x1"]]))
    assert_allclose(both.confint(0.8), table(fit.confint(0.8))[:, 1:])


def test_derive_on_bounds_and_without_a_fit():
    _, fit = neurons()
    assert_allclose(fit.derive(lambda p: p["baseline"]).se, fit.se["baseline"])
    peak = fit.derive(lambda p: p["baseline"] + p["gain"])
    assert_array_equal(np.isfinite(peak.se), [True, True, True, False, False])


def test_bad_arguments_are_named():
    fit = poisson()
    for call, message in [
        (lambda: fit.confint(95), "^level"),
        (lambda: fit.confint(method="profil"), "did you mean 'profile'"),
        (lambda: fit.confint(params=["x9"]), "^params"),
        (lambda: fit.derive(lambda p: np.exp(p["x0"])), "^g: .*jax.numpy"),
        (lambda: fit.derive(lambda p: p["slope"]), "^g: unknown name"),
        (lambda: fit.derive(lambda p: p["x0"]).confint(method="bca"), "^method"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def accepted(fit, model, x, y, name, values, **options):
    """Whether the refit of each member with `name` fixed at its value is clearly accepted."""
    held = quietly(gj.fit, model, x, y, fixed={name: gj.each(values)}, **options)
    return (held.deviance - fit.deviance) / fit.dispersion < (fit.quantile(0.95) - 0.01) ** 2


def test_a_profile_holds_every_accepted_value_of_a_screen():
    rng, dose = np.random.default_rng(5), 2.0 ** np.arange(8)
    ic50, slope = 2 ** rng.uniform(0, 9, 40), rng.choice([0.7, 2, 10], 40)
    y = 1 / (1 + (dose[:, None] / ic50) ** slope) + rng.normal(0, 0.1, (8, 40))
    fit = quietly(gj.fit, gj.models.hill, dose, y)
    low, high = fit.confint(method="profile", params="ic50")["ic50"].T
    assert (low > 0).sum() > 10 and np.isfinite(high).sum() > 10
    for value in np.geomspace(0.1, 1e4, 30):
        is_accepted = accepted(fit, gj.models.hill, dose, y, "ic50", np.full(40, value))
        assert not (is_accepted & ((value < low) | (value > high))).any()


def test_a_profile_spans_a_separate_stretch():
    mean = tuning(2, 6, 8, 1)[:, 0] + tuning(0, 6, 8, 3)[:, 0]
    y = np.round(mean + 0.3 * np.cos(ANGLE - 1))
    fit = tuned(y, fixed={"kappa": 8})

    def rise(pref):
        return tuned(y, fixed={"kappa": 8, "pref": pref}).deviance - fit.deviance

    level = stats.chi2.cdf(rise(3) + 2, 1)
    low, high = fit.confint(level, method="profile")["pref"]
    assert low < 1 and high > 3 and rise(2) > rise(3) + 2
    assert_allclose([rise(low), rise(high)], rise(3) + 2, rtol=1e-4)
    trace = fit.profile("pref", level).statistic["pref"]
    assert_allclose(trace[[0, -1]], rise(3) + 2, rtol=1e-4)


def test_a_mirror_image_is_no_separate_stretch():
    def hill(x, bottom, top, log_ic50, slope):
        return bottom + (top - bottom) / (1 + jnp.exp(slope * (jnp.log(x) - log_ic50)))

    y = hill_mean() + 0.15 * np.random.default_rng(6).normal(size=40)
    free, signed = (
        gj.fit(hill, DOSE, y, start={"slope": 1}, bounds=b) for b in (None, {"slope": (0, None)})
    )
    assert_allclose(
        table(free.confint(method="profile")), table(signed.confint(method="profile")), rtol=1e-4
    )


def test_profiles_of_some_members_with_kappa_on_its_bound():
    y = np.column_stack([np.round(tuning(5, 60, kappa, 1)) for kappa in (2, 90)])
    fit = tuned(y)
    assert list(fit.at_bound["kappa"]) == [False, True]
    arguments = (fit, fit.quantile(0.95), fit.entries(None), fit.schedule)
    with np.errstate(all="ignore"):
        ends = profile_limits(*arguments, members=fit.at_bound["kappa"])
    assert np.isnan(ends[0]).all() and ends[1, 2, 1] == 50
    for end in ends[1, 3]:
        held = tuned(y[:, 1], fixed={"pref": end})
        assert abs(end - 1) < 0.1
        assert held.deviance - fit.deviance[1] == pytest.approx(CUTOFF, abs=1e-3)


def test_profiles_do_not_depend_on_the_origin_of_a_column():
    year = np.repeat(np.arange(2000.0, 2020), 10)
    raw, centred = (poisson(x=np.column_stack([t, t**2])) for t in (year, year - 2010))
    assert_allclose(*(fit.confint(method="profile")["x1"] for fit in (raw, centred)), rtol=1e-5)


def test_one_spike_limits_the_baseline():
    y = (np.arange(len(ANGLE)) == 4).astype(float)
    fit = tuned(y)
    end = fit.confint(method="profile", params="baseline")["baseline"][1]
    assert np.isfinite(end)
    assert tuned(y, fixed={"baseline": end}).deviance - fit.deviance == pytest.approx(CUTOFF, 1e-3)
