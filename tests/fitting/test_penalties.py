import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmjax as gj

linear_model = pytest.importorskip("sklearn.linear_model")

N, P = 100, 6


@pytest.fixture
def X(rng):
    return rng.normal(size=(N, P)) + 0.5 * rng.normal(size=(N, 1)) + 1


@pytest.fixture
def Y(rng, X):
    return 2 + X[:, :2] @ [[1, 0.3, 0], [-0.5, 0, 0]] + rng.normal(size=(N, 3))


def coef_of(estimator):
    return np.append(estimator.intercept_, estimator.coef_)


def elastic_net(X, y, strength, ratio, **options):
    estimator = linear_model.ElasticNet(strength, l1_ratio=ratio, tol=1e-14, max_iter=10**6)
    return coef_of(estimator.fit(X, y, **options))


def test_ridge_has_its_closed_form(X, Y):
    fit = gj.glm(X, Y, penalty=gj.Ridge(gj.each([0.1, 0.5, 2.0])))
    design = np.column_stack([np.ones(N), X])
    for member, strength in enumerate([0.1, 0.5, 2.0]):
        inverse = np.linalg.inv(design.T @ design + N * strength * np.diag([0] + [1] * P))
        assert_allclose(fit.coef[member], inverse @ design.T @ Y[:, member])
        assert_allclose(fit.df_resid[member], N - np.trace(design @ inverse @ design.T))
        assert_allclose(fit.cov[member], inverse * fit.dispersion[member], atol=1e-12)


def test_each_block_has_its_own_penalty(X, Y):
    rough = np.diff(np.eye(4), 2, axis=0)
    penalty = {"a": gj.Ridge(0.3), "b": gj.Quadratic(rough.T @ rough, 2.0)}
    fit = gj.glm({"a": X[:, :2], "b": X[:, 2:]}, Y, penalty=penalty)
    matrix = np.diag([0, 0.3, 0.3, 0, 0, 0, 0])
    matrix[3:, 3:] = 2 * rough.T @ rough
    design = np.column_stack([np.ones(N), X])
    assert_allclose(fit.coef.T, np.linalg.solve(design.T @ design + N * matrix, design.T @ Y))


def test_a_formula_is_penalised_by_term(rng, Y):
    frame = pd.DataFrame({"g": np.arange(N) % 6, "x": rng.normal(size=N)})
    fit = gj.glm("~ C(g) + x", Y, data=frame, penalty={"C(g)": gj.Lasso(10)})
    assert_array_equal(fit.coef[:, 1:6], 0)
    assert_allclose(fit.coef[:, 6], np.polyfit(frame.x, Y, 1)[0])


@pytest.mark.parametrize("ratio", [1.0, 0.4])
def test_elastic_net_has_exact_zeros_and_no_standard_errors(rng, X, Y, ratio):
    weights = rng.uniform(0.5, 3, N)
    fit = gj.glm(X, Y, penalty=gj.ElasticNet(0.2, ratio), weights=weights)
    wanted = np.array([elastic_net(X, y, 0.2, ratio, sample_weight=weights) for y in Y.T])
    assert_allclose(fit.coef, wanted, atol=1e-9)
    assert_array_equal(fit.coef == 0, wanted == 0)
    assert np.isnan(fit.stderr).all()
    if ratio == 1:
        assert_array_equal(fit.df_resid, N - (wanted != 0).sum(1))


@pytest.mark.parametrize(("strength", "ratio"), [(0.3, 1), (0.02, 1), (0.002, 1), (0.05, 0.5)])
def test_more_columns_than_rows(rng, strength, ratio):
    X = rng.normal(size=(30, 80))
    y = X[:, :4] @ [2, -1, 1, 0.5] + 0.5 * rng.normal(size=30)
    fit = gj.glm(X, y, penalty=gj.ElasticNet(strength, ratio))
    assert fit.status == "converged"
    assert_allclose(fit.coef, elastic_net(X, y, strength, ratio), atol=1e-7)


def test_poisson_ridge(rng, X):
    y = rng.poisson(np.exp(0.4 * X[:, 0]))
    other = linear_model.PoissonRegressor(alpha=0.2, solver="newton-cholesky", tol=1e-12)
    fit = gj.glm(X, y, family="poisson", penalty=gj.Ridge(0.2))
    assert_allclose(fit.coef, coef_of(other.fit(X, y)), atol=1e-8)


def test_firth_adds_a_half_to_each_cell_of_a_table():
    fit = gj.glm([0, 1], [0, 7], trials=[8, 10], family="binomial", penalty="firth")
    logits = np.log([0.5 / 8.5, 7.5 / 3.5])
    assert fit.status == "converged"
    assert_allclose(fit.coef, [logits[0], logits[1] - logits[0]], rtol=1e-7)


def test_cross_validation_agrees_with_scikit_learn(X, Y):
    Y[:5, 1] = np.nan
    strengths = np.geomspace(0.003, 1, 9)
    fit = gj.glm(X, Y, penalty=gj.Lasso(strengths))
    path = fit.penalty_path
    for member, y in enumerate(Y.T):
        rows = ~np.isnan(y)
        other = linear_model.LassoCV(alphas=strengths, tol=1e-13).fit(X[rows], y[rows])
        assert_allclose(path.deviance[member], other.mse_path_.mean(1) * rows.sum())
        assert path.strength[member] == other.alpha_
        assert_allclose(fit.coef[member], coef_of(other), atol=1e-8)
    assert fit[2].penalty_path.strength == path.strength[2]


def test_the_automatic_path_starts_at_zeros_and_follows_the_units(X, Y, tmp_path):
    fit = gj.glm(X, Y, penalty=gj.Lasso("cv"), checkpoint=tmp_path / "job")
    path = fit.penalty_path
    assert_allclose(path.strengths[:, 0], abs((X - X.mean(0)).T @ Y).max(0) / N, rtol=2e-3)
    scaled = gj.glm(X * 1e3, Y * 1e-5, penalty=gj.Lasso("cv"))
    assert_allclose(scaled.predict(), fit.predict() * 1e-5, rtol=1e-6)


def test_blocks_are_tuned_apart(X, Y):
    folds = np.arange(N) % 5
    penalty = {"signal": gj.Ridge("cv", folds), "noise": gj.Ridge([1e-3, 1, 100], folds)}
    fit = gj.glm({"signal": X[:, :2], "noise": X[:, 2:]}, Y, penalty=penalty)
    paths = fit.penalty_path
    assert paths["signal"].strengths.shape == (3, 30)
    assert paths["signal"].strength[0] < 0.3 < paths["noise"].strength[0]


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (gj.Ridge(-1), "not negative"),
        (gj.Ridge("auto"), "'cv'"),
        (gj.Ridge([]), "a list"),
        (gj.Ridge("cv", folds=1), "folds"),
        (gj.Quadratic(np.eye(P + 1)), "6 x 6"),
        (gj.Quadratic(-np.eye(P)), "semi-definite"),
        ({"x9": gj.Ridge(1)}, "unknown name"),
        (0.1, "expected gj.Ridge"),
        ("firth", "fixed dispersion"),
    ],
)
def test_bad_penalties(X, Y, penalty, message):
    with pytest.raises(ValueError, match=f"penalty: .*{message}"):
        gj.glm(X, Y, penalty=penalty)
