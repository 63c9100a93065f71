"""Every way in which a fit can fall short gets its own name."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import glmjax as gj

pytestmark = pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
DOSES = np.geomspace(0.01, 100, 40)
ANGLES = np.tile(np.arange(16), 12) * np.pi / 8


@pytest.fixture
def X(rng):
    return rng.uniform(-1, 1, (200, 3))


def test_a_member_is_the_same_alone_and_beside_hopeless_ones(rng, X):
    Y = rng.poisson(np.exp(X[:, :1]), (200, 5)).astype(float)
    Y[:, 1], Y[:, 2], Y[:, 3] = 0, np.nan, X[:, 0] == X[:, 0].max()
    with pytest.warns(gj.FitWarning, match="3 of 5 fits") as caught:
        batch = gj.glm(X, Y, family="poisson")
    assert len(caught) == 1
    assert_array_equal(batch.status, ["converged", "diverged", "no_data", "diverged", "converged"])
    assert np.isnan(batch.stderr[1:4, 0]).all()
    alone = gj.glm(X, Y[:, 4], family="poisson")
    assert_allclose(batch.coef[4], alone.coef, rtol=1e-11)
    assert_allclose(batch.cov[4], alone.cov, rtol=1e-9)


def test_a_curve_is_the_same_alone_and_beside_hopeless_ones(rng):
    Y = rng.poisson(2 + 6 * np.exp(2 * (np.cos(ANGLES[:, None] - [1, 2, 3, 4]) - 1))).astype(float)
    Y[:, 0], Y[:, 1], Y[:, 2] = 0, np.nan, 3
    batch = gj.fit(gj.models.von_mises, ANGLES, Y, family="poisson")
    assert_array_equal(batch.status, ["diverged", "no_data", "unidentified", "converged"])
    alone = gj.fit(gj.models.von_mises, ANGLES, Y[:, 3], family="poisson")
    assert_allclose(batch.coef[3], alone.coef, rtol=1e-11)


def test_a_level_without_events_runs_away_alone(rng, X):
    X[:, 2] = np.arange(200) < 30
    y = rng.poisson(2, 200) * (1 - X[:, 2])
    fit = gj.glm(X, y, family="poisson")
    rest = gj.glm(X, y, family="poisson", where=X[:, 2] == 0)
    assert (fit.status, rest.status) == ("diverged", "unidentified")
    assert [name for name, runs in fit.runaway.items() if runs] == ["x2"]
    assert_allclose(fit.coef[:3], rest.coef[:3], rtol=1e-8)
    assert_allclose(fit.stderr, rest.stderr, rtol=1e-6)
    assert_allclose(fit.deviance, rest.deviance)


def test_the_later_of_collinear_columns_is_dropped(rng, X):
    X[:, 1] = 3 - 2 * X[:, 0]
    y = rng.normal(size=200)
    fit = gj.glm(X, y)
    assert fit.status == "unidentified" and np.isnan(fit.coef[2]) and fit.df_resid == 197
    kept = np.column_stack([np.ones(200), X[:, [0, 2]]])
    assert_allclose(fit.coef[[0, 1, 3]], np.linalg.lstsq(kept, y)[0])


def test_a_bound_is_reached_exactly(rng, X):
    y = X @ [1, -1, 0.5] + rng.normal(size=200)
    fit = gj.glm(X, y, bounds={"x1": (0, None), "x0": (None, 5)})
    design = np.column_stack([np.ones(200), X])
    theirs = optimize.lsq_linear(design, y, ([-9, -9, 0, -9], 9), method="bvls").x
    assert fit.status == "boundary" and fit.converged and fit.at_bound["x1"]
    assert fit.params["x1"] == 0 and np.isnan(fit.se["x1"])
    assert_allclose(fit.coef, theirs)


def test_a_mean_on_the_edge_of_the_domain(rng):
    x = np.linspace(0, 1, 200)
    y = rng.poisson(8 * np.maximum(x - 0.2, 0))
    fit = gj.glm(x, y, family="poisson", link="identity")
    assert fit.status == "boundary"
    assert_allclose(fit.coef, [0, y.sum() / x.sum()], atol=1e-8)


def test_hill_curves_without_a_finite_optimum(rng):
    step = np.where(DOSES < 1, 1.0, 0.0) - 0.01 * np.sign(np.log(DOSES)) * (
        abs(np.log(DOSES)) < 0.5
    )
    Y = np.column_stack([step, 5 - DOSES**0.7, 1 / (1 + DOSES)])
    fit = gj.fit(gj.models.hill, DOSES, Y)
    assert_array_equal(fit.status, ["diverged", "diverged", "converged"])
    assert fit.runaway["hill"][0] and fit.runaway["ic50"][1]
    assert_allclose(fit.coef[2], [0, 1, 1, 1], atol=1e-10)


def test_step_limit():
    start = {"bottom": 3, "top": 5, "ic50": 30, "hill": 2}
    fit = gj.fit(gj.models.hill, DOSES, 1 / (1 + DOSES), start=start, search=False, max_steps=2)
    assert fit.status == "max_steps" and fit.steps == 2 and np.isnan(fit.stderr).all()


def test_redundant_parameters_and_a_function_that_is_never_finite():
    def decay(x, scale, shift, rate):
        return scale * jnp.exp(shift - rate * jnp.sqrt(x))

    y = 3 * np.exp(-np.sqrt(DOSES)) + 0.01 * np.cos(np.arange(40))
    start = {"scale": 1, "shift": 1, "rate": 2}
    fit = gj.fit(decay, DOSES, y, start=start, search=False)
    assert fit.status == "unidentified"
    assert np.isnan(fit.stderr[:2]).all() and 0 < fit.se["rate"] < 0.1
    assert gj.fit(decay, -DOSES, y, start=start, search=False).status == "failed"


def test_wild_starts_and_offsets_are_no_divergence(rng, X):
    y = rng.poisson(np.exp(X[:, 0]))
    fit = gj.glm(X, y, family="poisson", start={"intercept": -800})
    assert_allclose(fit.coef, gj.glm(X, y, family="poisson").coef, rtol=1e-8)
    offset = np.linspace(-60, 60, 200)
    fit = gj.glm(X, y, family="poisson", offset=offset)
    assert fit.status == "converged"
    assert_allclose(X.T @ (y - fit.predict()), 0, atol=1e-8)


def test_an_empty_ordinal_class_is_a_boundary(rng, X):
    y = rng.random(200) < 1 / (1 + np.exp(-X[:, 0]))
    fit = gj.glm(X, np.column_stack([2 * y, np.arange(200) % 3]), family="ordinal")[0]
    assert fit.status == "boundary"
    assert_allclose(fit.coef[1:], gj.glm(X, y, family="binomial").coef, atol=1e-6)


def test_a_narrow_field_on_raw_powers_of_position_is_no_divergence(rng):
    x = np.linspace(1000, 1200, 200)
    y = rng.poisson(30 * np.exp(-((x - 1050) ** 2) / 50))
    raw, centred = (
        gj.glm(np.column_stack([u, u**2, u > u[50]]), y, family="poisson") for u in (x, x - 1050)
    )
    assert raw.status == centred.status == "converged"
    assert_allclose(raw.stderr[2:], centred.stderr[2:], rtol=1e-5)


def test_the_last_step_does_not_leave_a_ridge_that_ends_on_a_bound():
    y = np.array([0, 0, 0, 0, 0, 15, 1, 0])
    assert (
        gj.fit(gj.models.von_mises, np.arange(8) * np.pi / 4, y, family="poisson").deviance < 1e-8
    )


PIXELS = np.mgrid[:9, :9].reshape(2, -1).T.astype(float)
ROUND = {"height": 8, "center_x": 4, "center_y": 4, "long": 2, "short": 2, "angle": 0.3}


def ellipse(x, height, center_x, center_y, long, short, angle):
    dx, dy = x[:, 0] - center_x, x[:, 1] - center_y
    along = dx * jnp.cos(angle) + dy * jnp.sin(angle)
    across = dy * jnp.cos(angle) - dx * jnp.sin(angle)
    return height * jnp.exp(-((along / long) ** 2 + (across / short) ** 2) / 2)


@pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_round_field_has_no_angle(family, rng):
    Y = 10 * np.exp(-((PIXELS[:, None] - rng.uniform(3, 5, (30, 2))) ** 2).sum(-1) / 4.5)
    fit = gj.fit(ellipse, PIXELS, Y, family=family, start=ROUND)
    assert (fit.status == "unidentified").all() and np.isnan(fit.se["angle"]).all()
    assert_allclose(np.abs(fit.params["long"]), 1.5, rtol=1e-5)


def test_a_round_start_leads_to_the_optimum_of_an_oval_field(rng):
    truth = dict(zip(ROUND, [10, 4.2, 3.7, 1.2, 2, 0.8], strict=True))
    Y = rng.poisson(np.asarray(ellipse(PIXELS, **truth))[:, None], (81, 30))
    fit, best = (gj.fit(ellipse, PIXELS, Y, family="poisson", start=s) for s in (ROUND, truth))
    assert fit.converged.all()
    assert_allclose(fit.deviance, best.deviance, rtol=1e-10)
