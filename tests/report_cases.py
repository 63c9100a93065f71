"""Small fits that the tests of summaries, plots and files share, each made once."""

import functools
import warnings

import numpy as np
import pandas as pd

import glmjax as gj

ANGLE = np.tile(np.arange(16) * np.pi / 8, 12)
AWKWARD = "<b>$\\bad{$ & _x"
NAMES = ["tuned", AWKWARD, "silent", "noisy", "narrow", "empty"]


def quietly(fitter, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=gj.FitWarning):
        return fitter(*arguments, **options)


@functools.cache
def tuning():
    """A neuron for each of `NAMES`. The narrow one peaks between two sampled directions."""
    rng = np.random.default_rng(0)
    rate = 2 + 10 * np.exp(3 * (np.cos(ANGLE - 1) - 1))
    narrow = 1 + 60 * np.exp(45 * (np.cos(ANGLE - np.pi * 17 / 16) - 1))
    noisy = rate * rng.gamma(1, 1, 192)
    columns = [rng.poisson(rate), rng.poisson(rate), 0 * rate, rng.poisson(noisy), narrow, np.nan]
    counts = pd.DataFrame(dict(zip(NAMES, columns, strict=True)))
    return quietly(gj.fit, gj.models.von_mises, ANGLE, counts, family="poisson", exposure=0.5)


@functools.cache
def regression_data():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200, 3))
    return X, rng.poisson(np.exp(1 + X @ rng.normal(0, 0.3, (3, 30))))


@functools.cache
def regression():
    return gj.glm(*regression_data(), family="poisson")
