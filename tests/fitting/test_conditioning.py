"""Where a column is centred changes nothing, and what the data leave open is no number."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import expit

import glmjax as gj

pytestmark = pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
YEAR = np.repeat(np.arange(1995.0, 2010), 8)
CLOCK = 1.75e9


def powers(origin):
    return (YEAR - origin)[:, None] ** np.arange(1, 4)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "gaussian"},
        {"family": "poisson", "cov": gj.Cluster(np.arange(120) // 4)},
        {"family": "poisson", "link": "sqrt", "cov": "observed"},
        {"family": "negative_binomial"},
        {"family": "ordinal"},
        {"family": "multinomial"},
    ],
    ids=lambda options: "-".join(str(v)[:12] for v in options.values()),
)
def test_bands_and_leverage_ignore_the_origin_of_the_years(rng, options, tmp_path):
    y = rng.poisson(rng.gamma(3, 1, 120))
    y = y % 3 if options["family"] in ("ordinal", "multinomial") else y
    gj.glm(powers(0), y, **options).save(tmp_path / "fit")
    raw, centred = gj.load(tmp_path / "fit"), gj.glm(powers(2002), y, **options)
    assert raw.status == "converged"
    assert_allclose(raw.predict_interval(), centred.predict_interval(), rtol=1e-4)
    assert_allclose(raw.leverage(), centred.leverage(), rtol=1e-4)


def test_derived_values_and_bca_ignore_the_origin_too(rng):
    y, found = rng.poisson(4, 120), []
    for origin in (0, 2002):
        fit, row = gj.glm(powers(origin), y, family="poisson"), powers(origin)[40]

        def level(p, row=row):
            return p["intercept"] + jnp.array([p["x0"], p["x1"], p["x2"]]) @ row

        bca = fit.bootstrap(99, "cases").derive(level).confint(method="bca")
        found.append([fit.derive(level).se, *bca])
    assert_allclose(*found, rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": gj.Ridge(0.01)},
        {"penalty": gj.Ridge(gj.each([0.01, 1.0]))},
        {"penalty": gj.Lasso(0.01)},
        {"penalty": gj.ElasticNet([0.1, 0.01])},
        {"bounds": {"x0": (0, None)}},
    ],
)
def test_penalised_and_bounded_fits_ignore_the_origin_of_the_clock(rng, options):
    X = np.column_stack([np.arange(200.0), rng.normal(size=200)])
    Y = rng.poisson(np.exp(X @ [0.005, 0.3]), (2, 200)).T
    raw, centred = (gj.glm(X + [t, 0], Y, family="poisson", **options) for t in (CLOCK, 0))
    assert (raw.status == "converged").all()
    assert_allclose(raw.coef[:, 1:], centred.coef[:, 1:], rtol=1e-5)
    assert_allclose(raw.predict_interval(), centred.predict_interval(), rtol=1e-5)
    assert_allclose(raw.df_resid, centred.df_resid)


def test_a_multinomial_penalty_ignores_it_too(rng):
    X, y = 30 * rng.normal(size=(150, 2)), rng.integers(4, size=150)
    penalty = {"x0": gj.Lasso(0.3), "x1": gj.Ridge(9.0)}
    raw, centred = (gj.glm(X + t, y, family="multinomial", penalty=penalty) for t in (CLOCK, 0))
    assert raw.status == "converged"
    assert_allclose(raw.predict(), centred.predict(), rtol=1e-5)


def test_a_weak_ridge_on_raw_powers_is_the_augmented_least_squares_fit(rng):
    X, y = powers(0), rng.normal(size=120)
    rows = np.vstack([X - X.mean(0), np.sqrt(120 * 1e-6) * np.eye(3)])
    basis = np.linalg.qr(rows)[0][:120]
    fit = gj.glm(X, y, penalty=gj.Ridge(1e-6))
    assert fit.status == "converged"
    assert_allclose(fit.predict(), y.mean() + basis @ (basis.T @ y), atol=1e-6)
    assert_allclose(fit.df_resid, 119 - (basis**2).sum())


@pytest.mark.parametrize("family", ["poisson", "ordinal", "multinomial"])
@pytest.mark.parametrize("absent", list("abc"))
def test_a_level_that_one_member_lacks_is_not_predicted_for_it(rng, family, absent):
    g, Y = np.repeat(list("abc"), 20), rng.integers(3, size=(60, 2)).astype(float)
    Y[g == absent, 1] = np.nan
    fit = gj.glm("~ g", Y, data={"g": g}, family=family)
    for values in (fit.predict(), fit.predict({"g": g}), fit.predict_interval()[..., 0]):
        assert np.array_equal(np.isnan(values).reshape(60, 2, -1).any(2), np.isnan(Y))


def test_a_repeated_column_predicts_only_where_it_still_repeats(rng):
    x = rng.normal(size=30)
    fit = gj.glm(np.column_stack([x, 3 * x + 1]), 2 * x)
    assert_allclose(fit.predict(np.array([[5.0, 16], [5, 0]])), [10, np.nan])


def test_a_varied_parameter_has_no_value_at_a_level_without_data(rng):
    x = {"t": np.tile(np.linspace(0.1, 2, 10), 2), "drug": np.repeat(["no", "yes"], 10)}
    Y = np.exp(-x["t"])[:, None] + rng.normal(0, 0.01, (20, 2))
    Y[10:, 1] = np.nan
    fit = gj.fit(gj.vary(gj.models.exponential, "drug", ["rate"]), x, Y)
    assert np.isnan(fit.params["rate"]).tolist() == [[False, False], [False, True]]
    assert np.array_equal(np.isnan(fit.predict(x)), np.isnan(Y))


def test_a_curves_parameter_whose_rows_are_absent(rng):
    def model(x, a, b, c):
        return a * jnp.exp(-b * x["t"]) + c * x["z"]

    x = {"t": np.linspace(0, 2, 40), "z": 1.0 * (np.arange(40) < 2)}
    y = np.exp(-x["t"]) + x["z"] + rng.normal(0, 0.02, 40)
    fit = gj.fit(model, x, y)
    replicates = fit.bootstrap(60, "cases").params["c"]
    assert np.isnan(replicates).any() and np.nanmin(replicates) > 0.8
    assert np.isnan(gj.cross_validate(fit, np.arange(40) // 10).deviance)
    without = gj.fit(model, {name: values[2:] for name, values in x.items()}, y[2:])
    assert np.array_equal(np.isnan(without.predict(x)), x["z"])


def test_folds_and_replicates_that_lack_a_level(rng):
    g = np.repeat(list("abc"), [1, 30, 30])
    frame = pd.DataFrame({"g": g, "x": rng.normal(size=61)})
    frame["y"] = 9.0 * (g == "b") + frame.x + rng.normal(0, 0.1, 61)
    fit = gj.glm("y ~ g + x", data=frame)
    assert np.isnan(gj.cross_validate(fit).deviance)
    boot = fit.bootstrap(60, "cases")
    lacks = boot.status == "unidentified"
    assert lacks.any() and np.array_equal(np.isnan(boot.params["g[T.b]"]), lacks)
    assert np.isfinite(boot.params["x"]).all()
    tuned = gj.glm("y ~ g + x", data=frame, penalty={"x": gj.Ridge([1.0, 1e-4])})
    assert tuned.penalty_path["x"].strength == 1e-4


def test_differences_of_angles_go_the_short_way(rng):
    x = {"angle": np.tile(np.arange(0.0, 360, 30), 30), "day": np.arange(360) // 120}
    pref = np.array([170, 350, 10])[x["day"]]
    y = 5 + 3 * np.cos(np.radians(x["angle"] - pref)) + rng.normal(0, 0.1, 360)
    fit = gj.fit(gj.vary(gj.models.cosine_degrees, "day", ["pref"]), x, y)

    def g(p):
        turn = p["pref"][2] - p["pref"][1]
        return jnp.array([turn, jnp.abs(-turn), p["pref"][2] - p["pref"][0], p["pref"][1]])

    for derived in (fit.derive(g), fit.bootstrap(50).derive(g)):
        assert_allclose(derived.value, [20, 20, -160, 350], atol=1)
        assert_allclose(derived.confint().mean(-1), derived.value, atol=0.3)


def test_contrasts_with_a_reference_level_that_a_member_lacks(rng):
    data, Y = {"g": np.repeat(list("abc"), 9), "x": rng.normal(size=27)}, rng.normal(size=(27, 2))
    Y[:9, 1] = np.nan
    fit = gj.glm("~ g + x", Y, data=data)
    for values in (fit.coef, fit.stderr, fit.bootstrap(9).stderr, fit[1:].coef):
        assert np.isnan(values[-1]).tolist() == [True, True, True, False]
    assert np.isfinite(fit.stderr[0]).all()


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1000, 0), (1, 1e7)])
def test_a_firth_profile_keeps_the_whole_prior(unit, origin):
    x = np.arange(12.0)
    X, y = np.c_[np.ones(12), x], 1.0 * (x > 5)  # separated

    def loss(level, slope):
        eta = X @ [level, slope]
        information = X.T * expit(eta) * expit(-eta) @ X
        return (np.logaddexp(0, eta) - y * eta).sum() - np.linalg.slogdet(information)[1] / 2

    def least(slope):
        around = (-6.5 * slope - 3, -4.5 * slope + 3)
        return minimize_scalar(loss, bounds=around, args=(slope,), options={"xatol": 1e-9}).fun

    fit = gj.glm(unit * x + origin, y, family="binomial", penalty="firth")
    ends = unit * fit.confint(method="profile", params="x0")["x0"]
    rises = [2 * (least(end) - least(unit * fit.params["x0"])) for end in ends]
    assert_allclose(rises, 3.841459, rtol=1e-4)
