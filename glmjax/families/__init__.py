"""The mathematics of one observation."""

from .base import Distribution, Fitted, Sample
from .categorical import Categorical, Multinomial, Ordinal
from .custom import Family
from .exponential import Binomial, Gamma, Gaussian, InverseGaussian, Poisson
from .location_scale import CENSORED_FAMILIES, StudentT
from .shaped import Beta, NegativeBinomial

FAMILIES: dict[str, Distribution] = {
    family.name: family
    for family in [
        Gaussian("gaussian", estimates_dispersion=True),
        Binomial("binomial"),
        Poisson("poisson"),
        Gamma("gamma", estimates_dispersion=True),
        Gamma("exponential"),
        InverseGaussian("inverse_gaussian", estimates_dispersion=True),
        Poisson("quasipoisson", estimates_dispersion=True),
        Binomial("quasibinomial", estimates_dispersion=True),
        NegativeBinomial("negative_binomial"),
        Beta("beta"),
        StudentT("student_t"),
        Ordinal("ordinal"),
        Multinomial("multinomial"),
    ]
}
FAMILIES["bernoulli"] = FAMILIES["binomial"]

__all__ = [
    "CENSORED_FAMILIES",
    "FAMILIES",
    "Categorical",
    "Distribution",
    "Family",
    "Fitted",
    "Multinomial",
    "Ordinal",
    "Sample",
]
