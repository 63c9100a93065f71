import subprocess
import sys

import numpy as np
import pytest
import statsmodels.api as sm
from report_cases import AWKWARD, NAMES, quietly, regression, regression_data, tuning

import glmjax as gj
from glmjax.document import label, number


def line_of(text, start):
    return next(line for line in str(text).splitlines() if line.startswith(start))


def test_one_fit_prints_what_statsmodels_finds():
    X, y = regression_data()
    other = sm.GLM(y[:, 0], sm.add_constant(X), sm.families.Poisson()).fit()
    summary = regression()[0].summary()
    printed = [float(cell) for cell in line_of(summary, "x0").split()[1:5]]
    expected = [other.params[1], other.bse[1], other.tvalues[1], other.pvalues[1]]
    np.testing.assert_allclose(printed, expected, rtol=5e-3)
    assert f"Null deviance: {other.null_deviance:.2f} on 199 degrees" in summary
    assert f"Residual deviance: {other.deviance:.2f} on 196 degrees" in summary
    assert "OVERDISPERSION" not in summary


def test_a_batch_prints_the_spread_of_its_estimates():
    summary = regression().summary()
    printed = [float(cell) for cell in line_of(summary, "x1").split()[1:7]]
    quantiles = np.quantile(regression().params["x1"], [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(printed, [30, *quantiles], rtol=1e-3)
    assert "No fit needs a look" in summary


def test_each_troubled_member_is_named_with_its_reason():
    concerns = tuning().to_frame("members").set_index("member")["concerns"]
    peak = "peak over twice the largest observed mean"
    assert concerns.tolist() == ["", "", "diverged", "overdispersed", peak, "no_data"]
    summary = tuning().summary()
    assert "OVERDISPERSION in 1 of 6 fits" in summary[:200]
    assert "Need a look: 4 of 6" in summary
    assert "narrow: fitted peak 122" in summary


@pytest.mark.parametrize("name", NAMES)
def test_any_member_has_a_summary_with_its_status(name):
    member = tuning()[name]
    assert f"Status: {member.status}" in member.summary()
    assert str(member.status) in repr(member)


def test_a_collinear_column_says_so():
    X, y = regression_data()
    fit = quietly(gj.glm, X[:, [0, 1, 1]], y[:, 0], family="poisson")
    assert line_of(fit.summary(), "x2").split() == ["x2", "NA", "NA", "collinear"]


def test_labels_stay_text():
    for fit in (tuning(), tuning()[AWKWARD]):
        assert AWKWARD in fit.summary()
        assert "&lt;b&gt;$\\bad{$ &amp; _x" in fit._repr_html_()
        assert AWKWARD not in fit._repr_html_()
    assert label("a\n\x1b[2Jb") == "a\\n\\x1b[2Jb"


def test_numbers():
    values = [0, -0.0, 1.5, 9999.7, 123456, 1e-9, np.nan, -np.inf]
    texts = ["0", "0", "1.500", "10000", "123456", "1.000e-09", "NA", "-inf"]
    assert list(map(number, values)) == texts


def test_the_frame_has_a_row_for_each_member_and_parameter():
    X, y = regression_data()
    other = sm.GLM(y[:, 7], sm.add_constant(X), sm.families.Poisson()).fit()
    frame = regression().to_frame(level=0.9)
    rows = frame[frame["member"] == 7]
    assert len(frame) == 120 and rows["parameter"].tolist() == ["intercept", "x0", "x1", "x2"]
    expected = np.column_stack([other.params, other.bse, other.conf_int(0.1), other.pvalues])
    found = rows[["estimate", "se", "lower", "upper", "pvalue"]]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_batch_of_two_axes_keeps_both():
    fit = regression()[np.arange(30).reshape(5, 6)]
    row = fit.to_frame().query("member_0 == 2 and member_1 == 3 and parameter == 'x1'")
    assert row["estimate"].item() == regression().params["x1"][15]
    assert "30 fits (5 x 6)" in fit.summary()


def test_results_of_inference_have_frames_and_tables():
    fit = regression()
    boot = fit[:2].bootstrap(20, seed=0)
    row = boot.to_frame().query("member == 1 and parameter == 'x2'")
    np.testing.assert_array_equal(row[["lower", "upper"]].values[0], boot.confint()["x2"][1])
    replicates = boot.to_frame(replicates=True).query("member == 1 and parameter == 'x2'")
    np.testing.assert_array_equal(replicates["estimate"], boot.params["x2"][1])
    assert number(boot.se["x2"][1], 5) in repr(boot)
    test = gj.lrt(fit)
    np.testing.assert_array_equal(test.to_frame()["pvalue"], test.pvalue)
    assert f"{np.sum(test.pvalue < 0.05)} of 30" in repr(test)
    comparison = gj.compare({"a": fit, "b": fit})
    np.testing.assert_array_equal(comparison.to_frame().query("model == 'b'")["aic"], fit.aic)


def test_importing_loads_no_optional_library():
    code = (
        "import sys, glmjax.report.summary\n"
        "assert not {'pandas', 'matplotlib', 'sklearn', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
