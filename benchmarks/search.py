"""How often a fit with no start ends worse than one from the true parameters.

    python benchmarks/search.py [--members 100] [--seed 1] [-k PATTERN]

A miss is a deviance, over the dispersion, more than 0.01 above that of the better of two fits from
the truth: glmjax's own, and SciPy's for the members that it is timed on. A spelling with bounds is
fitted with them and without.
"""

import argparse
import re
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import search_models
from jax.flatten_util import ravel_pytree
from scipy.optimize import least_squares

import glmjax as gj

TIMED = 10  # members that SciPy fits


def draw(rng, ranges, count):
    def one(ends):
        shape = (count, *np.shape(ends[0]))
        if isinstance(ends, list):
            return np.exp(rng.uniform(*np.log(ends), shape))
        return rng.uniform(*ends, shape)

    return {name: one(ends) for name, ends in ranges.items()}


def simulate(case, rng, members):
    truth = draw(rng, case.truth, members)
    with jax.enable_x64(True):
        mean = np.asarray(jax.jit(jax.vmap(lambda p: case.function(case.x, **p)))(truth)).T
    if case.noise == "binomial":
        return truth, rng.binomial(1, mean)
    return truth, rng.poisson(mean) if case.noise == "poisson" else rng.normal(mean, case.noise)


def residuals(case, y, mean):
    """Their squares sum to the deviance over the dispersion."""
    if not isinstance(case.noise, str):
        return (y - mean) / case.noise
    xlogy = jax.scipy.special.xlogy
    if case.noise == "binomial":
        half = -xlogy(y, mean) - xlogy(1 - y, 1 - mean)
    else:
        half = xlogy(y, y) - xlogy(y, mean) - y + mean
    return jnp.sign(y - mean) * jnp.sqrt(2 * jnp.where(mean > 0, half, 1e6) + 1e-12)


def by_scipy(case, bounds, truth, y):
    """The deviances of the first members, and the seconds for each, with a compiled Jacobian."""
    with jax.enable_x64(True):
        starts = [ravel_pytree({k: v[m] for k, v in truth.items()}) for m in range(TIMED)]
        unravel = starts[0][1]

        def errors(theta, y):
            return residuals(case, y, case.function(case.x, **unravel(theta)))

        def side(i, default):
            ends = {name: bounds.get(name, (None, None))[i] for name in truth}
            ends = {name: default if end is None else float(end) for name, end in ends.items()}
            return ravel_pytree({k: np.full(v.shape[1:], ends[k]) for k, v in truth.items()})[0]

        value, jacobian = jax.jit(errors), jax.jit(jax.jacfwd(errors))
        options = {"bounds": (side(0, -np.inf), side(1, np.inf)), "x_scale": "jac"}

        def fit(m):
            def slopes(*arguments):
                return np.nan_to_num(jacobian(*arguments))

            own = (y[:, m].astype(float),)
            return 2 * least_squares(value, starts[m][0], slopes, args=own, **options).cost

        fit(0)
        began = time.perf_counter()
        return np.array([fit(m) for m in range(TIMED)]), (time.perf_counter() - began) / TIMED


def measure(case, bounds, rng, members, has_peer):
    """The misses, the first call's time, a warm one's, and SciPy's for all members."""
    truth, y = simulate(case, rng, members)
    is_gaussian = not isinstance(case.noise, str)
    options = {"family": "gaussian" if is_gaussian else case.noise, "bounds": bounds}
    times = []
    for _ in range(1 + has_peer):
        began = time.perf_counter()
        fit = gj.fit(case.function, case.x, y, start=case.start, **options)
        times.append(time.perf_counter() - began)
    start = gj.each({name: np.moveaxis(values, 0, -1) for name, values in truth.items()})
    unit = case.noise**2 if is_gaussian else 1
    best = gj.fit(case.function, case.x, y, start=start, search=False, **options).deviance / unit
    seconds = np.nan
    if has_peer:
        theirs, seconds = by_scipy(case, bounds, truth, y)
        best[:TIMED] = np.fmin(best[:TIMED], theirs)
    return np.sum(~(fit.deviance / unit <= best + 0.01)), times[0], times[-1], seconds * members


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--members", type=int, default=100, help="for each spelling")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("-k", default="", help="only models whose name matches this pattern")
    parser.add_argument("--untimed", action="store_true", help="count the misses alone")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for title in ("DEVELOPMENT", "HELD_OUT"):
        print(
            f"\n{title}\n\n| Model | Fits | Missed | Without bounds | First call | Warm | SciPy |"
        )
        print("|---" * 7 + "|")
        for name, cases in getattr(search_models, title, {}).items():
            if not re.search(options.k, name):
                continue
            rng, rows = np.random.default_rng(options.seed), []
            for case in cases:
                for bounds in [case.bounds, {}][: 1 + bool(case.bounds)]:
                    has_peer = not rows and not options.untimed
                    rows.append(
                        (bool(bounds), *measure(case, bounds, rng, options.members, has_peer))
                    )
            missed = [sum(row[1] for row in rows), sum(row[1] for row in rows if not row[0])]
            times = [f"{seconds:.2f} s" for seconds in rows[0][2:]]
            cells = [name, len(rows) * options.members, *missed, *times]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
