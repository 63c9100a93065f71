import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import glmjax as gj
from glmjax.problem.encoding import Encoding
from glmjax.problem.formula import Formula

N = 200


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(
        {
            "x": rng.uniform(1, 3, N),
            "group": rng.choice(["b", "a", "c"], N),
            "side": rng.choice([10, 20], N),
            "w": rng.uniform(0.5, 2, N),
        },
        index=rng.permutation(N) + 5,
    )
    frame["count"] = rng.poisson(np.exp(0.5 * frame.x + 0.4 * (frame.group == "b")))
    frame["other count"] = rng.poisson(3, N)
    return frame


def poisson(formula, frame, **options):
    return gj.glm(formula, data=frame, family="poisson", **options)


def design(formula, data, **scope):
    n_rows = len(data["x"])
    return Formula.parse(formula, data, scope).design(True, False, (), np.ones((1, n_rows), bool))


@pytest.mark.parametrize(
    "formula",
    [
        "count ~ C(group) + x",
        "count ~ C(side) * np.log(x)",
        "count ~ group + x - 1",
        "count ~ C(group, Sum) + I(x**2)",
        "count ~ C(group, Helmert) + center(x)",
        "count ~ C(group, Treatment('c')) + w",
        "count ~ bs(x, df=3)",
    ],
)
def test_agrees_with_statsmodels(frame, formula):
    fit, other = poisson(formula, frame), smf.poisson(formula, frame).fit(disp=0, tol=1e-12)
    assert_allclose(fit.coef, other.params, rtol=1e-6)
    assert_allclose(fit.stderr, other.bse, rtol=1e-6)
    assert_allclose(fit.predict(frame.iloc[7:9]), other.predict()[7:9], rtol=1e-6)


