"""Batched generalised linear and nonlinear models in JAX, with R's statistics."""

from . import basis, models, spikes
from .api import FitWarning, fit, glm
from .cache import cache_compilations
from .families import Family
from .inference.anova import Anova, anova
from .inference.bootstrap import Bootstrap
from .inference.comparison import Comparison, compare
from .inference.derived import Derived
from .inference.hypothesis import Test, fdr, lrt
from .inference.profile import Profile
from .inference.rescaling import Rescaling, time_rescaling
from .inference.sandwich import HAC, Cluster
from .inference.shuffle import shuffle_test
from .inference.validation import CrossValidation, cross_validate
from .inside_jax import Optimum, solve
from .links import Link
from .loading import load
from .models.model import Model, vary
from .penalties import ElasticNet, Lasso, Quadratic, Ridge
from .problem.arrays import each
from .result import Fit
from .runtime.threads import get_threads, set_threads

__all__ = [
    "Anova",
    "Bootstrap",
    "Cluster",
    "Comparison",
    "CrossValidation",
    "Derived",
    "ElasticNet",
    "Family",
    "Fit",
    "FitWarning",
    "HAC",
    "Lasso",
    "Link",
    "Model",
    "Optimum",
    "Profile",
    "Quadratic",
    "Rescaling",
    "Ridge",
    "Test",
    "anova",
    "basis",
    "cache_compilations",
    "compare",
    "cross_validate",
    "each",
    "fdr",
    "fit",
    "get_threads",
    "glm",
    "load",
    "lrt",
    "models",
    "set_threads",
    "shuffle_test",
    "solve",
    "spikes",
    "time_rescaling",
    "vary",
]
