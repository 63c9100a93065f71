import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import glmjax as gj
from glmjax.formulas.encoding import Encoding
from glmjax.formulas.formula import Formula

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
def test_a_new_frame_gets_the_columns_of_the_fit(rng, frame, formula):
    frame = frame.assign(
        flag=rng.random(N) < 0.5,
        half=rng.choice([1.0, 0.5], N),
        ordered=pd.Categorical(rng.choice([3, 1, 2], N), [3, 7, 1, 2]),
        lone="only",
        mixed=[2, "a"] * (N // 2),
        gappy=[None, "left out", *rng.choice(["z", "y"], N - 2)],
        gappy_number=[1, np.nan, *rng.choice([1, 2], N - 2)],
    )
    found = Formula.parse(formula, frame, {}).design(True, False, (), np.arange(N)[None] > 1)
    wanted = found.shared[[9, 2], found.has_intercept :]
    assert_allclose(found.encode(frame.iloc[[9, 2]]), wanted, rtol=1e-12, atol=1e-14)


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


@pytest.mark.parametrize(
    "term",
    [
        "I(x > 2)",
        "I(~(x > 2) + (x > 1.5))",
        "C(x > 2, Sum)",
        "I((x > 2).astype(int))",
        "np.where(x > 2, 'fast', 'slow')",
        "np.select([x > 2.5, x > 1.5], [2, 1])",
        "C(np.digitize(x, [1.5, 2.5]))",
        "I(group != 'a')",
        "group.str.startswith('a')",
        "group.isin(['a', 'b'])",
        "I(x > np.median(x))",
        "x.apply(lambda v: v > 2)",
        "bs(x, df=3, degree=0)",
        "cr(x, df=3, constraints='center')",
        "cc(x, df=3, constraints='center')",
        "poly(x > 2, 1)",
    ],
)
def test_a_row_is_missing_wherever_an_input_is(frame, term):
    used = np.arange(N) != 3
    gappy = frame.assign(x=frame.x.where(used), group=frame.group.where(used))
    formula = Formula.parse(f"~ {term}", gappy, {})
    found = formula.design(True, False, (), used[None])
    assert_allclose(found.shared[used], design(f"~ {term}", frame[used]).shared, atol=1e-12)
    assert list(np.isnan(found.encode(gappy[2:5])).any(1)) == [False, True, False]
    assert np.isnan(found.encode({"x": [None], "group": [None]})).all()
    with pytest.raises(ValueError, match=r"row 3 of .*(x|group).* NaN"):
        design(f"~ {term}", gappy)


@pytest.mark.parametrize(
    ("text", "wanted"),  # R's &, |, !, +, ifelse and is.na
    [
        ("(x > 1) & (z > 1)", [0, np.nan, 1, 0]),
        ("(x > 1) | (z > 1)", [np.nan, 1, 1, 0]),
        ("~flag", [np.nan, 0, 1, 0]),
        ("(x > 1) + (z > 1)", [np.nan, np.nan, 2, 0]),
        ("np.where(z > 1, x, 0)", [0, np.nan, 2, 0]),
        ("np.where(x.isna(), 7, x)", [7, 7, 2, 0]),
        ("x.fillna(7) > 1", [1, 1, 1, 0]),
        ("lag(z > 1)", [np.nan, 0, 1, 1]),
        ("Y > 1", [[np.nan, 1], [0, 1], [0, np.nan], [1, 0]]),
        ("unit == 720575940612345678", [1, 0, 0, 0]),
        ("exp10(z) + log(8, 2)", [4, 103, 103, 4]),
    ],
)
def test_expressions_have_three_truth_values(text, wanted):
    data = {
        "x": [None, None, 2, 0],
        "z": [0, 2, 2, 0],
        "flag": [None, True, False, True],
        "Y": np.array([[np.nan, 2], [0, 2], [0, np.nan], [2, 0]]),
        "unit": 720575940612345678 + np.arange(4),
    }
    assert_allclose(Formula.parse("~ z", data, {}).evaluate("weights", text), wanted)


def test_missing_values_in_responses_and_keywords(frame):
    gappy = frame.assign(w=frame.w.where(np.arange(N) > 9))
    wanted = poisson("count ~ x", frame[10:][frame.w[10:] <= 1]).coef
    assert_allclose(poisson("count ~ x", gappy, where="~(w > 1)").coef, wanted)
    assert poisson("I(w > 1) + I(count * (w != 1)) ~ x", gappy).nobs.tolist() == [N - 10] * 2
    for keyword in ("weights", "offset"):
        with pytest.raises(ValueError, match=f"{keyword}: .* row 0"):
            poisson("count ~ x", gappy, **{keyword: "np.where(w > 1, 1, 2)"})


@pytest.mark.parametrize("where", ["x > 2 & flag", "x > 2 and flag", "x > 2 | side == 10"])
def test_conditions_need_brackets(frame, where):
    with pytest.raises(ValueError, match=r"\(x > 1\) & \(x < 2\)"):
        poisson("count ~ x", frame.assign(flag=frame.w > 1), where=where)


def test_callers_series_in_a_keyword_is_never_paired_wrongly(frame):
    is_fast = frame.x > 2
    wanted = poisson("count ~ x", frame[is_fast & (frame.w > 1)]).coef
    assert_allclose(
        gj.glm("count ~ x", frame, family="poisson", where="is_fast & (w > 1)").coef, wanted
    )
    with pytest.raises(ValueError, match="by label"):
        gj.glm("count ~ x", frame, where="(frame.x > 2) & (w > 1)")
    is_fast = is_fast.sort_index()
    with pytest.raises(ValueError, match="index"):
        gj.glm("count ~ x", frame, where="is_fast & (w > 1)")


@pytest.mark.parametrize(
    "formula",
    [
        *(f"count ~ w + {t}" for t in ["x**2", "x^2", "x:x", "x*x", "(x - 1)**2", "log(x)^3"]),
        *(
            f"count ~ w {t}"
            for t in ["- x", "- 3", "- w.mean()", "+ x**-1", "+ C(side) + I(side^2)"]
        ),
        *(f"{response} ~ x" for response in ["count - w", "count**2", "count / w", "count + 1"]),
    ],
)
def test_arithmetic_outside_i_is_refused(frame, formula):
    with pytest.raises(ValueError, match=r"I\("):
        poisson(formula, frame)


def test_the_algebra_of_terms_stays(frame):
    def terms(formula):
        return list(design(formula, frame[["x", "w", "side"]]).terms)

    assert terms("~ (x + w)**2") == terms("~ (x + w)^2") == ["x", "w", "x:w"]
    assert terms("side ~ .^2 - w:x") == terms("side.abs() ~ .") == ["x", "w"]
    assert terms("side ~ . - w - side") == ["x"]


@pytest.mark.parametrize(
    "term",
    [
        "I((x - x.mean()) / np.std(x))",
        "I(x / max(x) - x[0] + x.iloc[-1])",
        "I(x - x[group == 'a'].median())",
        "np.clip(x, *np.percentile(x, [10, 90]))",
        "bs(x, knots=np.quantile(x, [0.3, 0.5, 0.7]))",
        "I(center(x) * center(x))",
        "I(center(`other count`) * `other count`) + scale(Q('other count'))",
        "np.clip(x, a_min=w, a_max=9)",
        "group.map(x.groupby(group).mean())",
        "pd.cut(x, [0, 1.5, 2, 3])",
    ],
)
def test_statistics_of_the_fits_frame_are_kept(frame, term):
    found = design(f"~ {term}", frame, pd=pd)
    assert_allclose(found.encode(frame[5:8]), found.shared[5:8, 1:])


def test_kept_statistics_are_right_and_survive_saving(frame):
    encode = reloaded(design("~ I((x - x.mean()) / np.std(x)) + I(w - w[0])", frame).encode)
    wanted = [[(9 - frame.x.mean()) / frame.x.std(ddof=0), 4 - frame.w.iloc[0]]]
    assert_allclose(encode({"x": 9, "w": 4}), wanted)


@pytest.mark.parametrize(
    "term",
    [
        "x.rank()",
        "np.cumsum(x)",
        "pd.cut(x, 3)",
        "C(pd.qcut(x, 3, labels=False))",
        "I(x - x.groupby(group).transform('mean'))",
        "np.arange(len(x))",
        "to_peak(side)",
        "scale(x)",
    ],
)
def test_terms_that_depend_on_other_rows_refuse_a_new_frame(frame, term):
    scope = {"pd": pd, "to_peak": lambda v: v / v.max(), "scale": lambda v: v - v.mean()}
    found = design(f"~ {term}", frame, **scope)
    assert_allclose(found.encode(frame), found.shared[:, 1:])
    with pytest.raises(ValueError, match="depends on the other rows"):
        found.encode(frame[5:50])


def test_a_lag_runs_along_the_new_frame(frame):
    fit = poisson("count ~ lag(x) + w.diff()", frame, where=np.arange(N) > 0)
    assert_allclose(fit.predict(frame[5:9]), [np.nan, *fit.predict()[6:9]])


def test_a_new_frame_brings_its_offset_and_exposure(frame, tmp_path):
    options = {"exposure": "w", "offset": "log(side / side.mean())"}
    fit = poisson("count + `other count` ~ x", frame, **options)
    fit.save(tmp_path / "fit.npz")
    new, wanted = frame[4:9], fit.predict()[4:9]
    for one in (fit, gj.load(tmp_path / "fit.npz")):
        assert_allclose(one.predict(new), wanted)
        assert_allclose(one.predict(new, **options), wanted)
        assert_allclose(one["count"].predict(new.assign(w=2 * new.w)), 2 * wanted[:, 0])
        assert_allclose(one.predict(new, exposure="2 * w"), 2 * wanted)
        assert_allclose(one.predict(new[["x", "side"]], exposure=1), wanted / new[["w"]].to_numpy())
        assert_allclose(one.predict_interval(new), np.asarray(fit.predict_interval())[4:9])
        with pytest.raises(ValueError, match=r"lacks the columns \['w'\].*exposure=1"):
            one.predict(new[["x", "side"]])
    plain = gj.glm(frame[["x"]], frame["count"], family="poisson", exposure=frame.w)
    assert_allclose(plain.predict(new, exposure="w"), plain.predict()[4:9])


@pytest.mark.parametrize("term", ["dose", "C(dose)", "C(dose, Sum)"])
def test_numbers_find_their_levels(term):
    polars = pytest.importorskip("polars")
    data = {"x": [1] * 4, "dose": pd.Categorical([0.3, 2, 0.1, 0.3])}
    found = design(f"~ {term}", data)
    for encode in (found.encode, reloaded(found.encode)):
        for dose in [
            [0.1 + 0.2, 2],
            np.float32([0.3, 2]),
            pd.Categorical([0.3, 2], [2, 5, 0.3]),
            polars.Series(["0.3", "2"], dtype=polars.Categorical),
        ]:
            assert_allclose(encode({"dose": dose}), found.shared[:2, 1:])
        with pytest.raises(ValueError, match=r"level 0\.31"):
            encode({"dose": [0.31]})


def test_a_new_column_takes_the_type_of_the_fits():
    size = pd.Categorical(["small", "large", "medium"], ["small", "medium", "large"], ordered=True)
    encode = design(
        "~ x + I(size > 'small') + size.cat.codes", {"x": [1, 2, 3], "size": size}
    ).encode
    assert_allclose(encode({"x": pd.Categorical([5]), "size": ["large"]}), [[5, 1, 2]])
    assert design("~ C(x)", {"x": [0.3, 0.1 + 0.2, 1]}).columns.names[1:] == ("C(x)[T.1.0]",)


def test_listed_levels_order_a_response():
    formula = Formula.parse("C(y, levels=['no', 'maybe', 'yes']) ~ 1", {"y": ["yes", "no"]}, {})
    assert list(formula.response().codes) == [2, 0]


DAYS = pd.Series(pd.to_datetime(["2021-03-02", "2021-03-01", "2021-03-05"]))


@pytest.mark.parametrize("term", ["x", "center(x)", "poly(x, 2)"])
def test_times_are_not_numbers(term):
    for x in (DAYS, DAYS.dt.date, DAYS.dt.tz_localize("Asia/Tokyo"), DAYS - DAYS[0], DAYS.dt.time):
        with pytest.raises(ValueError, match="dates, times and durations"):
            design(f"~ {term}", {"x": x})


@pytest.mark.parametrize(
    ("term", "wanted"),
    [
        ("C(x)", [[1, 0], [0, 0], [0, 1]]),
        ("I((x - x.min()).dt.total_seconds() + x.dt.day)", [[86402], [1], [345605]]),
        ("I(x > '2021-03-01')", [[1], [0], [1]]),
        ("I((x - x.min()) / np.timedelta64(1, 'D'))", [[1], [0], [4]]),
    ],
)
def test_dates_as_levels_and_in_expressions(term, wanted):
    polars = pytest.importorskip("polars")
    forms = [
        DAYS,
        DAYS.astype("datetime64[ns]"),
        list(DAYS.dt.date),
        polars.Series(DAYS.dt.date.tolist()),
    ]
    for x in forms:
        found = design(f"~ {term}", {"x": x})
        assert_allclose(found.shared[:, 1:], wanted)
        encode = reloaded(found.encode)
        for new in [*forms, DAYS.astype(str)]:
            assert_allclose(encode({"x": new[2:]}), wanted[2:])
        assert np.isnan(encode({"x": [pd.NaT, DAYS[0]]})[0]).all()


def test_dates_compare_with_dates_and_keep_their_zone():
    polars = pytest.importorskip("polars")
    found = design("~ I(x == day) + x.isin(['2021-03-05'])", {"x": DAYS}, day=DAYS[0].date())
    assert_allclose(found.shared[:, 1:], [[1, 0], [0, 0], [0, 1]])
    tokyo = polars.Series(DAYS.to_numpy()).dt.replace_time_zone("Asia/Tokyo")
    found = design("~ x.dt.day", {"x": tokyo})
    assert_allclose(found.shared[:, 1], [2, 1, 5])
    assert_allclose(found.encode({"x": tokyo.dt.convert_time_zone("UTC")})[:, 0], [2, 1, 5])


def test_a_state_of_format_1_gives_the_same_columns():
    state = {
        "formula": "~ center(`a b`)",
        "terms": [[["1", "literal"]], [["center(`a b`)", "python"]]],
        "variables": ["a b"],
        "constants": {"pairs": []},
        "levels": {"pairs": []},
        "transforms": {"pairs": [["center(a_b)", {"pairs": [["center", 2.0], ["scale", None]]}]]},
    }
    assert_allclose(Encoding.from_state(state)({"a b": [5, 6]}), [[3], [4]])
