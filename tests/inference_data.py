"""Data that the tests of inference share, so that they share compiled programs too."""

import warnings
from functools import cache

import numpy as np

import glmjax as gj

X = np.random.default_rng(1).normal(size=(200, 2))
ANGLE = np.tile(np.arange(16) * np.pi / 8, 12)
DOSE = np.geomspace(0.01, 100, 40)


def quietly(function, *args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)
        return function(*args, **options)


def counts(n_members=None, seed=2):
    mean = np.exp(0.5 + X @ [0.4, -0.1])
    y = np.random.default_rng(seed).poisson(mean[:, None], (200, n_members or 1)).astype(float)
    return y if n_members else y[:, 0]


def poisson(y=None, x=X, family="poisson", **options):
    y = counts() if y is None else y
    if family != "poisson" and y.ndim == 1:  # as a batch, whose program the refits need anyway
        return poisson(np.column_stack([y, y]), x, family, **options)[0]
    return quietly(gj.glm, x, y, family=family, **options)


def reference(y=None, x=X, family="Poisson", **options):
    import statsmodels.api as sm

    family = getattr(sm.families, family)() if isinstance(family, str) else family
    x = np.column_stack([np.ones(len(x)), x])
    return sm.GLM(counts() if y is None else y, x, family, **options)


def tuning(baseline, gain, kappa, pref):
    return baseline + gain * np.exp(kappa * (np.cos(ANGLE[:, None] - pref) - 1))


def tuned(y, **options):
    return quietly(gj.fit, gj.models.von_mises, ANGLE, y, family="poisson", **options)


@cache
def neurons():
    """Regular, at the wrap, with a baseline on its bound, silent, and without data."""
    mean = tuning(
        np.array([2, 2, 0, 0, 1]), np.array([8, 8, 8, 0, 1]), 4, np.array([3, 0, 2, 0, 0])
    )
    y = np.random.default_rng(3).poisson(mean).astype(float)
    y[np.cos(ANGLE - 2) < -0.3, 2] = 0
    y[:, 4] = np.nan
    return y, tuned(y)


def hill_mean(bottom=0.1, top=1.0, ic50=1.0, hill=1.2):
    return bottom + (top - bottom) / (1 + (DOSE / ic50) ** hill)


@cache
def doses():
    y = hill_mean() + 0.05 * np.random.default_rng(4).normal(size=40)
    return y, gj.fit(gj.models.hill, DOSE, y)


def table(by_name):
    return np.stack(list(by_name.values()), axis=-2)
