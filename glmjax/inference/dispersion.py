"""Whether the responses scatter more than the family allows."""

from .._types import NDArray
from ..families.exponential import special
from .base import BaseFit


def can_be_overdispersed(fit: BaseFit) -> bool:
    """Whether the family fixes a variance that the data could exceed: a 0 or 1 cannot."""
    family, observations = fit.problem.family, fit.problem.observations
    if family.takes_trials and observations.trials is None and observations.weights is None:
        return False
    return family.pools_rows and not family.estimates_dispersion


def exceeds_family(fit: BaseFit, pearson: NDArray, level: float, least: float = 1.0) -> NDArray:
    """(members,): where a Pearson statistic is significant, and over `least` times its mean."""
    df = fit.df_resid.reshape(-1)
    is_high = (pearson > least * df) & (df > 0) & can_be_overdispersed(fit)
    return is_high & ~fit.problem.estimates_dispersion & (special().chdtrc(df, pearson) < level)
