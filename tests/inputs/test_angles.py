"""Units of angles, and the labels of peaks and lobes."""

import jax.numpy as jnp
import numpy as np
import pytest
from inference_data import ANGLE, quietly
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import glmjax as gj
from glmjax import models

TURN = 2 * np.pi
RNG = np.random.default_rng(0)
CIRCULAR = [name for name in models.__all__ if getattr(models, name).periodic]
DEGREES = {
    "directions": np.tile(np.arange(0, 360, 45), 3),
    "cardinal": np.repeat([0, 90, 180, 270], 6),
    "signed": np.linspace(-180, 180, 24, endpoint=False),
    "orientations": np.tile(np.arange(8) * 22.5, 3),
    "sevenths": np.tile(np.arange(7) * 360 / 7, 3),
    "arc": np.linspace(-45, 45, 7).repeat(3),
    "heading": RNG.uniform(0, 360, 300),
    "signed heading": RNG.uniform(-180, 180, 300).astype(np.float32),
    "jittered": np.tile(np.arange(0, 360, 45), 9) + RNG.normal(0, 3, 72),
    "every degree": np.arange(360),
}


def wave(x, level, size, phase):
    return level + size * jnp.cos(x - phase)


def noise(x):
    return np.random.default_rng(1).normal(5, 1, len(x))


@pytest.fixture
def rows_read(monkeypatch):
    """`gj.fit` up to the engine, which need not compile anything for x to be read."""
    monkeypatch.setattr(gj.api, "_finish", lambda problem, *_: problem.observations.used.sum())
    return lambda model, x, **options: gj.fit(model, x, noise(x), **options)


@pytest.mark.parametrize("name", CIRCULAR)
def test_the_wrong_unit_is_refused_with_the_right_model(name):
    x, other = DEGREES["directions"], f"{name}_degrees"
    if name.endswith("_degrees"):
        x, other = np.radians(x), name.removesuffix("_degrees")
    with pytest.raises(ValueError, match=rf"^x: .*gj\.models\.{other}\."):
        gj.fit(getattr(models, name), x, noise(x))


@pytest.mark.parametrize("x", DEGREES.values(), ids=DEGREES)
def test_each_kind_of_angles_suits_its_own_unit_alone(x, rows_read):
    for right, wrong, values, unit in [
        (models.cosine_degrees, models.cosine, x, "degrees"),
        (models.cosine, models.cosine_degrees, np.radians(x), "radians"),
    ]:
        assert rows_read(right, values) == len(x)
        with pytest.raises(ValueError, match=f"looks like {unit}"):
            rows_read(wrong, values)


def test_degrees_are_found_in_any_form_of_x():
    x, y = DEGREES["directions"], noise(range(24))
    task = np.arange(24) // 12
    for model, inputs, options in [
        (gj.vary(models.cosine, "task", ["pref"]), {"angle": x, "task": task}, {}),
        (models.cosine, gj.each(np.column_stack([x, x[::-1]])), {"y": np.column_stack([y, y])}),
        (lambda x, a, p: a * x[:, 0] * jnp.cos(x[:, 1] - p), np.c_[task + 1, x], {}),
        (
            lambda x, a, p: a * jnp.exp(-(((x.angle - p + np.pi) % TURN - np.pi) ** 2)),
            {"angle": x},
            {},
        ),
    ]:
        periodic = None if isinstance(model, gj.Model) else {"p": TURN}
        with pytest.raises(ValueError, match="looks like degrees"):
            gj.fit(model, inputs, **{"y": y} | options, periodic=periodic)


def test_unusual_angles_and_times_are_accepted(rows_read):
    seconds = np.arange(0, 360, 1.0)
    for model, x in [
        (models.cosine, np.cumsum(np.append(RNG.dirichlet(np.ones(999)) * 359.3, 0.1))),
        (models.cosine, RNG.uniform(0, 40 * np.pi, 200)),
        (models.cosine, TURN * 19 * np.linspace(0, 3, 200)),
        (models.cosine, np.arange(0, 100, 0.5)),
        (models.cosine_degrees, np.arange(-5, 6)),
        (models.cosine_degrees, np.linspace(-3, 3, 20)),
        (models.cosine_degrees, RNG.uniform(-5, 5, 100)),
    ]:
        assert rows_read(model, x) == len(x)
    for function, x, period in [
        (lambda t, a, f, p: a * jnp.cos(TURN * f * t - p), seconds, TURN),
        (lambda t, a, p: a * jnp.cos(TURN * t / 24 - p), seconds, TURN),
        (lambda x, a, p: a * jnp.cos(jnp.radians(x) - p), seconds, TURN),
        (lambda t, a, p: a * jnp.cos(TURN * 8 * t - jnp.radians(p)), np.radians(seconds), 360),
    ]:
        assert rows_read(function, x, periodic={"p": period}) == len(x)
    x = np.append(ANGLE, [90, 180, 270, 360])
    assert rows_read(models.cosine, x, where=x < 7) == len(ANGLE)


def test_new_x_keeps_the_unit_of_the_fit():
    fit = gj.fit(wave, ANGLE, noise(ANGLE), periodic={"phase": TURN})
    with pytest.raises(ValueError, match="looks like degrees.*np.radians"):
        fit.predict(np.linspace(0, 360, 50))
    assert_allclose(fit.predict(90.0), fit.predict(90.0 % TURN))
    fit = gj.fit(models.cosine_degrees, np.degrees(ANGLE), noise(ANGLE))
    with pytest.raises(ValueError, match="looks like radians.*np.degrees"):
        fit.predict_interval(np.linspace(0, TURN, 50))
    assert fit.predict(np.pi).shape == (1,)


