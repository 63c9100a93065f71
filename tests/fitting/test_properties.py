"""What must hold for any data, on small random problems."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import glmjax as gj

pytestmark = pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**32)
REFERENCES = {
    ("poisson", "log"): sm.families.Poisson(),
    ("binomial", "logit"): sm.families.Binomial(),
    ("binomial", "probit"): sm.families.Binomial(sm.families.links.Probit()),
    ("gaussian", "identity"): sm.families.Gaussian(),
}
noises = st.sampled_from(list(REFERENCES))


def small_glm(seed, noise):
    """200 rows, of which few are used, so that one compiled program serves every case."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 3))
    X[:, 2] = X[:, 2] > 0
    X[:2, 2] = 0, 1
    mean = REFERENCES[noise].link.inverse(X @ rng.normal(0, 0.7, 3) + rng.uniform(-1.5, 1))
    draw = {
        "poisson": rng.poisson,
        "binomial": lambda p: rng.binomial(1, p),
        "gaussian": rng.normal,
    }
    return X, draw[noise[0]](mean), mean, np.arange(200) < rng.integers(7, 40)


def glm(X, y, noise, **options):
    return gj.glm(X, y, family=noise[0], link=noise[1], **options)


def is_separated(design, y, family):
    if family == "gaussian":
        return False
    sign = np.where(y == 0, -1, int(family == "binomial"))
    edge, inner = (sign[:, None] * design)[sign != 0], design[sign == 0]
    best = optimize.linprog(
        -edge.sum(0), -edge, np.zeros(len(edge)), inner, np.zeros(len(inner)), (-1, 1)
    )
    return -best.fun > 1e-7


@settings(seeded, max_examples=150)
@given(seeds, noises)
def test_diverged_means_separated_and_converged_means_a_zero_score(seed, noise):
    X, y, truth, used = small_glm(seed, noise)
    fit, reference = glm(X, y, noise, where=used), REFERENCES[noise]
    design, y = sm.add_constant(X)[used], y[used]
    assert fit.status == ("diverged" if is_separated(design, y, noise[0]) else "converged")
    assert fit.deviance <= reference.deviance(y, truth[used]) + 1e-9
    if fit.converged:
        assert_allclose(sm.GLM(y, design, reference).score(fit.coef, scale=1), 0, atol=1e-7)


@seeded
@given(seeds, noises, st.lists(st.integers(-12, 12), min_size=3, max_size=3))
def test_units_order_and_frequencies_change_nothing(seed, noise, powers):
    X, y, _, used = small_glm(seed, noise)
    rng, units = np.random.default_rng(seed), 10.0 ** np.array(powers)
    freq = used * rng.integers(1, 4, 200)
    rows = np.resize(rng.permutation(np.repeat(np.arange(200), freq)), 200)
    fit = glm(X, y, noise, freq=freq)
    other = glm(X[rows] * units, y[rows], noise, where=np.arange(200) < freq.sum())
    assert (fit.status, fit.nobs) == (other.status, other.nobs)
    assert_allclose(fit.deviance, other.deviance, rtol=1e-9, atol=1e-9)
    if fit.converged:
        assert_allclose(fit.coef, other.coef * [1, *units], rtol=1e-7, atol=1e-9)
        assert_allclose(fit.stderr, other.stderr * [1, *units], rtol=1e-5)


@seeded
@given(seeds, st.sampled_from([np.float32, np.int16, np.float64, list]))
def test_any_type_of_array_gives_the_same_fit_and_is_left_alone(seed, kind):
    X, y, _, _ = small_glm(seed, ("poisson", "log"))
    X = np.round(4 * X)
    given_X, given_y = (a.tolist() if kind is list else a.astype(kind) for a in (X, y))
    assert_array_equal(
        gj.glm(given_X, given_y, family="poisson").coef, gj.glm(X, y, family="poisson").coef
    )
    assert_array_equal(given_X, X)
    assert_array_equal(given_y, y)


@settings(seeded, max_examples=15)
@given(seeds, st.integers(1, 29))
def test_curves_beat_the_truth_however_the_batch_is_split(seed, cut):
    rng, angles = np.random.default_rng(seed), np.tile(np.arange(16), 12) * np.pi / 8
    baseline, gain, kappa, pref = rng.uniform(0, [[2], [6], [10], [6.3]], (4, 30))
    truth = baseline + gain * np.exp(kappa * (np.cos(angles[:, None] - pref) - 1))
    Y = rng.poisson(truth)
    whole, part = (
        gj.fit(gj.models.von_mises, angles, y, family="poisson") for y in (Y, Y[:, cut:])
    )
    at_truth = [
        sm.families.Poisson().deviance(y, mean) for y, mean in zip(Y.T, truth.T, strict=True)
    ]
    assert (whole.deviance <= np.add(at_truth, 1e-9)).all()
    assert_array_equal(whole.status[cut:], part.status)
    assert_allclose(whole.deviance[cut:], part.deviance, rtol=1e-12)
    is_regular = whole.status == "converged"
    assert_allclose((Y / whole.predict()).mean(0)[is_regular], 1, rtol=1e-9)  # the baseline's score
