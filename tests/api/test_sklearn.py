import pickle
from pathlib import Path

import numpy as np
import pytest
from report_cases import ANGLE, regression_data, tuning
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import glmjax as gj
from glmjax.sklearn import CurveRegressor, GLMRegressor


@pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
@parametrize_with_checks([GLMRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_grid_search_agrees_with_scikit_learns_own_regressor():
    X, y = regression_data()

    def search(regressor):
        pipeline = make_pipeline(StandardScaler(), regressor)
        grid = {f"{pipeline.steps[-1][0]}__alpha": [0.01, 1]}
        return GridSearchCV(pipeline, grid, scoring="neg_mean_poisson_deviance").fit(X, y[:, 0])

    ours = search(GLMRegressor("poisson"))
    theirs = search(PoissonRegressor(solver="newton-cholesky", tol=1e-12))
    scores = [found.cv_results_["mean_test_score"] for found in (ours, theirs)]
    np.testing.assert_allclose(*scores, rtol=1e-7)
    np.testing.assert_allclose(ours.best_estimator_[-1].coef_, theirs.best_estimator_[-1].coef_)


def test_a_curve_regressor_is_the_same_fit_and_survives_pickling():
    y = tuning().problem.observations.y.T[:, :2]
    regressor = CurveRegressor(gj.models.von_mises, "poisson").fit(ANGLE[:, None], y)
    predicted = pickle.loads(pickle.dumps(regressor)).predict(ANGLE[:, None])
    np.testing.assert_allclose(predicted, tuning()[:2].predict(), rtol=1e-6)


@pytest.mark.parametrize("name", ["ridge", "curve"])
def test_estimators_that_the_first_release_pickled_still_work(name):
    saved = (Path(__file__).parents[1] / "data" / "format1-estimators.pickle").read_bytes()
    estimator, X, predicted, stderr = pickle.loads(saved)[name]
    np.testing.assert_allclose(estimator.predict(X), predicted, rtol=1e-12)
    np.testing.assert_allclose(estimator.result_.stderr, stderr, rtol=1e-9)
    assert np.isfinite(estimator.result_.bootstrap(5, "cases").coef).all()
