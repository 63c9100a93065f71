"""How often the search misses the best optimum of a heavy SciPy multi-start.

    python benchmarks/search.py [--members 400] [--seed 1]

Each model is fitted ready-made and as a user would write it, with no start, to data that range
from clear to barely tuned. A miss is a deviance over 0.01 above the best that SciPy finds from
the true parameters and from 30 random starts.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

import glmjax as gj

TURN, RATE, KAPPA = 2 * np.pi, (0, None), (0, 50)


def tuning(x, baseline, gain, kappa, pref):
    return baseline + gain * jnp.exp(kappa * (jnp.cos(x - pref) - 1))


def two_peaks(x, baseline, gain1, kappa1, pref1, gain2, kappa2, pref2):
    return tuning(x, baseline, gain1, kappa1, pref1) + tuning(x, 0, gain2, kappa2, pref2)


def bump(x, baseline, gain, center, width):
    return baseline + gain * jnp.exp(-((x - center) ** 2) / (2 * width**2))


def hill(x, bottom, top, ic50, hill):
    return bottom + (top - bottom) / (1 + (x / ic50) ** hill)


def onset(x, baseline, gain, tau):
    return baseline + gain * jnp.maximum(x - tau, 0) ** 2


class Case(NamedTuple):
    ready: gj.Model
    own: Callable
    x: np.ndarray
    family: str
    truth: list  # the range of each parameter; a list is drawn evenly in its logarithm
    starts: list  # the same for SciPy's starts
    bounds: dict = {}


PEAK = [[0.5, 20], [0.5, 12], (0, TURN)]
ANY_PEAK = [[0.5, 30], [0.3, 50], (0, TURN)]
CASES = {
    "tuning curve": Case(
        gj.models.von_mises,
        tuning,
        np.tile(np.arange(12), 10) * TURN / 12,
        "poisson",
        [[0.2, 8], *PEAK],
        [[0.2, 8], *ANY_PEAK],
        {"baseline": RATE, "gain": RATE, "kappa": KAPPA},
    ),
    "bump": Case(
        gj.models.gaussian_bump,
        bump,
        np.linspace(0, 200, 80),
        "poisson",
        [[0.5, 5], [3, 30], (20, 180), [4, 30]],
        [[0.5, 5], [1, 30], (0, 200), [2, 60]],
    ),
    "double peak": Case(
        gj.models.double_von_mises,
        two_peaks,
        np.tile(np.arange(24), 6) * TURN / 24,
        "poisson",
        [[0.5, 5], [3, 20], [1, 10], (0, TURN), [2, 10], [1, 10], (0, TURN)],
        [[0.5, 5], *ANY_PEAK, *ANY_PEAK],
        {"baseline": RATE, "gain1": RATE, "gain2": RATE, "kappa1": KAPPA, "kappa2": KAPPA},
    ),
    "Hill curve": Case(
        gj.models.hill,
        hill,
        np.tile(np.geomspace(1, 3000, 8), 3),
        "gaussian",
        [(0, 5), (8, 30), [5, 600], [0.5, 4]],
        [(0, 5), (5, 30), [1, 3000], [0.3, 10]],
    ),
    "onset": Case(
        gj.models.onset,
        onset,
        np.arange(0.0, 60),
        "poisson",
        [[1, 10], [0.005, 0.2], (10, 45)],
        [[1, 10], [0.002, 1], (0, 58)],
    ),
}


def draw(rng, ranges, count):
    return np.column_stack(
        [
            np.exp(rng.uniform(*np.log(r), count))
            if isinstance(r, list)
            else rng.uniform(*r, count)
            for r in ranges
        ]
    )


def simulate(case, rng, members):
    truth = draw(rng, case.truth, members)
    mean = np.asarray(case.own(case.x[:, None], *truth.T), float)
    return truth, rng.poisson(mean) if case.family == "poisson" else rng.normal(mean)


def scipy_best(case, truth, y, rng):
    def deviance(scaled, scale, y):
        mean = case.own(case.x, *(scaled * scale))
        if case.family == "gaussian":
            return ((y - mean) ** 2).sum()
        terms = 2 * (jax.scipy.special.xlogy(y, y / jnp.maximum(mean, 1e-12) + (y == 0)) - y + mean)
        return jnp.where(mean >= 0, terms, 1e6 * (1 - mean)).sum()

    with_gradient = jax.jit(lambda *a: jnp.append(jax.grad(deviance)(*a), deviance(*a)))

    def objective(*arguments):
        both = np.asarray(with_gradient(*arguments))
        return both[-1], both[:-1]

    def lowest(start, y):
        limits = [case.bounds.get(p.name, (None, None)) for p in case.ready.parameters]
        scale = np.maximum(np.abs(start), 1e-3)
        limits = [[b and b / s for b in pair] for pair, s in zip(limits, scale, strict=True)]
        return minimize(objective, start / scale, (scale, y), "L-BFGS-B", True, bounds=limits).fun

    with jax.enable_x64(True):
        return np.array(
            [
                np.nanmin([lowest(s, y) for s in [theta, *draw(rng, case.starts, 30)]])
                for theta, y in zip(truth, y.T.astype(float), strict=True)
            ]
        )


def our_fits(case, y):
    options = {"bounds": case.bounds, "periodic": case.ready.periodic}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)
        return [
            gj.fit(case.ready, case.x, y, family=case.family),
            gj.fit(case.own, case.x, y, family=case.family, **options),
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--members", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print("| Model | Members | Missed, ready-made | Missed, user's own | SciPy missed ours |")
    print("|---|---|---|---|---|")
    for name, case in CASES.items():
        rng = np.random.default_rng(options.seed)
        truth, y = simulate(case, rng, options.members)
        best = scipy_best(case, truth, y, rng)
        ready, own = (fit.deviance - best for fit in our_fits(case, y))
        counts = [np.sum(~(ready <= 0.01)), np.sum(~(own <= 0.01)), np.sum(ready < -0.01)]
        print(f"| {name} | {options.members} | " + " | ".join(map(str, counts)) + " |", flush=True)


if __name__ == "__main__":
    main()