@pytest.mark.parametrize(
    "formula",
    [
        "~ x * C(group)",
        "~ group * C(side) * x",
        "~ 0 + group:C(side) + x:w",
        "~ C(side):group + x:group:w",
        "~ C(side) / group - 1",
        "~ side + C(side) + flag * C(half)",
        "~ C(flag) * ordered + lone + lone:x",
        "~ np.log(x) * group + I(x**2) + I(w > 1) + np.where(x > 2, x, 0) + `other count`",
        "~ bs(x, df=4) * group + poly(w, 2):C(side) + center(x) + scale(w):poly(x, 1)",
        "~ bs(x, df=5, include_intercept=True) * C(side) + cr(w, df=3) + cc(x, df=3):w",
        "~ 0 + bs(x, df=5, include_intercept=True) + group + np.exp(center(w))",
        "~ C(mixed) + gappy * C(gappy_number)",
    ],
)
def test_simple_formulas_are_multiplied_out_as_by_formulaic(rng, frame, formula, monkeypatch):
    frame = frame.assign(
        flag=rng.random(N) < 0.5,
        half=rng.choice([1.0, 0.5], N),
        ordered=pd.Categorical(rng.choice([3, 1, 2], N), [3, 7, 1, 2]),
        lone="only",
        mixed=[2, "a"] * (N // 2),
        gappy=[None, "left out", *rng.choice(["z", "y"], N - 2)],
        gappy_number=[1, np.nan, *rng.choice([1, 2], N - 2)],
    )

    def encoded():
        used = np.arange(N)[None] > 1
        found = Formula.parse(formula, frame, {}).design(True, False, (), used)
        levels = repr(sorted(found.encode.levels.items()))
        terms = {term: list(index) for term, index in found.terms.items()}
        return found.columns.names, terms, levels, found.shared, found.encode(frame.iloc[[9, 0]])

    with monkeypatch.context() as patch:
        patch.delattr(Encoding, "_by_formulaic")
        quick = encoded()
    monkeypatch.setattr("glmjax.problem.encoding.multiplied_out", lambda *_: None)
    general = encoded()
    assert quick[:3] == general[:3]
    assert_allclose(quick[3], general[3], rtol=1e-15)
    assert_allclose(quick[4], general[4], rtol=1e-15)


def test_the_same_text_follows_new_data_and_new_names(frame):
    def names(formula, data):
        return design(formula, data).columns.names[1:]

    assert names("~ group", frame) == ("group[T.b]", "group[T.c]")
    assert names("~ group", frame.replace("c", "d")) == ("group[T.b]", "group[T.d]")
    assert names("~ group", frame.assign(group=frame.w)) == ("group",)
    assert names("~ C(side)", frame) == ("C(side)[T.20]",)
    assert names("~ C(side)", frame.astype({"side": float})) == ("C(side)[T.20.0]",)
    assert names("x ~ .", frame[["x", "w"]]) == ("w",)
    assert names("x ~ .", frame[["x", "side"]]) == ("side",)
    assert_allclose(design("~ log(x)", frame).shared[:, 1], np.log(frame.x))
    assert_allclose(design("~ log(x)", frame, log=np.log2).shared[:, 1], np.log2(frame.x))


def test_names_and_terms(frame):
    found = design("~ C(side) * x + group", frame)
    assert found.columns.names == (
        "intercept",
        "C(side)[T.20]",
        "x",
        "group[T.b]",
        "group[T.c]",
        "C(side)[T.20]:x",
    )
    terms = {term: list(index) for term, index in found.terms.items()}
    assert terms == {"C(side)": [1], "x": [2], "group": [3, 4], "C(side):x": [5]}


def test_several_responses_keep_labels_and_their_own_missing_rows(frame):
    frame["count"] = frame["count"].astype("Int64").mask(np.arange(N) < 9)
    fit = poisson("count + `other count` ~ group + x", frame, weights="w")
    assert fit.labels == ("count", "other count")
    assert list(fit.nobs) == [N - 9, N]
    alone = poisson("count ~ group + x", frame[9:], weights=frame.w[9:])
    assert_allclose(fit.coef[0], alone.coef)
    assert np.isfinite(fit.predict()).all()


def test_keywords_are_expressions_and_excluded_levels_are_dropped(frame):
    frame.loc[frame.index[frame.group == "a"][0], "x"] = np.nan
    fit = poisson("count ~ group + x + w", frame, where="group != 'a'", offset="log(w)")
    kept = frame[frame.group != "a"]
    other = smf.glm(
        "count ~ group + x + w", kept, family=sm.families.Poisson(), offset=np.log(kept.w)
    )
    assert_allclose(fit.coef, other.fit(tol=1e-12).params, rtol=1e-6)


def test_clusters_may_be_a_column(frame):
    fit = poisson("count ~ x + w + side", frame, cov=gj.Cluster("group"))
    by_array = poisson("count ~ x + w + side", frame, cov=gj.Cluster(frame.group.to_numpy()))
    assert_allclose(fit.stderr, by_array.stderr)


def test_callers_names_are_read_once(frame):
    power, z = np.array(2.0), frame.w.to_numpy()  # noqa: F841 (the formula reads them)

    def warp(values):
        return np.sqrt(values)

    fit = gj.glm("count ~ I(x**power) + warp(x) + z", frame, family="poisson")
    power += 1
    assert_allclose(fit.predict(frame.assign(z=z)), fit.predict())
    with pytest.raises(ValueError, match=r"columns \['z'\]"):
        fit.predict(frame)


def test_one_sided_formula_takes_a_matrix_of_responses(frame):
    counts = frame[["count", "other count"]]
    fit = gj.glm("~ group + x", counts, data=frame, family="poisson")
    assert_allclose(fit.coef[0], poisson("count ~ group + x", frame).coef)


def test_ordinal_has_cut_points_in_place_of_an_intercept(frame):
    frame["rating"] = pd.cut(frame["count"], [-1, 2, 4, 99], labels=["low", "mid", "high"])
    fit = gj.glm("rating ~ group - 1", data=frame, family="ordinal")
    assert fit.names == ("alpha1", "alpha2", "group[T.b]", "group[T.c]")
    dummies = pd.get_dummies(frame.group, drop_first=True)
    assert_allclose(fit.coef, gj.glm(dummies, frame.rating.cat.codes, family="ordinal").coef)


def test_types_of_columns_do_not_matter(frame):
    polars = pytest.importorskip("polars")
    formula = "~ group + I(side**3) + poly(x, 2)"
    wanted = design(formula, frame).shared
    for table in [
        frame.astype({"side": "uint8", "group": "string"}),
        frame.convert_dtypes(),
        frame.assign(group=pd.Categorical(frame.group, ["a", "b", "unused", "c"])),
        {name: list(frame[name]) for name in frame},
        polars.DataFrame({name: list(frame[name]) for name in frame}),
    ]:
        assert_allclose(design(formula, table).shared, wanted)


def test_missing_values_in_a_new_frame_give_nan(frame):
    encode = design("~ group + scale(x) + bs(w, df=4) + cr(x, df=3)", frame).encode
    new = frame[:4].assign(group=["a", None, "b", "c"], x=[2, 2, np.nan, 2], w=[1, 1, 1, np.nan])
    assert list(np.isnan(encode(new)).any(1)) == [False, True, True, True]


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("count ~ grup", {}, "did you mean 'group'"),
        ("count ~ x +* w", {}, "formula:"),
        ("count ~ x | group", {}, "formula: expected one"),
        ("count ~ I(x^2)", {}, r"x\*\*2"),
        ("count ~ x + offset(w)", {}, "offset="),
        ("cbind(count, side) ~ x", {}, "trials="),
        ("~ x", {}, "y: give the responses"),
        ("group ~ x", {}, "y: expected real numbers"),
        ("count ~ x + group", {"group": [None] + ["a", "b"] * 99 + ["a"]}, "row 0 .* NaN"),
        ("count ~ w + scale(x)", {"x": [1, np.nan, *range(N - 2)]}, r"row 1 of 'scale\(x\)'"),
        ("count ~ C(group, levels=['a', 'b'])", {}, "level 'c'"),
    ],
)
def test_bad_formulas(frame, formula, change, message):
    with pytest.raises(ValueError, match=message):
        poisson(formula, frame.assign(**change))


def test_bad_new_frames(frame):
    fit = poisson("count ~ group + x", frame)
    for new, message in [
        (frame.assign(group="z"), "level 'z'"),
        (frame.assign(x="text"), "x: "),
        (frame[["x"]], "group"),
        (np.ones((3, 3)), "data frame"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.predict(new)


def reloaded(encoding):
    return Encoding.from_state(json.loads(json.dumps(encoding.state())))


def test_encoding_survives_json(frame):
    formula = (
        "~ C(group, contr.helmert, levels=order) * poly(x, 2) + C(side) + scale(w)"
        " + cc(x, df=4, constraints='center') + bs(w, knots=knots) + np.sqrt(`other count`)"
    )
    found = design(formula, frame, order=["c", "a", "b"], knots=np.array([1.0, 1.5]))
    assert_allclose(reloaded(found.encode)(frame[:3]), found.shared[:3, 1:], atol=1e-14)


@pytest.mark.parametrize(
    "term", ["note(x)", "x.abs()", "np.save(x)", "[v for v in x]", "scale(x, 'a\"b')", "I(print)"]
)
def test_a_loaded_encoding_runs_only_plain_terms(frame, term):
    state = design("~ x", frame).encode.state() | {"terms": [[[term, "python"]]]}
    with pytest.raises(ValueError, match="a loaded fit runs only"):
        Encoding.from_state(state)(frame)
