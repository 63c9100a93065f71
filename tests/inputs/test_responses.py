"""Classes, rates and proportions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import glmjax as gj

pl = pytest.importorskip("polars")

pytestmark = pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
WORDS = np.array(["none", "mild", "bad"])


def choices(rng, n_classes, n=90):
    X = rng.normal(size=(n, 4))
    return X, (X @ rng.normal(size=(4, n_classes)) + rng.gumbel(size=(n, n_classes))).argmax(1)


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_classes_are_the_values_in_use_however_they_are_written(rng, family, tmp_path):
    X, y = choices(rng, 3)
    right, use = gj.glm(X[5:], y[5:], family=family), np.arange(90) >= 5
    spellings = {
        (-1, 0.5, 7): np.where(use, np.array([-1, 0.5, 7])[y], 999),
        tuple(WORDS): pd.Categorical(WORDS[y], ["unused", *WORDS]),
        ("z", "y", "x"): pl.Series(np.array(list("zyx"))[y], dtype=pl.Enum(list("zyx"))),
    }
    for classes, values in spellings.items():
        gj.glm(X, values, family=family, where=use).save(tmp_path / "fit")
        fit = gj.load(tmp_path / "fit")
        assert_allclose(fit.coef, right.coef)
        assert fit.classes == classes and f"2 = {classes[2]}" in fit.summary()
    drawn = gj.glm(X, 10 * y + 1, family=family).simulate(0)
    assert set(drawn) == {1, 11, 21}


def test_a_batch_has_one_set_of_classes(rng):
    Y = {"a": ["x", "y"] * 6, "b": ["y", "z", "z"] * 4}
    for table in (Y, pd.DataFrame(Y), pl.DataFrame(Y)):
        fit = gj.glm(np.empty((12, 0)), table, family="multinomial")
        assert_allclose(fit.predict()[0], [[1 / 2, 1 / 2, 0], [0, 1 / 3, 2 / 3]], atol=1e-7)
    with pytest.raises(ValueError, match="two classes"):
        gj.glm(np.empty((12, 0)), Y, family="binomial")


def test_an_ordinal_scale_needs_one_order(rng):
    X, y = choices(rng, 3)
    turned = {k: pd.Categorical(WORDS[y], WORDS[::step], True) for k, step in [("a", 1), ("b", -1)]}
    for values in (WORDS[y], pl.Series(WORDS[y], dtype=pl.Categorical), turned):
        with pytest.raises(ValueError, match="needs an order"):
            gj.glm(X, values, family="ordinal")
    with pytest.raises(ValueError, match="a few classes"):
        gj.glm(X, X[:, 0], family="ordinal")


@pytest.mark.parametrize("classes", [(0, 1), (1, 2), (-1, 1), ("left", "right"), (False, True)])
def test_a_binary_fit_says_which_class_it_models(rng, classes):
    X, y = choices(rng, 2)
    fit = gj.glm(X, np.array(classes)[y], family="binomial")
    assert_allclose(fit.coef, gj.glm(X, y, family="binomial").coef)
    assert fit.classes == classes and f"chance of {classes[1]}" in fit.summary()


@pytest.mark.parametrize("n_classes", [3, 4])
@pytest.mark.parametrize("ratio", [0.0, 0.5, 1.0])
def test_a_penalised_multinomial_is_scikit_learns(rng, n_classes, ratio):
    X, y = choices(rng, n_classes)
    peer = LogisticRegression(alpha=2.7, l1_ratio=ratio, solver="saga", tol=1e-11, max_iter=10**5)
    fits = [
        gj.glm(X, labels, family="multinomial", penalty=gj.ElasticNet(0.03, ratio))
        for labels in (y, (y + 1) % n_classes)
    ]
    assert_allclose(fits[0].predict(), peer.fit(X, y).predict_proba(X), atol=1e-7)
    assert fits[0].status == "converged"
    assert_allclose(fits[0].aic, fits[1].aic)


@pytest.mark.parametrize(
    "penalty", [gj.Lasso("cv"), gj.Ridge("cv"), gj.Quadratic(np.eye(4) + 1, 0.1)]
)
def test_other_penalties_ignore_the_order_of_the_classes(rng, penalty):
    X, y = choices(rng, 3)
    first, second = (gj.glm(X, v, family="multinomial", penalty=penalty) for v in (y, 2 - y))
    assert_allclose(first.predict(), second.predict()[:, ::-1], atol=1e-7)


@pytest.mark.parametrize("seconds", [0.1, 0.5, 0.7, 4.0])
def test_rates_get_the_errors_of_their_counts(rng, seconds):
    X = rng.normal(size=(1500, 1))
    counts = rng.poisson(np.exp(0.3 * X), (1500, 2))
    right = gj.glm(X, counts, family="poisson", exposure=seconds)
    rates = gj.glm(X, np.float32(counts / seconds), family="poisson")
    assert_allclose(rates.stderr, right.stderr, rtol=0.06)
    assert "rates" in rates.summary()
    weighted = gj.glm(X, counts / seconds, family="poisson", weights=seconds)
    assert_allclose(weighted.stderr, right.stderr)
    with pytest.raises(ValueError, match="needs counts"):
        gj.glm(X, counts / seconds, family="negative_binomial")


def test_rates_beside_counts_are_each_as_they_are_alone(rng, tmp_path):
    X = rng.normal(size=(200, 1))
    Y = rng.poisson(np.exp(1 + 0.1 * X), (200, 2)) / [1, 0.3]
    gj.glm(X, Y, family="poisson").save(tmp_path / "fit")
    batch = gj.load(tmp_path / "fit")
    alone = [gj.glm(X, y, family="poisson") for y in Y.T]
    for read in (
        lambda fit: fit.stderr,
        lambda fit: fit.pvalues["x0"],
        lambda fit: fit.aic,
        lambda fit: gj.lrt(fit).pvalue,
        lambda fit: gj.anova(fit).pvalue,
    ):
        assert_allclose(read(batch), list(map(read, alone)))
    assert_allclose(batch.bootstrap(400).stderr, batch.stderr, rtol=0.12)
    assert "rates, not counts in 1 fits" in batch.summary()


def test_proportions_need_their_trials_as_weights_or_a_dispersion(rng):
    X = rng.normal(size=(900, 1))
    hits = rng.binomial(30, 1 / (1 + np.exp(-X[:, 0])))
    right = gj.glm(X, hits, family="binomial", trials=30).stderr
    assert_allclose(gj.glm(X, hits / 30, family="binomial", weights=30).stderr, right)
    assert_allclose(gj.glm(X, hits / 30, family="binomial").stderr, right, rtol=0.06)
    with pytest.raises(ValueError, match=r"y \* trials"):
        gj.glm(X, hits / 30, family="quasibinomial", trials=30)


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
@pytest.mark.parametrize("absent", range(3))
def test_a_class_that_a_member_lacks_costs_it_nothing(rng, family, absent):
    X, y = choices(rng, 3)
    own = np.where(y == absent, np.nan, y)
    member, alone = gj.glm(X, np.c_[y, own], family=family)[1], gj.glm(X, own, family=family)
    assert_allclose(member.aic, alone.aic, rtol=1e-6)
    assert gj.lrt(member, simulate=False).df == 4


def test_whole_rates_in_unequal_epochs_get_no_exposure(rng):
    nap, start = pytest.importorskip("pynapple"), np.arange(200.0)
    seconds = np.tile([0.25, 0.5], 100)
    spikes = nap.Ts(np.sort(rng.uniform(0, 200, 3000)))
    rates = spikes.count(ep=nap.IntervalSet(start, start + seconds)) / seconds
    for options in ({}, {"weights": seconds}):
        fits = [gj.glm(seconds, y, family="poisson", **options) for y in (rates, rates.values)]
        assert_allclose(fits[0].coef, fits[1].coef)
