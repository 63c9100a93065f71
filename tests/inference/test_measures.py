"""Statistics of rows are the same under NumPy and JAX, however the rows are cut."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmjax as gj
from glmjax.core.likelihood import Likelihood, Rows
from glmjax.families import FAMILIES
from glmjax.fitting import rowwise
from glmjax.inference import measures
from glmjax.links import LINKS


def statistics(fit):
    fit = replace(fit)  # with nothing cached
    kinds = ("deviance", "pearson", "response")
    return [*fit.totals, *fit.null_totals, fit.loglik, *map(fit.residuals, kinds)]


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("gaussian", "identity"),
        ("poisson", "log"),
        ("binomial", "cloglog"),
        ("gamma", "log"),
        ("inverse_gaussian", "log"),
    ],
)
def test_numpy_agrees_with_compiled_tiles(rng, monkeypatch, family, link):
    n = 400
    X, y = rng.normal(size=(n, 2)), rng.integers(1, 5, (n, 3)) + 0.0
    y[5, 1] = np.nan
    options = {"weights": rng.uniform(1, 2, y.shape), "freq": rng.integers(0, 3, n)}
    if family == "binomial":
        options["trials"] = 4
    else:
        options["exposure"] = rng.integers(1, 4, n).astype(np.uint8)
    fit = gj.glm(X, y, family=family, link=link, offset=rng.normal(0, 0.1, n), **options)
    plain = statistics(fit)
    monkeypatch.setattr(measures, "_FEW_OBSERVATIONS", 0)
    monkeypatch.setattr(rowwise, "_BLOCKS", (2**9,))
    for found, wanted in zip(statistics(fit), plain, strict=True):
        assert_allclose(found, wanted, rtol=1e-9, atol=1e-12)


def every_input(noise, rows, shapes, eta):
    return rows.y + rows.offset, shapes * eta


@pytest.mark.parametrize("size", [(1, 1), (2, 0), (3, 700), (700, 3), (600, 530)])
def test_tiles_cover_every_row(rng, monkeypatch, size):
    monkeypatch.setattr(rowwise, "_BLOCKS", (2**9,))
    rows = Rows(rng.integers(9, size=size), None, rng.normal(size=(1, size[1])))
    shapes, eta = rng.normal(size=(size[0], 2)), rng.normal(size=(size[0], 2, size[1]))
    noise = Likelihood(FAMILIES["gaussian"], LINKS["identity"])
    sums, products = rowwise.over_rows(every_input, noise, rows, shapes, eta)
    assert_allclose(sums, rows.y + rows.offset)
    assert_allclose(products, (shapes[:, :, None] * eta).swapaxes(1, 2))


@pytest.mark.parametrize("mean", [3, 255, 1000])
def test_poisson_likelihood_within_and_beyond_the_table_of_factorials(rng, mean):
    y = rng.poisson(mean, (400, 3))
    fit = gj.glm(rng.normal(size=(400, 2)), y, family="poisson")
    assert_allclose(fit.loglik, stats.poisson.logpmf(y, fit.predict()).sum(0), rtol=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_a_plain_matrix_predicts_as_any_other_input(rng, family, intercept):
    X, y = rng.normal(size=(400, 2)), rng.negative_binomial(2, 0.5, (400, 3, 1))
    fit = gj.glm(X, y, family=family, intercept=intercept, exposure=2)
    assert_allclose(fit.predict(X), fit.predict(X.tolist()), rtol=1e-14, strict=True)
    assert_allclose(fit.predict(X, exposure=2), fit.predict(), rtol=1e-14)
    X[1, 0] = np.nan
    assert list(np.isnan(fit.predict(X[:3])).any((1, 2))) == [False, True, False]
    X[1, 0] = np.inf
    with pytest.raises(ValueError, match="row 1 holds infinity"):
        fit.predict(X)


@pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
def test_an_absent_class_takes_no_parameter_from_a_curve(rng):
    def log_odds(x, a, b):
        return jnp.stack([a * x, b * x], axis=-1)

    y = np.column_stack([rng.integers(3, size=60), rng.integers(2, size=60)])
    fit = gj.fit(log_odds, rng.normal(size=60), y, family="multinomial")
    assert list(fit.n_params) == [2, 2]
