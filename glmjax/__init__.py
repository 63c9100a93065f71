"""Batched generalised linear and nonlinear models in JAX, with R's statistics."""

from . import models
from .api import FitWarning, fit, glm
from .families import Family
from .links import Link
from .models.model import Model, vary
from .penalties import ElasticNet, Lasso, Quadratic, Ridge
from .problem.arrays import each
from .result import Fit

__all__ = [
    "ElasticNet",
    "Family",
    "Fit",
    "FitWarning",
    "Lasso",
    "Link",
    "Model",
    "Quadratic",
    "Ridge",
    "each",
    "fit",
    "glm",
    "models",
    "vary",
]
