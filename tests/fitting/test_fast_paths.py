"""Each fast path gives what the general one does, and compiles once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import glmjax as gj
from glmjax.core.objectives import Dense, Unrolled
from glmjax.fitting import dispatch, linear, search, solver, warm_up
from glmjax.problem import arrays
from glmjax.problem.design import read_design
from glmjax.problem.problem import Problem

ANGLES = np.tile(np.arange(16), 12) * np.pi / 8


def tuned_counts(rng, angles, neurons):
    return rng.poisson(
        2 + 9 * np.exp(2 * (np.cos(angles[:, None] - rng.uniform(0, 6, neurons)) - 1))
    )


def use_general_path(monkeypatch):
    def dense(problem, *_):
        return Dense(problem.likelihood, problem.predictor.function)

    monkeypatch.setattr(solver, "choose_objective", dense)
    monkeypatch.setattr(Problem, "can_pool", False)


def spy(monkeypatch, owner, name):
    """What `owner.name` returns from now on."""
    function, results = getattr(owner, name), []

    def watched(*arguments, **keywords):
        results.append(function(*arguments, **keywords))
        return results[-1]

    monkeypatch.setattr(owner, name, watched)
    return results


def assert_same(fast, general):
    assert np.all(fast.status == general.status)
    assert_allclose(fast.coef, general.coef, rtol=1e-8, atol=1e-11)
    assert_allclose(fast.stderr, general.stderr, rtol=1e-5)
    assert_allclose(fast.deviance, general.deviance, rtol=1e-10)


def test_pooled_rows_and_unrolled_sums(rng, monkeypatch):
    Y = tuned_counts(rng, ANGLES, 20)
    pooled, chosen = (
        spy(monkeypatch, Problem, "pooled"),
        spy(monkeypatch, solver, "choose_objective"),
    )
    fast = gj.fit(gj.models.von_mises, ANGLES, Y, family="poisson")
    assert {problem.n_rows for problem in pooled} == {16}
    assert {type(objective) for objective in chosen} == {Unrolled}
    use_general_path(monkeypatch)
    assert_same(fast, gj.fit(gj.models.von_mises, ANGLES, Y, family="poisson"))


@pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
def test_shared_design_with_own_columns_a_warm_up_and_stragglers(rng, monkeypatch):
    X, own = rng.normal(size=(9000, 12)), rng.normal(size=(9000, 2, 40))
    X[:, 0] = np.arange(9000) % 50 == 0
    Y = rng.poisson(np.exp(0.3 * X[:, 1:2] + 0.2 * own[:, 0]))
    Y[::50, 3] = 0
    blocks = {"own": gj.each(own), "shared": X}
    fast = gj.glm(blocks, Y, family="poisson")
    assert fast.status[3] == "diverged"
    use_general_path(monkeypatch)
    general = gj.glm({"own": gj.each(own[:, :, :3]), "shared": X}, Y[:, :3], family="poisson")
    assert_same(fast[:3], general)


def awkward(kind, rng, rows=20_000, members=8):
    """The arguments of a `glm` that is large enough for a warm-up on subsampled passes."""
    X = rng.normal(size=(rows, 13))
    time, options = np.arange(rows), {"family": "poisson"}
    if kind == "rare indicators":
        X[:, 0], X[:, 1] = (time > 9_100) & (time < 9_160), time % 997 == 0
    if kind == "smooth basis":
        X = np.exp(-((time[:, None] / rows * 12 - np.arange(13)) ** 2) * 2)
    eta = X @ rng.normal(0, 0.25, (13, members)) - (4.5 if kind == "sparse" else 0)
    Y = rng.poisson(np.exp(eta))
    if kind == "uncentred":
        X = X + 300 * np.arange(13)
    if kind == "badly scaled":
        X = X * 10.0 ** np.linspace(-24, 24, 13)
    if kind == "collinear":
        X[:, 2] = X[:, 0] - X[:, 1]
    if kind == "separated":
        X[:, 0] = time % 40 == 0
        Y[::40, :3] = 0
    if kind == "missing":
        Y[:, 0], Y[:15_000, 1] = 0, 200
        options["where"] = (rng.random(Y.shape) < 0.7) & (Y < 200)
    if kind in ("logit", "cauchit"):
        X, Y, options = X.astype(np.float32), Y > 0, {"family": "binomial", "link": kind}
    if kind == "offset":
        options |= {"offset": rng.normal(size=Y.shape), "weights": rng.integers(3, size=rows)}
    if kind == "ordinal":
        Y, options = np.minimum(Y, 2), {"family": "ordinal"}
    if kind == "bounded":
        options |= {"bounds": {"x0": (0, None), "x1": (None, -0.1)}, "fixed": {"x2": 0.5}}
    if kind == "elastic net":
        options["penalty"] = gj.ElasticNet(0.1, 0.7)
    return X, Y, options


REGULAR = ["sparse", "rare indicators", "smooth basis", "logit", "bounded", "elastic net"]
IRREGULAR = ["uncentred", "badly scaled", "collinear", "separated", "missing", "cauchit"]
IRREGULAR += ["offset", "ordinal"]


@pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
@pytest.mark.parametrize("kind", REGULAR + IRREGULAR)
def test_a_warm_up_changes_nothing_but_the_number_of_exact_passes(kind, rng, monkeypatch):
    X, Y, options = awkward(kind, rng)
    exact_steps, finish = [], linear._exact_passes

    def counted(solver, start, steps, peak):
        run = finish(solver, start, steps, peak)
        assert (steps > 0).all()
        exact_steps.extend(run.steps - steps)
        return run

    with monkeypatch.context() as patch:
        patch.setattr(linear, "_exact_passes", counted)
        warmed = gj.glm(X, Y, **options)
    assert kind in IRREGULAR or max(exact_steps) <= 1
    monkeypatch.setattr(warm_up, "is_worth_warming", lambda _: False)
    plain = gj.glm(X, Y, **options)
    assert list(warmed.status) == list(plain.status)
    is_finite = plain.status != "diverged"
    assert_same(warmed[is_finite], plain[is_finite])
    assert_allclose(warmed.deviance, plain.deviance, rtol=1e-10, atol=1e-8)


@pytest.mark.parametrize("odd", [0, 256, -1])
def test_large_inputs_are_copied_whole_by_several_threads(odd, rng):
    counts = rng.poisson(3, (30_001, 40))
    counts[-1, 7] = odd
    copy = arrays.copy_rows_last(counts.T)
    assert copy.dtype == (counts.dtype if odd else np.uint8) and (copy == counts.T).all()
    for last, kind in [(3, np.uint8), (0.5, float), (np.nan, float), (odd - 0.25, float)]:
        floats = np.append(counts[:-1], np.full((1, 40), last), axis=0).astype(float).T
        copy = arrays.copy_rows_last(floats)
        assert copy.dtype == kind and np.array_equal(copy, floats, equal_nan=True)
    X = rng.normal(size=counts.shape)
    design = read_design({"a": X[:, :30], "b": counts, "c": X[:, 30]}, True, ())
    assert (design.shared[:, 1:] == np.column_stack([X[:, :30], counts, X[:, 30]])).all()
    X[-1, 3] = np.inf
    with pytest.raises(ValueError, match="row 30000 of 'x3'"):
        gj.glm(X, counts)


def test_one_long_fit(rng):
    X = rng.normal(size=(90_000, 15))
    y = rng.poisson(np.exp(0.3 * X[:, 0]))
    fit, design = gj.glm(X, y, family="poisson"), sm.add_constant(X)
    mean = np.exp(design @ fit.coef)
    assert_allclose(design.T @ (y - mean), 0, atol=1e-7)
    assert_allclose(fit.cov, np.linalg.inv((design.T * mean) @ design), rtol=1e-5, atol=1e-12)


def test_a_function_that_is_linear_is_fitted_as_a_design(rng, monkeypatch):
    solved = spy(monkeypatch, dispatch, "fit_linear")
    x = rng.uniform(-1, 1, 200)
    y = rng.poisson(np.exp(1 + x))
    fit = gj.fit(
        lambda x, a, b, c, d: a + b * x + c * x**2 + d * jnp.sin(3 * x),
        x,
        y,
        family="poisson",
        link="log",
    )
    assert solved
    assert_same(fit, gj.glm(np.column_stack([x, x**2, np.sin(3 * x)]), y, family="poisson"))


@pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
def test_place_fields_as_a_quadratic(rng):
    position = rng.uniform(0, 80, (500, 2))
    dx, dy = (position - [30, 50]).T
    field, saddle = 2 - (dx**2 + dx * dy + 2 * dy**2) / 600, 1 - dx**2 / 400 + dy**2 / 3000
    Y = rng.poisson(np.exp(np.column_stack([field, saddle])))
    fast = gj.fit(gj.models.place_field, position, Y, family="poisson")
    assert list(fast.status) == ["converged", "diverged"]
    start = dict(zip(fast.names, [1, 35, 45, 300, 300, 0], strict=True))
    plain = gj.Model(gj.models.place_field.function, link="log")
    general = gj.fit(plain, position, Y, family="poisson", start=start, search=False)
    assert_same(fast[:1], general[:1])
    # The general path crawls towards the limit that the fast one reports.
    assert 0 <= general.deviance[1] - fast.deviance[1] < 0.1


def test_similar_problems_compile_nothing(rng, caplog):
    def fit(trials, neurons):
        angles = rng.permutation(ANGLES)[:trials]
        Y = tuned_counts(rng, angles, neurons)
        for result in (
            gj.fit(gj.models.von_mises, angles, Y, family="poisson"),
            gj.glm(rng.normal(size=(trials, 3)), Y, family="poisson"),
        ):
            assert np.isfinite(result.deviance).all()

    fit(192, 40)
    with jax.log_compiles():
        fit(192, 40)
        fit(187, 37)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
    assert "Compiling" in caplog.text
    assert not jax.config.jax_enable_x64


def test_a_long_recording_is_searched_on_merged_rows(rng, monkeypatch):
    angles = rng.uniform(0, 2 * np.pi, 9000)
    Y, merged = tuned_counts(rng, angles, 3), spy(monkeypatch, Problem, "merged")
    fast = gj.fit(gj.models.von_mises, angles, Y, family="poisson")
    assert {problem.n_rows for problem in merged} == {2048}
    monkeypatch.setattr(search, "_COARSE_ROWS", 9000)
    assert_same(fast, gj.fit(gj.models.von_mises, angles, Y, family="poisson"))
