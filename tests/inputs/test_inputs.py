import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import glmjax as gj

N = 200
TIMES = (np.arange(N) + 0.5) * 0.1


@pytest.fixture
def X(rng):
    return rng.integers(-2, 3, (N, 3)).astype(float)


@pytest.fixture
def Y(rng, X):
    return rng.poisson(np.exp(0.5 + 0.3 * X)).astype(float)


@pytest.fixture
def nap():
    return pytest.importorskip("pynapple")


def poisson(X, y, **options):
    return gj.glm(X, y, family="poisson", **options)


def test_containers_and_types_do_not_matter(X, Y):
    wanted = poisson(X, Y).coef
    assert_allclose(wanted[0], sm.Poisson(Y[:, 0], sm.add_constant(X)).fit(disp=0).params)
    for change in [
        np.ndarray.tolist,
        np.asfortranarray,
        np.int8,
        np.float32,
        np.ma.array,
        scipy.sparse.csr_array,
        lambda a: a.astype(">f8"),
        lambda a: a.astype(object),
        lambda a: pd.DataFrame(a).astype({0: "Int64", 1: "float32"}),
        lambda a: dict(zip("abc", a.T, strict=True)),
    ]:
        assert_allclose(poisson(change(X), change(Y)).coef, wanted, rtol=1e-12)


@pytest.mark.parametrize("library", ["pandas", "polars", "xarray", "pynapple"])
def test_labels_are_kept(X, Y, library):
    module = pytest.importorskip(library)
    table = {
        "pandas": lambda a, names: module.DataFrame(a, columns=names),
        "polars": lambda a, names: module.DataFrame(a, schema=names, orient="row"),
        "xarray": lambda a, names: module.DataArray(a, {"k": names}, ["row", "k"]),
        "pynapple": lambda a, names: module.TsdFrame(TIMES, a, columns=names),
    }[library]
    fit = poisson(table(X, ["a", "b", "c"]), table(Y, ["u", "v", "w"]))
    assert fit.names == ("intercept", "a", "b", "c") and fit.labels == ("u", "v", "w")
    assert_allclose(fit.coef, poisson(X, Y).coef)
    assert_allclose(fit.predict(table(X[:, ::-1], ["c", "b", "a"])), fit.predict())


def test_a_block_that_is_a_frame_is_read_by_name(X, Y):
    frame = pd.DataFrame(X, columns=list("abc"))
    fit = poisson({"block": frame}, Y)
    assert_allclose(fit.predict({"block": frame[list("cab")]}), fit.predict())


def test_an_xarray_labels_every_axis_of_the_batch(X, Y):
    coords = {"unit": list("uvw"), "day": [1, 2]}
    y = pytest.importorskip("xarray").DataArray(np.dstack([Y, 2 * Y]), coords, ["row", *coords])
    fit = poisson(X, y)
    assert fit[1, 1].labels == (("v", 2),)
    assert_allclose(fit[1, 1].predict(), 2 * fit[1, 0].predict())


def test_each_way_to_mark_a_missing_response(X, Y):
    missing = np.arange(N * 3).reshape(N, 3) % 7 == 0
    wanted = poisson(X, Y, where=~missing).coef
    for y in [
        np.where(missing, np.nan, Y),
        np.where(missing, None, Y).tolist(),
        np.ma.array(Y.astype(int), mask=missing),
        pd.DataFrame(Y).astype("Int64").mask(missing),
    ]:
        assert_allclose(poisson(X, y).coef, wanted)


def test_leading_nan_rows_are_left_out_by_where(X, Y):
    wanted = poisson(X[4:], Y[4:]).coef
    X[:4] = np.nan
    fit = poisson(X, Y, where=~np.isnan(X).any(1))
    assert_allclose(fit.coef, wanted)
    assert_array_equal(np.isnan(fit.predict()[:, 0]), np.arange(N) < 4)
    with pytest.raises(ValueError, match="X: row 0 .*where="):
        poisson(X, Y)