def peak(x, gain, kappa, pref):
    return gain * np.exp(kappa * (np.cos(x - pref) - 1))


@pytest.mark.parametrize(("suffix", "period"), [("", TURN), ("_orientation_degrees", 180)])
def test_the_first_peak_is_the_higher_where_it_was_sampled(suffix, period):
    x = np.arange(8) * TURN / 8
    y = 1 + peak(x, 60, 40, np.pi / 8) + peak(x, 10, 3, np.pi)
    names = ["baseline", "gain1", "kappa1", "pref1", "gain2", "kappa2", "pref2"]
    start = dict(zip(names, [1, 60, 40, period / 16, 10, 3, period / 2], strict=True))
    model = getattr(models, f"double_von_mises{suffix}")
    fit = quietly(gj.fit, model, x * period / TURN, y, start=start, search=False)
    assert_allclose(fit.coef, [1, 10, 3, period / 2, 60, 40, period / 16], rtol=1e-5)


def lobes(x, baseline, gain, gain_null, kappa, pref):
    return baseline + peak(x, gain, kappa, pref) + peak(x, gain_null, kappa, pref + np.pi)


def directional(y, model=models.direction, x=ANGLE, **options):
    return quietly(gj.fit, model, x, y, family="poisson", **options)


def test_direction_reports_the_larger_lobe_from_any_start(tmp_path):
    y = np.random.default_rng(2).poisson(lobes(ANGLE, 2, 12, 5, 3, 4))
    fit = directional(y)
    best = optimize.minimize(
        lambda theta: -stats.poisson.logpmf(y, lobes(ANGLE, *theta)).sum(), [2, 12, 5, 3, 4]
    )
    assert_allclose(fit.coef, best.x, rtol=1e-4)
    start = {"baseline": 2, "gain": 5, "gain_null": 12, "kappa": 3, "pref": 1}
    for options in ({}, {"bounds": {"gain": (0, 100)}}):
        swapped = directional(y, start=start, **options)
        assert_allclose(swapped.coef, fit.coef, rtol=1e-6)
        assert_allclose(swapped.cov, fit.cov, rtol=1e-4)
    degrees = directional(y, models.direction_degrees, np.degrees(ANGLE))
    degrees.save(tmp_path / "fit.npz")
    assert_allclose(gj.load(tmp_path / "fit.npz").coef, fit.coef * [1, 1, 1, 1, 360 / TURN], 1e-6)


def test_direction_keeps_what_is_fixed_bounded_or_flagged():
    y = np.random.default_rng(2).poisson(lobes(ANGLE, 2, 12, 5, 3, 4))
    assert directional(y, fixed={"pref": 1}).params["pref"] == 1
    assert directional(y, fixed={"gain": 5}).params["gain"] == 5
    assert 0 < directional(y, bounds={"pref": (0, 2)}).params["pref"] < 2
    start = {"baseline": 2, "gain": 1, "gain_null": 12, "kappa": 3, "pref": 1}
    fit = directional(y * (np.cos(ANGLE - 4) > -0.9), start=start)
    assert fit.at_bound["gain_null"] and not fit.at_bound["gain"] and fit.se["gain"] > 0


def test_equal_lobes_are_not_swapped_by_replicates_or_profiles():
    fit = directional(np.random.default_rng(3).poisson(lobes(ANGLE, 2, 10, 10, 3, 0.02)))
    boot = fit.bootstrap(100)
    assert 0.1 < (boot.params["gain"] < boot.params["gain_null"]).mean() < 0.9
    assert_allclose(boot.stderr, fit.stderr, rtol=0.3)
    profile, wald = (fit.confint(method=method)["pref"] for method in ("profile", "wald"))
    assert_allclose(profile, wald, atol=0.2 * fit.se["pref"])


def test_the_profile_of_one_lobe_leaves_out_the_other():
    ends = directional(np.round(lobes(ANGLE, 2, 12, 4, 2, 1))).confint(method="profile")
    assert ends["gain_null"][0] < 4 < ends["gain_null"][1] < ends["gain"][0] < 12 < ends["gain"][1]


def test_direction_varies_by_condition():
    x = {"angle": np.tile(ANGLE, 2), "task": np.repeat([0, 1], len(ANGLE))}
    y = lobes(x["angle"], 2, 12, 5, 3, 1 + 3 * x["task"])
    model = gj.vary(models.direction, "task", ["gain", "gain_null", "pref"])
    start = {"baseline": 2, "gain": [12, 5], "gain_null": [5, 12], "kappa": 3, "pref": [1, 1]}
    fit = gj.fit(model, x, y, start=start)
    assert_allclose(fit.coef, [2, 12, 12, 5, 5, 3, 1, 4], rtol=1e-6)
    assert_array_equal(fit.status, "converged")


def test_lobes_keep_their_places_where_one_gain_varies():
    x = {"angle": np.tile(ANGLE, 2), "task": np.repeat([0, 1], len(ANGLE))}
    y = np.random.default_rng(4).poisson(lobes(x["angle"], 2, 12, 5, 3, 1))
    fit = directional(y, gj.vary(models.direction, "task", ["gain"]), x)
    assert np.ptp(fit.confint(method="profile", params="pref")["pref"]) < 0.3
    assert fit.bootstrap(50).se["pref"] < 0.1
