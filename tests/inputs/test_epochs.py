"""pynapple's epochs bound every bin, window and lag, and unequal bins have their exposure."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import glmjax as gj

nap = pytest.importorskip("pynapple")
pytestmark = pytest.mark.filterwarnings("ignore:Some starts and ends are equal")

STARTS = 3 + 1.5 * np.arange(60)
TWO_RATES = np.r_[np.arange(0, 70, 1 / 25), np.arange(70, 100, 1 / 50)]


@pytest.fixture
def units(rng):
    """Two units at 40 Hz. The first is on a coarse clock, so that many spikes lie on edges."""
    trains = np.sort(rng.uniform(0, 100, (2, 4000)))
    trains[0] = np.round(trains[0] * 60) / 60
    return nap.TsGroup({2: nap.Ts(trains[0]), 5: nap.Ts(trains[1])}, nap.IntervalSet(0, 100))


def poisson(x, y, **options):
    return gj.glm(x, y, family="poisson", **options)


def observed(fit):
    return fit.problem.observations.y.T


def by_statsmodels(x, counts, exposure):
    X = sm.add_constant(np.asarray(x))
    fits = [sm.GLM(y, X, sm.families.Poisson(), exposure=exposure) for y in np.asarray(counts).T]
    return [fit.fit(tol=1e-12).params for fit in fits]


def trials_of(lengths):
    return nap.IntervalSet(STARTS, STARTS + lengths)


@pytest.mark.parametrize("width", [0.1, 0.5, 1 / 30, 1 / 60])
@pytest.mark.parametrize("length", [0.3, 0.5, 0.55, 0.7, 1.5, np.linspace(0.02, 1.4, 60)])
def test_spikes_are_counted_as_pynapple_counts_them(units, width, length, rng):
    counts = units.count(width, trials_of(length))
    x = nap.Tsd(counts.t, rng.normal(size=len(counts)), time_support=counts.time_support)
    assert_array_equal(gj.spikes.at_frames(units, x), counts.values)


@pytest.mark.parametrize("width", [0.2, 1 / 60])
def test_even_bins_are_pynapples(units, width):
    counts = units.count(width).values
    assert_array_equal(gj.spikes.binned(units, width, 0, 100).counts, counts)
    psth = gj.spikes.psth(units, trials_of(1.0), (0, 1), width)
    assert_array_equal(psth.rows()[2], units.count(width, trials_of(1.0)).values)


def test_a_bin_that_an_epoch_cuts_has_a_smaller_exposure(units):
    trials = trials_of(0.52)
    counts = units.count(0.2, trials)
    x = nap.Tsd(counts.t, np.tile([0.0, 0, 1], 60), time_support=trials)
    widths = np.tile([0.2, 0.2, 0.12], 60)
    per_second = by_statsmodels(x, counts, widths)
    bare = nap.Tsd(x.t, x.values)
    for a, y, options in [
        (x, units, {}),
        (x, counts, {}),
        (x.values, counts, {}),
        (bare, units, {"where": trials}),
        (bare, units.restrict(trials), {}),
    ]:
        assert_allclose(poisson(a, y, **options).coef - [np.log(0.2), 0], per_second, atol=1e-7)
    for y in (units, counts):
        for stated in [{"exposure": 0.2}, {"exposure": widths}, {"offset": np.log(widths)}]:
            assert_allclose(poisson(x, y, **stated).coef, per_second, atol=1e-7)
    some = np.arange(180) % 7 > 0
    wanted = by_statsmodels(x[some], counts[some], widths[some])
    assert_allclose(poisson(x[some], counts[some], exposure=0.2).coef, wanted, atol=1e-7)


def test_one_row_for_each_trial_counts_the_whole_trial(units):
    lengths = np.linspace(0.4, 1.4, 60)
    trials = trials_of(lengths)
    counts = units.count(ep=trials)
    assert_array_equal(gj.spikes.counts(units, trials), counts.values)
    wanted = by_statsmodels(lengths, counts, lengths / np.median(lengths))
    for times in (counts.t, STARTS):
        assert_allclose(poisson(nap.Tsd(times, lengths, time_support=trials), units).coef, wanted)
    assert_allclose(poisson(lengths, counts).coef, wanted)
    with pytest.raises(ValueError, match="y: .*bins differ in width"):
        gj.glm(lengths, counts)


def test_what_is_no_count_of_those_bins_gets_no_exposure(rng):
    trials, x = trials_of(np.linspace(0.4, 1.4, 60)), rng.normal(size=60)
    middles, onsets = trials.values.mean(1), STARTS + rng.uniform(0, 1, 60)
    for times, y, family in [
        (middles, rng.integers(0, 2, 60), "binomial"),
        (middles, rng.uniform(1, 2, 60), "gaussian"),
        (STARTS, rng.poisson(3, 60), "poisson"),
    ]:
        fit = gj.glm(x, nap.Tsd(times, y, time_support=trials), family=family)
        assert fit.problem.observations.exposure is None
    assert poisson(x, nap.Tsd(onsets, rng.poisson(3, 60))).problem.observations.exposure is None


def test_two_frame_rates(units):
    x = nap.Tsd(TWO_RATES, 1.0 * (TWO_RATES >= 70))
    early = np.array([np.sum(unit.t < 69.98) for unit in units.values()])
    total = np.array([np.sum(unit.t < 99.99) for unit in units.values()])
    rates = np.log([early / 69.98, (total - early) / 30.01])
    for exposure in (1 / 25, 1 / 50):
        coef = poisson(x, units, exposure=exposure).coef
        assert_allclose(coef.T, [rates[0], rates[1] - rates[0]], atol=1e-7)
    counts, exposure = gj.spikes.frames(units, x)
    assert_allclose(poisson(x, nap.TsdFrame(x.t, counts), exposure=exposure).coef, coef)
    for call in [
        lambda: poisson(x, nap.TsdFrame(x.t, counts)),
        lambda: gj.spikes.at_frames(units, x.t),
        lambda: gj.basis.Lags(0, 3).stimulus(x),
    ]:
        with pytest.raises(ValueError, match="rate.*bins"):
            call()


@pytest.mark.parametrize(
    "clock",
    [
        lambda t, rng: t + rng.uniform(-0.008, 0.008, len(t)),
        lambda t, rng: np.round(t, 3),
        lambda t, rng: np.ceil(t * 64) / 64,
        lambda t, rng: t[rng.random(len(t)) > np.where(abs(t - 50) < 10, 0.5, 0.02)],
    ],
    ids=["jitter", "rounded", "ticks", "dropped"],
)
def test_ordinary_tracking_is_taken_and_gives_the_rate(units, clock, rng):
    t = clock(np.arange(1, 99, 1 / 30), rng)
    x = nap.Tsd(t, np.append(np.diff(t), 1 / 30) * 30 - 1)  # follows the width of its bin
    fit = poisson(x, units[[5]], exposure=1 / 30)
    assert (np.abs(fit.coef - [np.log(40), 0]) < 3 * fit.stderr).all()
    counts = gj.spikes.at_frames(units[5], x)
    assert_array_equal(counts, observed(fit)[:, 0])
    assert poisson(x, nap.Tsd(t, counts)).converged
    assert gj.basis.complete(gj.basis.Lags(0, 1).stimulus(x)).mean() > 0.8


def test_where_nothing_was_recorded_there_is_no_count(units):
    part = units.restrict(nap.IntervalSet([0, 60], [40, 100]))
    x = nap.Tsd(np.arange(0.25, 100, 0.5), np.cos(np.arange(200)))
    is_out = (x.t > 40) & (x.t < 60)
    assert_allclose(poisson(x, part).coef, poisson(x, units, where=~is_out).coef)
    for counts in (gj.spikes.at_frames(part, x.t), gj.spikes.binned(part, 0.5, 0, 100).counts):
        assert_array_equal(np.isnan(counts).T, [is_out] * 2)
    mixed = gj.spikes.counts([part[2], units[5]], [10, 39.5, 50, 99.5], (0, 1))
    assert_array_equal(np.isnan(mixed).T, [[0, 1, 1, 1], [0, 0, 0, 1]])
    with pytest.raises(ValueError, match="y: its time support does not cover"):
        poisson(nap.Tsd(1000 * x.t, x.values), part)


def test_a_psth_divides_by_the_trials_that_were_recorded(units):
    trials = trials_of(np.tile([0.5, 1.0], 30))
    psth = gj.spikes.psth(units.restrict(trials), trials, (-0.5, 1), 0.5)
    assert_array_equal(psth.exposure[:, 0], [0, 30, 15])
    late = gj.spikes.counts(units, STARTS[1::2], (0.5, 1)).mean(0) / 0.5
    assert np.isnan(psth.rate[0]).all()
    assert_allclose(psth.rate[2], late)
    fit = poisson(psth.time, psth.total, exposure=psth.exposure)
    assert_allclose(fit.predict(psth.time[2:, None])[0], late)


def test_spikes_with_no_support_of_their_own_are_silent_beyond_their_ends():
    assert_array_equal(gj.spikes.counts(nap.Ts(np.array([5.0, 6])), [0, 5], (0, 2)), [0, 2])


@pytest.mark.parametrize("length", [1.0, 1.48, 1.5])
def test_no_lag_leaves_an_epoch_however_near_the_next(units, length):
    counts, lags = units.count(0.1, trials_of(length)), gj.basis.Lags(1, 4, 3)
    trial = np.repeat(np.arange(60), len(counts) // 60)
    movie = nap.TsdTensor(counts.t, counts.values[..., None], time_support=counts.time_support)
    for make, signal in [
        (lags.history, counts),
        (lags.history, counts[:, 0]),
        (lags.coupling, counts),
        (lags.stimulus, movie),
    ]:
        wanted, block = make(signal.values, trial=trial), make(signal)
        assert_array_equal(block.values, wanted)
        assert_array_equal(block.time_support.values, counts.time_support.values)
        assert_array_equal(make(signal.values, time=counts), wanted)
        assert_array_equal(make(signal.values, time=counts.t, trial=counts.time_support), wanted)


def test_columns_of_a_signal_keep_its_times(units, rng):
    counts = units.count(0.1, trials_of(1.0))
    angle = nap.Tsd(counts.t, rng.uniform(0, 6, 600), time_support=counts.time_support)
    lags = gj.basis.Lags(1, 2)

    def blocks(angle, counts, **trial):
        return {
            "turn": gj.basis.cyclic(angle, 3),
            "past": gj.each(lags.history(counts, **trial)),
        }

    X, plain = blocks(angle, counts), blocks(angle.d, counts.d, trial=np.arange(600) // 10)
    wanted = poisson(plain, counts.d, where=gj.basis.complete(plain))
    fit = poisson(X, units, where=gj.basis.complete(X))
    assert_allclose(fit.coef, wanted.coef)
    assert_allclose(fit.predict(X), wanted.predict())
    splines = gj.basis.bspline(angle, 3, (0, 6))
    assert poisson(splines, units).names == ("intercept", "x0", "x1", "x2")
    with pytest.raises(ValueError, match="time axis"):
        poisson(splines, nap.TsdFrame(counts.t + 0.1, counts.d))


def test_real_recordings(shared):
    data = np.load(shared / "data/place_cells/animal1.npz")
    cells = gj.spikes.by_unit(data["spike_time_s"], data["spike_cell"])
    group = nap.TsGroup({cell: nap.Ts(np.sort(cells[cell])) for cell in range(3)})
    fit = poisson(nap.Tsd(data["time_s"], data["x"]), group)
    assert fit.problem.observations.exposure is None
    assert_array_equal(observed(fit).sum(0), data["counts"][:, :3].sum(0))
