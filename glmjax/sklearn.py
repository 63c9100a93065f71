"""scikit-learn regressors. `import glmjax` leaves this module out, as scikit-learn is optional."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import column_or_1d
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from . import api
from ._types import NDArray
from .families import FAMILIES, Distribution
from .files.saving import described
from .loading import require_same, restored
from .penalties import ElasticNet
from .result import Fit

__all__ = ["CurveRegressor", "GLMRegressor"]


class _Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    family: Any

    def _fitted(self, X: NDArray, y: NDArray, weights: NDArray | None) -> Fit:
        raise NotImplementedError

    def _inputs(self, X: NDArray) -> NDArray:
        return X

    def _builtin_family(self) -> Distribution | None:
        return FAMILIES.get(self.family) if isinstance(self.family, str) else None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit each column of `y`. The whole `Fit` is kept as `result_`."""
        if (family := self._builtin_family()) is not None and family.is_categorical:
            raise ValueError(f"family: {self.family} predicts classes, so it is no regressor")
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True)
        if y.shape[1:] == (1,) and not self.__sklearn_tags__().target_tags.multi_output:
            y = column_or_1d(y, warn=True)
        if sample_weight is not None:
            sample_weight = _check_sample_weight(sample_weight, X, dtype=np.float64)
        self.result_ = self._fitted(self._inputs(X), y, sample_weight)
        self.n_iter_ = max(int(np.max(self.result_.steps)), 1)
        return self

    def predict(self, X: Any) -> NDArray:
        """The fitted mean: `(n,)`, or `(n, outputs)`."""
        check_is_fitted(self)
        return np.array(self.result_.predict(self._inputs(validate_data(self, X, reset=False))))

    def __sklearn_tags__(self) -> Any:
        tags, family = super().__sklearn_tags__(), self._builtin_family()
        tags.target_tags.positive_only = family is not None and family.mean_range[0] == 0
        # scikit-learn takes this tag to promise negative targets too. Several columns still work.
        tags.target_tags.multi_output = not tags.target_tags.positive_only
        return tags


class GLMRegressor(_Regressor):
    """`gj.glm` as an estimator. `score` is R², as for other regressors.

    Args:
        family: By name, or a `gj.Family`.
        link: By name, or a `gj.Link`; by default R's for the family.
        alpha: The strength of the penalty, on the scale of `PoissonRegressor` and `ElasticNet`.
        l1_ratio: 0 for ridge, 1 for lasso.
        fit_intercept: Whether to add a constant, which is not penalised.
        max_steps: The most Newton steps.

    Attributes:
        coef_: `(features,)` or `(outputs, features)`; 0 for a collinear column.
        intercept_: A number, or `(outputs,)`.
        result_: The `gj.Fit`, with standard errors and statuses.
    """

    def __init__(
        self,
        family: Any = "gaussian",
        *,
        link: Any = None,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        max_steps: int | None = None,
    ) -> None:
        self.family = family
        self.link = link
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_steps = max_steps

    def _fitted(self, X: NDArray, y: NDArray, weights: NDArray | None) -> Fit:
        result = api.glm(
            X,
            y,
            family=self.family,
            link=self.link,
            intercept=self.fit_intercept,
            weights=weights,
            penalty=ElasticNet(self.alpha, self.l1_ratio) if self.alpha else None,
            max_steps=self.max_steps,
        )
        coef = np.array(result.shaped(result.solution.theta[:, result.problem.n_auxiliary :]))
        self.coef_ = coef[..., int(self.fit_intercept) :]
        self.intercept_ = coef[..., 0][()] if self.fit_intercept else 0.0
        return result


class CurveRegressor(_Regressor):
    """`gj.fit` as an estimator. A single column of `X` reaches the model as a vector.

    Attributes:
        params_: The estimates by name.
        result_: The `gj.Fit`.
    """

    def __init__(
        self,
        model: Any,
        family: Any = "gaussian",
        *,
        link: Any = None,
        start: Any = None,
        bounds: Any = None,
        periodic: Any = None,
        fixed: Any = None,
    ) -> None:
        self.model = model
        self.family = family
        self.link = link
        self.start = start
        self.bounds = bounds
        self.periodic = periodic
        self.fixed = fixed

    def _inputs(self, X: NDArray) -> NDArray:
        return X[:, 0] if X.shape[1] == 1 else X

    def _fitted(self, X: NDArray, y: NDArray, weights: NDArray | None) -> Fit:
        result = api.fit(x=X, y=y, weights=weights, **self.get_params(deep=False))
        self.params_ = dict(result.params)
        return result

    def __getstate__(self) -> dict[str, Any]:
        """A traced function cannot be pickled, so the fit goes as it would into a file."""
        state = dict(super().__getstate__())
        if "result_" in state:  # with the model as it was fitted
            state["result_"] = described(self.result_) | {"model": self.result_.problem.curve.model}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "result_" in state:
            family = None if isinstance(self.family, str) else self.family
            tree = state["result_"]
            self.result_ = restored(tree, tree.get("model", self.model), family, self.link)
            require_same(self.result_, tree["probe"], "model, family or link")
