import numpy as np
import pytest

import glmjax as gj


@pytest.fixture
def trains(rng):
    return [rng.uniform(0, 20, size) for size in (300, 0, 40)]


def test_counts_match_a_direct_count(trains, rng):
    events, lengths = rng.uniform(0, 20, 15), rng.uniform(0, 3, 15)
    expected = [
        [np.sum((t >= e - 0.5) & (t < e + length)) for t in trains]
        for e, length in zip(events, lengths, strict=True)
    ]
    window = (-0.5, lengths)
    np.testing.assert_array_equal(gj.spikes.counts(trains, events, window), expected)
    as_dict = dict(zip("zya", map(list, trains), strict=True))
    np.testing.assert_array_equal(gj.spikes.counts(as_dict, events, window), expected)
    one = gj.spikes.counts(trains[0][:, None], events, window)
    np.testing.assert_array_equal(one, np.array(expected)[:, 0])


def test_bins_match_a_histogram_and_drop_a_part_bin(trains):
    time, counts = gj.spikes.binned(trains, 0.5, 2, 10.3)
    edges = np.arange(2, 10.1, 0.5)
    np.testing.assert_allclose(time, edges[1:] - 0.25)
    np.testing.assert_array_equal(counts.T, [np.histogram(t, edges)[0] for t in trains])


@pytest.mark.parametrize("dtype", [float, np.float32])
def test_a_spike_on_an_edge_falls_in_the_bin_that_starts_there(dtype):
    spikes = (np.arange(5000) / 1000).astype(dtype)
    assert (gj.spikes.binned(spikes, 0.001, 0, 5).counts == 1).all()
    assert (gj.spikes.psth(spikes, [1.1, 2.3, 4.007], (-0.3, 0.3), 0.01).counts == 10).all()


def test_psth(trains):
    events = [3.0, 9.0, 15.0]
    psth = gj.spikes.psth(trains, events, (-1, 2), 0.25)
    offsets = (trains[0][:, None] - events).ravel()
    total = np.histogram(offsets, np.linspace(-1, 2, 13))[0]
    np.testing.assert_allclose(psth.rate[:, 0], total / 0.75)
    trial, time, counts = psth.rows()
    np.testing.assert_array_equal(counts[trial == 1], psth.counts[1])
    np.testing.assert_array_equal(time[trial == 1], psth.time)


def test_frames_take_their_nearest_spikes_but_none_from_a_gap():
    spikes = [-0.6, -0.4, 0.5, 1.6, 2.4, 2.6, 5.0, 9.6, 11.49, 11.5]
    counts = gj.spikes.at_frames(spikes, [0, 1, 2, 10, 11])
    np.testing.assert_array_equal(counts, [1, 1, 2, 1, 1])


def test_pynapple_objects_give_their_times(trains):
    nap = pytest.importorskip("pynapple")
    first, last = (nap.Ts(np.sort(trains[i])) for i in (0, 2))
    expected = gj.spikes.counts([trains[0], trains[2]], [3, 9], (0, 2))
    events = nap.Tsd(np.array([3.0, 9.0]), np.zeros(2))
    for spikes in (nap.TsGroup({4: first, 7: last}), [first, last]):
        np.testing.assert_array_equal(gj.spikes.counts(spikes, events, (0, 2)), expected)


def test_by_unit():
    units = gj.spikes.by_unit([0.3, 0.1, 0.2], ["b", "a", "b"])
    assert [(unit, list(t)) for unit, t in units.items()] == [("a", [0.1]), ("b", [0.3, 0.2])]


def test_real_place_cells_are_counted_as_their_source_did(shared):
    data = np.load(shared / "data/place_cells/animal1.npz")
    units = gj.spikes.by_unit(data["spike_time_s"], data["spike_cell"])
    counts = gj.spikes.at_frames(units, data["time_s"])
    np.testing.assert_array_equal(counts.sum(0), data["counts"].sum(0))
    assert np.mean(counts != data["counts"]) < 1e-3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gj.spikes.counts([[1.0], [np.nan]], [0], (0, 1)), r"spikes\[1\]: .*finite"),
        (lambda: gj.spikes.counts(np.ones((3, 2)), [0], (0, 1)), "spikes: .*list or dict"),
        (lambda: gj.spikes.counts([1.0], [0], (1, 0)), "window"),
        (lambda: gj.spikes.counts([1.0], [0, 1, 2], (0, [1, 2])), "window"),
        (lambda: gj.spikes.counts([1.0], [0], 0.5), "window"),
        (lambda: gj.spikes.binned([1.0], 0, 0, 1), "bin_width"),
        (lambda: gj.spikes.binned([1.0], 10, 0, 1), "bin_width"),
        (lambda: gj.spikes.at_frames([1.0], [0, 2, 1]), "time"),
        (lambda: gj.spikes.by_unit([1.0, 2.0], [1]), "unit"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
