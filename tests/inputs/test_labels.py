"""A labelled argument in another order gives the same fit, or is refused by name."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import glmjax as gj

pl = pytest.importorskip("polars")

UNITS, MIXED = ["u", "v", "w"], ["w", "u", "v"]


@pytest.fixture
def data(rng):
    X = pd.DataFrame(rng.normal(size=(40, 2)), columns=["speed", "pupil"])
    own = pd.DataFrame(rng.uniform(1, 2, (40, 3)), columns=UNITS)
    return X, pd.DataFrame(rng.poisson(3 * own), columns=UNITS), own


VALUES = pd.Series([0.1, 0.2, 0.3], UNITS)
BY_MEMBER = {
    "exposure": lambda own, v: {"exposure": own},
    "where": lambda own, v: {"where": own > 1.2},
    "polars": lambda own, v: {"weights": pl.DataFrame(own.to_dict("list"))},
    "one each": lambda own, v: {"exposure": gj.each(v)},
    "fixed": lambda own, v: {"fixed": gj.each({"speed": v})},
    "bound": lambda own, v: {"bounds": {"speed": (gj.each(v), None)}},
    "both bounds": lambda own, v: {"bounds": {"speed": gj.each(pd.DataFrame([v, v + 1]))}},
    "strength": lambda own, v: {"penalty": {"speed": gj.Ridge(gj.each(v))}},
}


@pytest.mark.parametrize("case", BY_MEMBER)
def test_members_are_matched_by_label(data, case):
    X, Y, own = data
    ordered, mixed = (
        gj.glm(X, Y, family="poisson", **BY_MEMBER[case](own[units], VALUES[units])).coef
        for units in (UNITS, MIXED)
    )
    assert_allclose(mixed, ordered)
    assert not np.allclose(ordered, gj.glm(X, Y, family="poisson").coef)


def test_labels_of_other_members_are_refused_but_positions_are_not(data):
    X, Y, own = data
    with pytest.raises(ValueError, match=r"exposure: .*lacks \['w'\]"):
        gj.glm(X, Y, exposure=own.rename(columns={"w": "z"}))
    bare = pd.DataFrame(own.to_numpy())
    assert_allclose(gj.glm(X, Y, exposure=bare).coef, gj.glm(X, Y, exposure=own).coef)
    with pytest.raises(ValueError, match="exposure: .*another order"):
        gj.glm(X, Y.to_numpy(), exposure=own, weights=own[MIXED])


def test_new_inputs_and_masks_are_matched_after_saving_and_indexing(data, tmp_path):
    X, Y, own = data
    fit = gj.glm({"body": X, "own": gj.each(own)}, Y, family="poisson", exposure=own)
    fit.save(tmp_path / "fit")
    new = {"own": gj.each(own[MIXED]), "body": X[["pupil", "speed"]]}
    for whole in (fit, gj.load(tmp_path / "fit")):
        assert_allclose(whole.predict(new, exposure=own[MIXED]), fit.predict())
        assert_allclose(whole[::-2].predict(new, exposure=own), fit.predict()[:, ::-2])
        assert whole[(VALUES > 0.25)[MIXED]].labels == ("w",)
        with pytest.raises(ValueError, match="exposure: its index"):
            whole.predict(new, exposure=own[::-1])


@pytest.mark.parametrize("index", [np.arange(40) * 3, [f"t{i}" for i in range(40)], "dates"])
def test_later_labels_for_rows_must_agree(data, index, tmp_path):
    index = pd.date_range("2020", periods=40) if isinstance(index, str) else index
    X, Y = (frame.set_axis(index) for frame in data[:2])
    groups = pd.Series(np.arange(40) // 8, index)
    gj.glm(X, Y).save(tmp_path / "fit")
    for fit in (gj.glm(X, Y), gj.load(tmp_path / "fit")):
        assert np.isfinite(gj.cross_validate(fit, groups).deviance).all()
        with pytest.raises(ValueError, match="folds: its index"):
            gj.cross_validate(fit, groups[::-1])
        for name in ("groups", "strata"):
            with pytest.raises(ValueError, match=f"{name}: its index"):
                fit.bootstrap(5, **{name: groups[::-1]})
    with pytest.raises(ValueError, match="folds: its index"):
        gj.glm(X, Y, penalty=gj.Ridge("cv", folds=groups[::-1]))


def test_xarray_dimensions_and_coordinates_are_matched_by_name(rng):
    coords = {"unit": ["a", "b"], "task": ["go", "stop"]}
    time, drive = (
        xr.DataArray(rng.uniform(1, 2, (30, 2, 2)), coords, ("trial", "unit", "task"))
        for _ in range(2)
    )
    y = time.copy(data=rng.poisson(4 * time))

    def coef(x, exposure):
        return gj.glm({"d": gj.each(x)}, y, family="poisson", exposure=exposure).coef

    def turned(array):
        return array.transpose("trial", "task", "unit").sel(unit=["b", "a"])

    assert_allclose(coef(turned(drive), turned(time)), coef(drive.values, time.values))
    for part in (time.isel(unit=0, drop=True), time.isel(trial=0, task=0, drop=True)):
        spread = part.broadcast_like(y).transpose(*y.dims).values
        assert_allclose(coef(drive, part), coef(drive, spread))
    fit = gj.glm({"d": gj.each(drive)}, y, family="poisson")
    new = {"d": gj.each(turned(drive).isel(task=1))}
    assert_allclose(fit[:, 1].predict(new), fit.predict()[:, :, 1])


def test_entries_of_a_block_and_a_penalty_matrix_are_matched(data):
    X, Y, _ = data
    held = gj.glm({"body": X}, Y, fixed={"body": pd.Series({"pupil": 2.0, "speed": 1.0})})
    assert_allclose(held.params["body"][0], [1, 2])
    matrix = pd.DataFrame(np.diag([9.0, 0.1]), ["pupil", "speed"], ["pupil", "speed"])
    for design in (X, {"body": X}):
        found = gj.glm(design, Y, penalty=gj.Quadratic(matrix))
        assert_allclose(found.coef, gj.glm(X, Y, penalty=gj.Quadratic(np.diag([0.1, 9]))).coef)


def test_a_subclass_of_a_frame_is_checked_as_one(data):
    class Session(pd.DataFrame):
        pass

    X, Y, _ = data
    with pytest.raises(ValueError, match="its index"):
        gj.glm(Session(X[::-1]), Y)


def test_one_row_of_a_frame_is_read_by_its_labels(data):
    X, Y, _ = data
    fit = gj.glm(X, Y)
    assert_allclose(fit.predict(X[["pupil", "speed"]].iloc[3]), fit.predict()[[3]])


def test_a_vector_parameter_follows_the_columns_of_x(data):
    X, Y, _ = data
    held = {"w": pd.Series({"pupil": 2.0, "speed": 1.0})}
    assert_allclose(gj.fit(lambda x, w, c: x @ w + c, X, Y.u, fixed=held).params["w"], [1, 2])
