import dataclasses
import json
import os
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from report_cases import ANGLE, AWKWARD, quietly, regression, regression_data, tuning

import glmjax as gj

DATA = Path(__file__).parents[1] / "data"
NUMBERS = ["coef", "stderr", "cov", "status", "steps", "nobs", "df_resid"]
NUMBERS += ["deviance", "null_deviance", "loglik", "aic", "bic"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit"


def assert_same(loaded, fit):
    assert (loaded.names, loaded.labels, loaded.batch) == (fit.names, fit.labels, fit.batch)
    for name in NUMBERS:
        np.testing.assert_array_equal(getattr(loaded, name), getattr(fit, name), name)


def test_a_ready_made_model_comes_back_whole(path):
    tuning().save(path)
    loaded = gj.load(path)
    assert_same(loaded, tuning())
    assert loaded.summary() == tuning().summary()
    np.testing.assert_array_equal(loaded.predict(ANGLE + 0.1), tuning().predict(ANGLE + 0.1))
    ours, theirs = (fit[AWKWARD].bootstrap(6, seed=0).coef for fit in (loaded, tuning()))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "options",
    [
        {"cov": gj.Cluster(np.repeat(list("abcdefghij"), 20)), "fixed": {"x1": 0.1}},
        {"cov": gj.HAC(3), "where": np.arange(200) > 4, "freq": 1 + np.arange(200) % 2},
    ],
)
def test_a_glm_keeps_its_settings(path, options):
    X, y = regression_data()
    fit = gj.glm(X, y.reshape(200, 5, 6), family="poisson", **options)
    fit.save(path)
    loaded = gj.load(path)
    assert_same(loaded, fit)
    assert_same(loaded[1, 2], fit[1, 2])  # which works its statistics out afresh
    np.testing.assert_array_equal(loaded.predict(X[::-1]), fit.predict(X[::-1]))


def test_a_formula_predicts_on_a_new_frame(path):
    X, y = regression_data()
    frame = pd.DataFrame({"y": y[:, 0], "x": X[:, 0], "side": np.where(X[:, 1] > 0, "l", "r")})
    fit = gj.glm("y ~ poly(x, 2) + side", data=frame, family="poisson")
    fit.save(path)
    np.testing.assert_allclose(gj.load(path).predict(frame[:1]), fit.predict()[:1])


def own(x, baseline, gain, kappa, pref):
    return baseline + gain * jnp.exp(kappa * (jnp.cos(x - pref) - 1))


@pytest.fixture
def own_fit(path):
    model = dataclasses.replace(gj.models.von_mises, function=own)
    y = tuning().problem.observations.y.T
    fit = quietly(gj.fit, model, ANGLE, y, family="poisson", exposure=0.5)
    fit.save(path)
    return fit


def test_without_the_function_the_numbers_still_open(path, own_fit):
    loaded = gj.load(path)
    assert_same(loaded, own_fit)
    assert loaded[1].aic == own_fit.aic[1] and loaded[1].se["gain"] == own_fit.se["gain"][1]
    assert "OVERDISPERSION" in loaded.summary()
    assert loaded.to_frame().equals(own_fit.to_frame())
    for call in (loaded.predict, loaded.plot, lambda: loaded.bootstrap(5, seed=0)):
        with pytest.raises(ValueError, match=r"gj.load\(path, model="):
            call()


def test_a_function_that_is_handed_back_is_checked(path, own_fit):
    np.testing.assert_array_equal(gj.load(path, model=own).predict(), own_fit.predict())
    with pytest.raises(ValueError, match="model: it takes"):
        gj.load(path, model=gj.models.cosine)
    with pytest.raises(ValueError, match="model: it is not what was fitted"):
        gj.load(path, model=gj.models.von_mises_orientation)


def test_a_family_and_link_of_the_users_are_checked_too(path):
    def poisson(y, mean):
        return y * jnp.log(mean) - mean

    family, link = gj.Family(poisson), gj.Link(np.log, jnp.exp)
    X, y = regression_data()
    fit = gj.glm(X, y[:, 0], family=family, link=link)
    fit.save(path)
    assert_same(gj.load(path), fit)
    np.testing.assert_array_equal(
        gj.load(path, family=family, link=link).predict(X), fit.predict(X)
    )
    with pytest.raises(ValueError, match="link="):
        gj.load(path, family=family)
    with pytest.raises(ValueError, match="saved likelihood"):
        gj.load(path, family=gj.Family(lambda y, mean: -((y - mean) ** 2)), link=link)


def test_a_truncated_damaged_or_foreign_file_is_refused(path):
    regression().save(path)
    whole = path.read_bytes()
    middle = len(whole) // 4
    flipped = whole[:middle] + bytes([whole[middle] ^ 255]) + whole[middle + 1 :]
    for content in (b"", whole[:middle], whole[:-5], flipped, b"a,b\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated, damaged or not a saved"):
            gj.load(path)


def test_a_newer_file_is_refused(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("fit.json", json.dumps({"signature": "glmjax fit", "format": 3}))
    with pytest.raises(ValueError, match="format 3, from a newer glmjax"):
        gj.load(path)


def test_a_pickled_array_is_refused(path):
    with zipfile.ZipFile(path, "w") as archive:
        index = {"signature": "glmjax fit", "format": 1, "labels": {"npy": "labels.npy"}}
        archive.writestr("fit.json", json.dumps(index))
        with archive.open("labels.npy", "w") as entry:
            np.save(entry, np.array([None]))
    with pytest.raises(ValueError, match="allow_pickle"):
        gj.load(path)


def test_a_failed_save_leaves_the_old_file_alone(path, monkeypatch):
    regression().save(path)
    before = path.read_bytes()

    def full(*arguments):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError):
        regression()[0].save(path)
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("file", sorted(DATA.glob("format*.glmjax")), ids=lambda file: file.stem)
def test_files_of_each_format_still_open(file):
    """Never write these again: they stand for the files that users keep."""
    expected = json.loads((DATA / f"{file.stem.partition('-')[0]}.json").read_text())[file.stem]
    fit = gj.load(file)
    assert list(fit.names) == expected["names"] and fit.status.tolist() == expected["status"]
    np.testing.assert_allclose(fit.stderr, expected["stderr"])
    np.testing.assert_allclose(fit[0].aic, expected["aic"][0])
    np.testing.assert_allclose(fit.predict(expected["x"]), expected["predict"])
