import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from report_cases import ANGLE, AWKWARD, regression, regression_data, tuning

import glmjax as gj

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def test_a_curve_shows_the_model_and_the_mean_rates():
    fit = tuning()["tuned"]
    ax = fit.plot()
    x, y = ax.lines[-1].get_data()
    assert (x[0], x[-1]) == (0, pytest.approx(2 * np.pi))
    np.testing.assert_allclose(y, gj.models.von_mises(x, **fit.params), rtol=1e-5)
    counts = fit.problem.observations.y.reshape(12, 16)
    np.testing.assert_allclose(ax.containers[0][0].get_data(), [ANGLE[:16], counts.mean(0) / 0.5])
    heights = ax.collections[-1].get_paths()[0].vertices[:, 1]
    assert heights.max() == pytest.approx(fit.predict_interval(x).max())


@pytest.mark.parametrize("kind", ["curve", "polar", "coefficients"])
def test_a_grid_survives_hopeless_members_and_awkward_labels(kind):
    settings = dict(matplotlib.rcParams)
    axes = tuning().plot(kind, xlabel=AWKWARD)
    axes[0].figure.draw_without_rendering()
    assert [ax.get_title() for ax in axes[1:3]] == [AWKWARD, "silent (diverged)"]
    assert len(axes) == 6 and dict(matplotlib.rcParams) == settings


def test_members_are_overlaid_on_one_axes_and_spread_over_several():
    figure, axes = plt.subplots(1, 3)
    assert tuning().plot(ax=axes[0], members=["tuned", AWKWARD]) is axes[0]
    assert [text.get_text() for text in axes[0].get_legend().get_texts()] == ["tuned", AWKWARD]
    tuning().plot(ax=axes[1:], members=[4, 0])
    assert [ax.get_title() for ax in axes] == ["", "narrow", "tuned"]
    figure.draw_without_rendering()
    assert len(plt.get_fignums()) == 1


def test_a_log_axis_keeps_zero_in_view():
    ax = tuning()[0].plot(log_x=True)
    assert ax.get_xscale() == "symlog" and ax.get_xlim()[0] < 0


def test_a_glm_is_drawn_against_any_column():
    fit, row = regression()[0], np.arange(200)
    np.testing.assert_allclose(fit.plot(x=row).lines[-1].get_data(), [row, fit.predict()])


def test_residual_checks():
    fit = regression()[3]
    axes = fit.plot("residuals")
    drawn = axes[1].collections[0].get_offsets()[:, 1]
    np.testing.assert_allclose(drawn, np.sort(fit.residuals("quantile", seed=0)))


def test_a_filter_is_drawn_on_its_time_axis():
    X, y = regression_data()
    fit = gj.glm({"stimulus": X}, y[:, 0], family="poisson")
    ax = fit.plot(block="stimulus", lags=gj.basis.Lags(1, 3, bin_width=0.5))
    np.testing.assert_allclose(ax.lines[-1].get_data(), [[0.5, 1, 1.5], fit.params["stimulus"]])


def test_a_bootstrap_histogram_carries_both_intervals():
    boot = regression()[:2].bootstrap(20, seed=0)
    percentile, normal = boot.plot("x1", members=1).lines
    np.testing.assert_allclose(percentile.get_xdata(), boot.confint()["x1"][1])
    reach = np.array([-1.959964, 1.959964]) * boot.se["x1"][1]
    np.testing.assert_allclose(normal.get_xdata(), regression().params["x1"][1] + reach, atol=1e-7)


def test_a_profile_crosses_its_limit_at_the_interval():
    fit = regression()[0]
    curve, limit = fit.profile(["x0"]).plot().lines
    assert limit.get_ydata()[0] == pytest.approx(3.8415, abs=1e-4)
    heights = np.interp(fit.confint(method="profile")["x0"], *curve.get_data())
    np.testing.assert_allclose(heights, 3.8415, atol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "residual"}, "did you mean 'residuals'"),
        ({"kind": "curve"}, "pass x="),
        ({"kind": "field"}, "two columns"),
        ({"kind": "residuals", "members": [0, 1]}, "one member"),
        ({"members": [99]}, "members"),
        ({"x": [1, 2]}, "200 rows"),
        ({"ax": "left"}, "ax: "),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        regression().plot(**options)
