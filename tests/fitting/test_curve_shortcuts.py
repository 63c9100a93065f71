"""What makes batches of small curves quick changes none of their answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import glmjax as gj
from glmjax.fitting import curves
from glmjax.fitting.search import choosing, isolation
from glmjax.inference import resampling

DOSES = np.geomspace(0.01, 100, 24)
quietly = pytest.mark.filterwarnings("ignore::glmjax.FitWarning")


def responses(rng, noise, hill):
    mean = 0.1 + 0.9 / (1 + (DOSES[:, None] / 1.3) ** np.asarray(hill))
    return mean + rng.normal(size=mean.shape) * noise


@quietly
@pytest.mark.parametrize("kind", ["parametric", "cases"])
def test_replicates_are_those_of_a_full_search_run_to_the_end(kind, rng, monkeypatch):
    Y = responses(rng, [0.01, 0.04, 0.15, 0.05], hill=[1.2, 1.2, 0.7, 9])
    fit = gj.fit(gj.models.hill, DOSES, Y)
    quick = fit.bootstrap(200, kind)
    monkeypatch.setattr(resampling, "_TOLERANCE", 0.0)
    monkeypatch.setattr(resampling, "can_be_isolated", lambda _: False)
    full = fit.bootstrap(200, kind)
    assert (full.status == "diverged").any()
    assert_array_equal(quick.status, full.status)
    is_regular = full.status == "converged"
    assert_allclose(quick.coef[is_regular], full.coef[is_regular], rtol=1e-3)
    assert_allclose(quick.stderr[:2], full.stderr[:2], rtol=1e-4)


@quietly
def test_only_replicates_of_a_lone_sharp_optimum_skip_the_search(rng, monkeypatch):
    x, searched, search = np.linspace(0, 10, 40), [], curves.search

    def counted(solver, members, *rest):
        searched.append(len(members))
        return search(solver, members, *rest)

    def n_searched(second_peak, noise):
        mean = np.exp(-2 * (x - 3) ** 2) + second_peak * np.exp(-2 * (x - 7.5) ** 2)
        fit = gj.fit(gj.models.gaussian_bump, x, mean + rng.normal(0, noise, 40))
        searched.clear()
        fit.bootstrap(50)
        return sum(searched)

    monkeypatch.setattr(curves, "search", counted)
    assert n_searched(0.0, 0.01) == 0
    assert n_searched(0.0, 0.3) == 50
    assert n_searched(0.98, 0.01) == 50


def test_a_formula_that_shifts_timestamps_keeps_its_digits(rng):
    def decay(time, height, delay, width):
        return height * jnp.exp(-((((time - 1.7e12) - delay) / width) ** 2))

    elapsed = np.arange(40.0)
    y = 2 * np.exp(-(((elapsed - 17.123456) / 6) ** 2)) + rng.normal(0, 1e-6, 40)
    start = {"height": 1.5, "delay": 15, "width": 5}
    expected = optimize.least_squares(
        lambda p: p[0] * np.exp(-(((elapsed - p[1]) / p[2]) ** 2)) - y, [2, 17, 6], xtol=1e-14
    )
    fit = gj.fit(decay, 1.7e12 + elapsed, y, start=start)
    assert fit.status == "converged"
    assert_allclose(fit.coef, expected.x, rtol=1e-9)


def test_the_chosen_candidates_are_the_lowest_local_minima(rng):
    """Each candidate is one constant curve, and they are neighbours along a line."""
    basis, y = rng.normal(size=(50, 8)), rng.normal(size=(4, 8))
    neighbours = np.clip(np.arange(50)[:, None] + [-1, 1], 0, 49)
    grid, margin = choosing.Grid(basis[None], neighbours, None), np.tile([1.0, 1e3], (4, 1))
    with jax.enable_x64(True):
        arrays = (margin, np.ones((1, 8)), y, [None, None])
        picks = choosing.choose(choosing.Choice(True, 5, 2), grid, arrays, 2)[..., 0]
    for member, score in enumerate(((y[:, None] - basis) ** 2).sum(-1)):
        minima = np.flatnonzero(score <= score[neighbours].min(1))
        assert_array_equal(picks[member], minima[score[minima].argsort()][:5])


def test_first_steps_solve_a_weighted_linear_model_outright(rng):
    x, exposure, weights = np.linspace(0, 1, 12), *rng.uniform(0.5, 2, (2, 12))
    y = rng.normal(size=(12, 6))
    y[3] = np.nan

    def fit(y):
        return gj.fit(lambda x, a, b: a + b * x, x, y, exposure=exposure, weights=weights)

    first = fit(y[:, 0])
    steps = isolation.first_steps(first.problem, first.solution, first.predict()[None], y.T[None])
    assert_allclose(first.coef + steps[0], fit(y).coef, rtol=1e-9)