def test_arrays_are_neither_changed_nor_kept(rng, X, Y):
    arrays = [X, Y, rng.uniform(1, 2, N), rng.random(N) < 0.9]
    copies = [array.copy() for array in arrays]
    fit, other = (poisson(a, b, weights=c, where=d) for a, b, c, d in (arrays, copies))
    for array, copy in zip(arrays, copies, strict=True):
        assert_array_equal(array, copy)
        array[:] = 0
    assert_array_equal(fit.residuals(), other.residuals())


def test_blocks_of_each_members_own(rng, X, Y):
    own = rng.normal(size=(N, 2, 3))
    blocks = {"history": gj.each(own), "stimulus": X[:, 0]}
    fit = poisson(blocks, Y, fixed={"stimulus": gj.each([0.1, 0.2, 0.3])})
    alone = sm.Poisson(Y[:, 2], sm.add_constant(own[:, :, 2]), offset=0.3 * X[:, 0]).fit(disp=0)
    assert_allclose(fit.params["history"][2], alone.params[1:], rtol=1e-6)
    new = {"stimulus": X[:5, 0], "history": gj.each(own[:5])}
    assert_allclose(fit.predict(new), fit.predict()[:5])
    with pytest.raises(ValueError, match=r"x\['history'\]: expected 2 columns"):
        fit.predict({"history": X[:5, 0], "stimulus": X[:5, :2]})


def test_classes_may_be_text_or_categories(X, Y):
    hit = Y[:, 0] > 1
    wanted = gj.glm(X, hit, family="binomial").coef
    words = np.where(hit, "hit", "miss")
    assert_allclose(
        gj.glm(X, pd.Categorical(words, ["miss", "hit"]), family="binomial").coef, wanted
    )
    assert_allclose(gj.glm(X, words, family="binomial").coef, -wanted)
    with pytest.raises(ValueError, match="y: .*text has no order"):
        gj.glm(X, words, family="ordinal")


def spikes_of(nap, Y, support):
    trains = {10 * j + 3: nap.Ts(np.repeat(TIMES, y.astype(int)) + 0.02) for j, y in enumerate(Y.T)}
    return nap.TsGroup(trains, time_support=support)


def test_spike_times_are_counted_in_the_bins_of_x(nap, X, Y):
    Y[:3] = 0
    x, wanted = nap.TsdFrame(TIMES, X), poisson(X, Y).coef
    for support in (nap.IntervalSet(0, 20), None):
        fit = poisson(x, spikes_of(nap, Y, support))
        assert fit.labels == (3, 13, 23)
        assert_allclose(fit.coef, wanted)
    epochs, spikes = nap.IntervalSet([0, 12], [8, 20]), spikes_of(nap, Y, nap.IntervalSet(0, 20))
    wanted = poisson(X, Y, where=(TIMES < 8) | (TIMES > 12)).coef
    assert_allclose(poisson(x.restrict(epochs), spikes).coef, wanted)
    assert_allclose(poisson(x, spikes.restrict(epochs), where=epochs).coef, wanted)
    assert_allclose(poisson(x, spikes.restrict(epochs)).coef, wanted)
    with pytest.raises(ValueError, match="x must be a Tsd"):
        poisson(X, spikes)


def test_an_nwb_file_goes_in_through_pynapple(nap, shared):
    units = nap.load_file(str(shared / "data/nwb_units/A8604-211122.nwb"))["units"]
    counts = units.count(5.0)
    x = nap.Tsd(counts.t, counts.t / 1000, time_support=counts.time_support)
    fit = poisson(x, units)
    assert fit.labels == (6, 191, 206)
    assert_allclose(fit.coef, poisson(x, counts).coef)


