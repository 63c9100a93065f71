from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from inference_data import ANGLE, X, counts, doses, neurons, poisson, quietly, table, tuned
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import glmjax as gj
from glmjax.inference import percentiles, replicates

GROUPS = np.arange(200) // 4
KINDS = {
    "parametric": {},
    "cases": {},
    "residual": {},
    "block": {"block_length": 4},
    "cluster": {"groups": GROUPS},
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_finds_the_standard_errors(kind, rng):
    covs = {"cases": "sandwich", "block": gj.HAC(3), "cluster": gj.Cluster(GROUPS)}
    y = X @ [1, 2] + rng.normal(size=200)
    fit = poisson(y, family="gaussian", cov=covs.get(kind, "expected"))
    boot = fit.bootstrap(1000, kind, **KINDS[kind])
    assert boot.coef.shape == (1000, 3) and boot.failed == 0
    assert_allclose(boot.stderr, fit.stderr, rtol=0.08)
    assert (abs(boot.coef.mean(0) - fit.coef) < 0.15 * fit.stderr).all()


@pytest.mark.parametrize("kind", KINDS)
def test_draws_do_not_depend_on_the_jobs_or_on_other_members(kind, monkeypatch):
    y = counts(3)
    wanted = poisson(y).bootstrap(300, kind, seed=5, **KINDS[kind]).coef
    assert not np.allclose(wanted, poisson(y).bootstrap(300, kind, seed=6, **KINDS[kind]).coef)
    monkeypatch.setattr(replicates, "_JOB_REPLICATES", 20)
    y[:, 0], y[::2, 1] = 0, np.nan
    assert_allclose(poisson(y).bootstrap(300, kind, seed=5, **KINDS[kind]).coef[2], wanted[2], 1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_members_share_rows_but_not_parametric_noise(kind):
    first, second = poisson(counts(1)[:, [0, 0]]).bootstrap(20, kind, **KINDS[kind]).coef
    assert np.allclose(first, second) == (kind != "parametric")


@pytest.mark.parametrize("kind", ["parametric", "cases"])
def test_freq_gives_the_expanded_table(kind):
    freq = np.tile([0, 1, 3, 0], 50)
    rows = np.repeat(np.arange(200), freq)
    short, long = poisson(freq=freq), poisson(counts()[rows], X[rows])
    rtol = 1e-6 if kind == "cases" else 0.1
    assert_allclose(short.bootstrap(1000, kind).stderr, long.bootstrap(1000, kind).stderr, rtol)


def test_clusters_and_blocks_allow_for_dependence(rng):
    y = rng.normal(size=50)[GROUPS] + 0.2 * rng.normal(size=200)
    fit = poisson(y, family="gaussian", cov=gj.Cluster(GROUPS))
    se = fit.se["intercept"]
    assert fit.bootstrap(500, "cluster").se["intercept"] == pytest.approx(se, rel=0.12)
    hac = poisson(y, family="gaussian", cov=gj.HAC(9)).se["intercept"]
    assert fit.bootstrap(500, "block", block_length=10).se["intercept"] == pytest.approx(
        hac, rel=0.12
    )
    assert poisson(y, family="gaussian").bootstrap(500, "cases").se["intercept"] < 0.65 * se


def test_strata_keep_their_sizes():
    side = np.arange(200) < 50
    fit = poisson(1.0 * side, fixed={"x0": 0, "x1": 0})
    assert_allclose(fit.bootstrap(20, "cases", strata=side).params["intercept"], np.log(0.25))
    assert fit.bootstrap(20, "cases").se["intercept"] > 0.05


def test_pooled_draws_have_the_variance_of_single_trials():
    y, _ = neurons()
    fit = tuned(y[:, 0], exposure=np.repeat([0.9, 1.1], 96))
    refits = tuned(
        np.column_stack([fit.simulate(seed) for seed in range(300)]),
        exposure=np.repeat([0.9, 1.1], 96),
    )
    assert_allclose(fit.bootstrap(1000).stderr, refits.coef.std(0), rtol=0.15)


def test_a_batch_with_every_status():
    _, fit = neurons()
    boot = fit.bootstrap(600)
    assert boot.params["pref"].shape == boot.status.shape == (5, 600)
    assert_array_equal(boot.failed, [0, 0, 0, 0, 1])
    assert 0.2 < boot.shares["boundary"][2] < 0.9
    pref = boot.params["pref"][1]
    assert 0 <= pref.min() < 0.1 and 6.2 < pref.max() < 2 * np.pi
    assert_allclose(boot.se["pref"][:2], fit.se["pref"][:2], rtol=0.2)
    for method in ("percentile", "basic", "bca"):
        ends = boot.confint(method=method)
        assert_allclose(ends["pref"][:2], fit.confint()["pref"][:2], atol=0.03)
        assert ends["baseline"][2, 0] == 0 and np.isnan(table(ends)[4]).all()
        assert_allclose(np.diff(ends["pref"][3]), 2 * np.pi)
    degrees = boot.derive(lambda p: jnp.degrees(p["pref"]))
    assert_allclose(degrees.confint()[:3], np.degrees(boot.confint()["pref"][:3]))


def test_refits_search_unless_the_fit_followed_a_start():
    y = np.random.default_rng(0).poisson(3, 192)
    fit = tuned(y)
    start = {name: float(value) for name, value in fit.params.items()}
    far = [
        (np.cos(f.bootstrap(200).params["pref"] - start["pref"]) < 0).mean()
        for f in (fit, tuned(y, start=start, search=False))
    ]
    assert far[0] > far[1] + 0.05


def test_intervals_agree_with_scipy():
    y = counts()
    boot = poisson(fixed={"x0": 0, "x1": 0}).bootstrap(999, "cases")
    mean = boot.derive(lambda p: jnp.exp(p["intercept"]) + 1e-9 * p["x0"])
    smooth = mean.replicates + np.linspace(-1e-9, 1e-9, 999)
    drawn = replace(stats.bootstrap((y,), np.mean, n_resamples=9), bootstrap_distribution=smooth)
    for method in ("percentile", "basic", "bca"):
        wanted = stats.bootstrap(
            (y,), np.mean, n_resamples=0, bootstrap_result=drawn, method=method
        ).confidence_interval
        assert_allclose(mean.confint(method=method), wanted, rtol=3e-3 if method == "bca" else 1e-7)


def test_acceleration_has_its_closed_forms():
    y, fit = counts(), poisson(fixed={"x0": 0, "x1": 0})
    own, sample = (
        percentiles.acceleration(fit, np.eye(3)[None], p, None)[0, 0] for p in (True, False)
    )
    assert own == pytest.approx(1 / (6 * np.sqrt(y.sum())))
    assert sample == pytest.approx(stats.skew(y) / (6 * np.sqrt(200)))


def test_diverged_replicates_count_and_open_the_interval():
    level = np.arange(200) < 4
    y = np.where(level, np.arange(200) == 0, counts())
    boot = poisson(y, np.column_stack([X[:, 0], level])).bootstrap(400)
    assert boot.shares["diverged"] == pytest.approx(np.exp(-1), abs=0.07) and boot.failed == 0
    low, high = boot.confint()["x1"]
    assert low == -np.inf and high == pytest.approx(np.quantile(boot.params["x1"], 0.975))


def test_failed_replicates_are_reported():
    boot = poisson(max_steps=1).bootstrap(20)
    assert boot.failed == 1 and np.isnan(boot.coef).all() and "failed" in repr(boot)


def test_peaks_are_matched_to_the_estimate():
    model = gj.models.double_von_mises
    truth = np.array([1, 8, 4, 0.05, 7.9, 4, 3])
    y = np.random.default_rng(0).poisson(np.asarray(model(ANGLE, *truth)))
    start = dict(zip([p.name for p in model.parameters], truth, strict=True))
    fit = quietly(gj.fit, model, ANGLE, y, family="poisson", start=start)
    boot = fit.bootstrap(100)
    assert 0.05 < (boot.params["gain1"] < boot.params["gain2"]).mean() < 0.95
    assert boot.se["pref1"] < 0.1 and boot.se["pref2"] < 0.1


def test_simulate_keeps_the_form_of_y(rng):
    y = rng.binomial(7, 0.3, (200, 2)).astype(float)
    y[3, 1] = np.nan
    fit = poisson(y, family="binomial", trials=7)
    new = fit.simulate(seed=1)
    assert_array_equal(new, fit.simulate(seed=1))
    assert_array_equal(np.isnan(new), np.isnan(y))
    assert set(new[:, 0]) <= set(range(8)) and new[:, 0].mean() == pytest.approx(2.1, abs=0.3)
    assert not np.array_equal(fit.simulate()[:, 0], fit.simulate()[:, 0])


def test_a_checkpoint_gives_the_same_replicates(tmp_path):
    _, fit = doses()
    for _ in range(2):
        assert_allclose(fit.bootstrap(600, checkpoint=tmp_path).coef, fit.bootstrap(600).coef, 1e-7)
    with pytest.raises(ValueError, match="^seed"):
        fit.bootstrap(600, checkpoint=tmp_path, seed=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "^n:"),
        ({"kind": "case"}, "did you mean 'cases'"),
        ({"kind": "cluster"}, "^groups"),
        ({"kind": "parametric", "strata": GROUPS}, "^strata: it belongs"),
        ({"kind": "cases", "strata": GROUPS[1:]}, "^strata: expected"),
        ({"kind": "block", "block_length": 150}, "^block_length"),
        ({"kind": "cluster", "groups": GROUPS, "strata": np.arange(200) % 2}, "^strata: each"),
        ({"sed": 1}, "^keywords"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        poisson().bootstrap(**options)


def test_a_quasi_family_names_the_kinds_that_work():
    with pytest.raises(ValueError, match="'cases', 'residual', 'block' and 'cluster'"):
        poisson(family="quasipoisson").bootstrap(10, "parametric")
