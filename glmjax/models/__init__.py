"""Ready-made models. Each is a `Model` that a user could have written."""

from .curves import exponential, gaussian_bump, hill, onset, plateau, psychometric
from .fields import gaussian_bump_2d, place_field
from .tuning import (
    cosine,
    cosine_degrees,
    cosine_orientation,
    cosine_orientation_degrees,
    double_von_mises,
    double_von_mises_degrees,
    double_von_mises_orientation,
    double_von_mises_orientation_degrees,
    skewed_von_mises,
    skewed_von_mises_degrees,
    skewed_von_mises_orientation,
    skewed_von_mises_orientation_degrees,
    von_mises,
    von_mises_degrees,
    von_mises_orientation,
    von_mises_orientation_degrees,
)

__all__ = [
    "cosine",
    "cosine_degrees",
    "cosine_orientation",
    "cosine_orientation_degrees",
    "double_von_mises",
    "double_von_mises_degrees",
    "double_von_mises_orientation",
    "double_von_mises_orientation_degrees",
    "exponential",
    "gaussian_bump",
    "gaussian_bump_2d",
    "hill",
    "onset",
    "place_field",
    "plateau",
    "psychometric",
    "skewed_von_mises",
    "skewed_von_mises_degrees",
    "skewed_von_mises_orientation",
    "skewed_von_mises_orientation_degrees",
    "von_mises",
    "von_mises_degrees",
    "von_mises_orientation",
    "von_mises_orientation_degrees",
]