def test_time_axes_must_match(nap, X, Y):
    x, late = nap.TsdFrame(TIMES, X), TIMES + 0.05
    with pytest.raises(ValueError, match="y: its time axis does not match X's"):
        poisson(x, nap.TsdFrame(late, Y))
    with pytest.raises(ValueError, match="where: its time axis"):
        poisson(x, Y, where=nap.Tsd(late, X[:, 0] > -2))
    with pytest.raises(ValueError, match=r"X\['b'\]: its time axis"):
        poisson({"a": x, "b": nap.Tsd(TIMES[1:], X[1:, 0])}, Y)


def test_indexes_must_match(X, Y):
    X, Y = pd.DataFrame(X), pd.DataFrame(Y)
    with pytest.raises(ValueError, match="y: its index does not match X's"):
        poisson(X, Y[::-1])
    with pytest.raises(ValueError, match="weights: its index"):
        gj.glm("~ a", Y, data=X.set_axis(list("abc"), axis=1), weights=Y[0][::-1])
    assert_allclose(poisson(X, Y, weights=Y[[2, 1, 0]]).coef, poisson(X, Y, weights=Y).coef)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, Y: {"y": Y.T}, "y: .*transpose y"),
        (lambda X, Y: {"X": X.T, "y": Y[:, 0]}, "X: .*transpose X"),
        (lambda X, Y: {"X": X[1:]}, "X: it has 199 rows, but y has 200"),
        (lambda X, Y: {"X": X + [0, np.inf, 0]}, "X: row 0 of 'x1'"),
        (lambda X, Y: {"X": X * 1j}, "X: expected real numbers"),
        (lambda X, Y: {"X": [[1, 2], [3]]}, "X: expected a regular array"),
        (lambda X, Y: {"X": np.ones((N, 2, 3))}, "gj.each"),
        (lambda X, Y: {"X": gj.each(np.ones((N, 2, 4)))}, r"last axes \(3,\)"),
        (lambda X, Y: {"X": pd.DataFrame({"g": pd.Categorical(X[:, 0])})}, r"C\(g\)"),
        (lambda X, Y: {"X": {"intercept": X}}, "intercept=False"),
        (lambda X, Y: {"y": -Y}, "y: values must be"),
        (lambda X, Y: {"y": Y[:0]}, "y: expected observations"),
        (lambda X, Y: {"y": None}, "y: pass X and y"),
        (lambda X, Y: {"weights": -1}, "weights: values must be"),
        (lambda X, Y: {"weights": "w"}, "weights: expected real numbers"),
        (lambda X, Y: {"offset": np.ones(3)}, "offset: expected a scalar"),
        (lambda X, Y: {"where": np.arange(N)}, "where: expected True or False"),
        (lambda X, Y: {"trials": 9}, "trials: only the binomial"),
        (lambda X, Y: {"weight": 1}, "did you mean 'weights'"),
        (lambda X, Y: {"family": "poison"}, "did you mean 'poisson'"),
        (lambda X, Y: {"link": np.log}, "link: "),
        (lambda X, Y: {"start": [0, 0, 0, 0]}, "start: expected a dict"),
        (lambda X, Y: {"start": {"x0": [1, 2, 3]}}, "gj.each"),
        (lambda X, Y: {"bounds": {"x0": (1, 0)}}, "low is above high"),
        (lambda X, Y: {"bounds": {"x0": 0}}, r"\(low, high\)"),
        (lambda X, Y: {"fixed": {"x7": 0}}, "fixed: unknown name"),
        (lambda X, Y: {"max_steps": 2.5}, "max_steps"),
    ],
)
def test_bad_input_is_named(X, Y, change, message):
    with pytest.raises(ValueError, match=message):
        gj.glm(**{"X": X, "y": Y, "family": "poisson"} | change(X, Y))


def test_a_job_beyond_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match=r"y: this needs about 8,000,000.0 GB .* fewer members"):
        gj.glm(np.ones(N), np.broadcast_to(1.0, (10**6, 10**9)))
    with pytest.raises(ValueError, match="results of 2,000,000 fits of 901 parameters"):
        gj.glm(np.ones((2, 900)), np.ones((2, 2_000_000), np.int8))
