"""Batched generalised linear and nonlinear models in JAX, with R's statistics."""

from . import basis, models, spikes
from .api import FitWarning, fit, glm
from .cache import cache_compilations
from .families import Family
from .inference.public import *  # noqa: F403
from .links import Link
from .models.model import Model, vary
from .penalties import ElasticNet, Lasso, Quadratic, Ridge
from .problem.arrays import each
from .report.public import *  # noqa: F403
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
    "basis",
    "cache_compilations",
    "each",
    "fit",
    "glm",
    "models",
    "spikes",
    "vary",
]
