"""Names for the top level."""

from .anova import Anova, anova
from .bootstrap import Bootstrap
from .comparison import Comparison, compare
from .covariance import HAC, Cluster
from .derived import Derived
from .hypothesis import Test, fdr, lrt
from .profile import Profile
from .rescaling import Rescaling, time_rescaling
from .shuffle import shuffle_test
from .validation import CrossValidation, cross_validate

__all__ = [
    "HAC",
    "Anova",
    "Bootstrap",
    "Cluster",
    "Comparison",
    "CrossValidation",
    "Derived",
    "Profile",
    "Rescaling",
    "Test",
    "anova",
    "compare",
    "cross_validate",
    "fdr",
    "lrt",
    "shuffle_test",
    "time_rescaling",
]
