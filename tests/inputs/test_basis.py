import numpy as np
import pytest
import statsmodels.api as sm

import glmjax as gj
from glmjax.basis import Lags, bspline, complete, cyclic, raised_cosine


def test_splines_and_an_intercept_span_every_cubic():
    x = np.linspace(2, 7, 50)
    X = np.column_stack([np.ones(50), bspline(x, 6, (2, 7))])
    assert np.linalg.matrix_rank(X) == 7
    np.testing.assert_allclose(X @ np.linalg.lstsq(X, x**3)[0], x**3)
    np.testing.assert_allclose(bspline(x, 6, (2, 7), intercept=True).sum(1), 1)
    assert np.isnan(bspline([1.9, np.nan, 7.1], 6, (2, 7))).all()


def test_splines_without_inner_knots_are_bernstein_polynomials():
    x = np.linspace(0, 1, 9)
    expected = [3 * x * (1 - x) ** 2, 3 * x**2 * (1 - x), x**3]
    np.testing.assert_allclose(bspline(x, 3, (0, 1)).T, expected, atol=1e-15)


def test_cyclic_splines_are_turned_copies_of_one_another():
    x = np.linspace(-400, 400, 101)
    X = cyclic(x, 6, 360, intercept=True)
    np.testing.assert_allclose(X.sum(1), 1)
    np.testing.assert_allclose(cyclic(x + 60, 6, 360, intercept=True), np.roll(X, 1, 1), atol=1e-12)
    np.testing.assert_array_equal(cyclic(x, 5, 360), X[:, 1:])


def test_raised_cosines_peak_where_they_say():
    np.testing.assert_allclose(raised_cosine([0, 1, 2, 3], 4, (0, 3))[0], [1, 0.5, 0, 0])
    peaks = np.array([0, 1, 3, 7])  # evenly spaced in log(1 + x)
    np.testing.assert_allclose(np.diag(raised_cosine(peaks, 4, (0, 7), stretch=7)), 1)


def by_hand(signal, lags, run, pad):
    lagged = np.full((len(signal), len(lags.time)), 0.0 if pad else np.nan)
    for row in range(len(signal)):
        for j, lag in enumerate(range(lags.first, lags.last + 1)):
            if 0 <= row - lag < len(signal) and run[row - lag] == run[row]:
                lagged[row, j] = signal[row - lag]
    return np.where(np.isnan(lagged).any(1, keepdims=True), np.nan, lagged @ lags.matrix)


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize(
    "lags",
    [Lags(0, 3), Lags(1, 12, 4), Lags(-4, 5, 5, kind="bspline"), Lags(-6, -3, 1), Lags(0, 0)],
)
def test_no_lag_crosses_a_trial_a_gap_or_a_missing_sample(lags, pad, rng):
    signal = rng.normal(size=(120, 2))
    signal[100, 1] = np.nan
    trial = np.repeat(["a", "b", "a"], [30, 2, 88])
    time = 0.01 * (np.arange(120) + 5 * (np.arange(120) >= 60))
    run = np.repeat(range(4), [30, 2, 28, 60])
    expected = np.hstack([by_hand(channel, lags, run, pad) for channel in signal.T])
    found = lags.stimulus(signal, trial=trial, time=time, pad=pad)
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_history_and_coupling_hold_the_same_columns_and_exact_zeros(rng):
    counts, lags = rng.poisson(0.05, (300, 3)).astype(np.uint8), Lags(1, 10, 4)
    history = lags.history(counts)
    np.testing.assert_array_equal(lags.coupling(counts)[:, 4:8], history[:, :, 1])
    is_quiet = np.convolve(counts[:, 0], np.ones(10))[9:299] == 0
    assert is_quiet.any() and (history[10:, :, 0][is_quiet] == 0).all()
    np.testing.assert_array_equal(complete({"h": gj.each(history)}), np.arange(300) >= 10)
    history[50, 0, 2] = np.nan
    assert complete({"h": gj.each(history), "x": np.ones(300)}).sum(0).tolist() == [290, 290, 289]


@pytest.mark.parametrize("kind", ["raised_cosine", "bspline"])
def test_any_number_of_functions_up_to_half_the_lags_is_well_conditioned(kind):
    for n in range(1, 16):
        assert np.linalg.cond(Lags(1, 30, n, kind=kind).matrix) < 1e3


def test_a_filter_and_its_band_match_statsmodels(rng):
    signal, lags = rng.normal(size=200), Lags(0, 5, 2, bin_width=0.01)
    X, y = {"stimulus": lags.stimulus(signal)}, rng.poisson(3, (200, 2))
    found = lags.filter(gj.glm(X, y, family="poisson", where=complete(X)), "stimulus")
    other = sm.GLM(y[5:, 1], sm.add_constant(X["stimulus"][5:]), sm.families.Poisson()).fit()
    test = other.t_test(np.pad(lags.matrix, [(0, 0), (1, 0)]))
    np.testing.assert_allclose(found.time, np.arange(6) / 100)
    np.testing.assert_allclose(found.value[:, 1], test.effect, atol=1e-7)
    np.testing.assert_allclose(found.band[:, 1], test.conf_int(), atol=1e-6)
    np.testing.assert_array_equal(found.to_frame().query("member == 1")["se"], found.se[:, 1])


def test_only_the_refractory_lag_of_a_filter_loses_its_band(rng):
    y = rng.poisson(1.0, 200)
    for row in range(1, 200):
        y[row] *= y[row - 1] == 0
    lags = Lags(1, 2)
    with pytest.warns(gj.FitWarning):
        fit = gj.glm({"history": lags.history(y, pad=True)}, y, family="poisson")
    found = lags.filter(fit, "history")
    assert found.runaway.tolist() == np.isnan(found.se).tolist() == [True, False]
    assert found.se[1] == pytest.approx(fit.se["history"][1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bspline([1], 2, (0, 1)), "n: .*at least 3"),
        (lambda: bspline([1], 5, (1, 0)), "bounds"),
        (lambda: cyclic([np.inf], 5), "x: row 0"),
        (lambda: Lags(0.001, 0.04), "first: .*whole"),
        (lambda: Lags(1, 4, 9), "n: "),
        (lambda: Lags(1, 4, 2, kind="spline"), "bspline"),
        (lambda: Lags(0, 4).history(np.ones(9)), "lag 1"),
        (lambda: Lags(0, 4).stimulus(np.ones(9), trial=[1, 2]), "trial"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
