"""Random hard fits, checked against SciPy and statsmodels: is anything wrong called converged?

    python benchmarks/soak.py [--fits 100000] [--seed 1]

GLMs have tiny samples, sparse responses, columns scaled by up to 1e6 either way, and nearly
collinear columns. Their verdict on separation is compared with a linear program's, and their
estimates and errors with statsmodels' on orthonormal columns. Curves have few points, little
signal and arbitrary units, and SciPy tries to improve on them from our estimate and the truth.
"""

import argparse
import warnings
from collections import Counter

import numpy as np
import peers
import statsmodels.api as sm
from scipy import optimize

import glmjax as gj

ROWS, WIDTH = 32, 3
LINKS = sm.families.links
GLMS = {
    ("poisson", "log"): sm.families.Poisson(),
    ("binomial", "logit"): sm.families.Binomial(),
    ("binomial", "probit"): sm.families.Binomial(LINKS.Probit()),
    ("binomial", "cloglog"): sm.families.Binomial(LINKS.CLogLog()),
    ("gamma", "log"): sm.families.Gamma(LINKS.Log()),
    ("gaussian", "identity"): sm.families.Gaussian(),
}


def random_glm(rng, family, reference):
    n = rng.choice([6, 8, 12, 20, ROWS])
    X = rng.normal(size=(n, WIDTH))
    X = np.where(rng.random(WIDTH) < 0.3, rng.uniform(0, 1) < X, X)
    mean = reference.link.inverse(X @ rng.normal(0, 0.8, WIDTH) + rng.uniform(-2, 1.5))
    if rng.random() < 0.25:
        X[:, 2] = X[:, 1] + 10 ** rng.uniform(-6, -1) * X[:, 2]
    X = (X + (rng.random(WIDTH) < 0.15) * 1024) * 2.0 ** rng.integers(-20, 21, WIDTH)
    y = {
        "poisson": lambda: rng.poisson(mean),
        "binomial": lambda: rng.binomial(1, mean),
        "gamma": lambda: rng.gamma(2, mean) * 10 ** rng.uniform(-6, 6),
        "gaussian": lambda: rng.normal(mean) * 10 ** rng.uniform(-6, 6),
    }[family]()
    return X, y.astype(float)


def is_separated(columns, y, family):
    """Whether some direction improves the fit of a row on the edge, and harms no row."""
    if family not in ("poisson", "binomial"):
        return False
    sign = np.where(y == 0, -1.0, 1.0 if family == "binomial" else 0.0)
    edge, inner = sign[sign != 0, None] * columns[sign != 0], columns[sign == 0]
    best = optimize.linprog(
        -edge.sum(0), -edge, np.zeros(len(edge)), inner, np.zeros(len(inner)), (-1, 1)
    )
    return -best.fun > 1e-6


def judge_glm(X, y, family, reference, status, coef, stderr, deviance):
    design = sm.add_constant(X, has_constant="add")
    lengths = np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    left, values, right = np.linalg.svd(design / lengths, full_matrices=False)
    if ((values > 1e-14) & (values < 1e-9)).any():
        return "rank not decidable"
    columns = left[:, values > 1e-12]
    expected = "converged" if len(columns.T) > WIDTH else "unidentified"
    expected = "diverged" if is_separated(columns, y, family) else expected
    eta = design @ np.nan_to_num(coef)
    mean = reference.link.inverse(eta)
    to_edge = {"poisson": mean, "binomial": np.minimum(mean, 1 - mean)}.get(
        family, np.ones(1)
    ).min()
    if status == "diverged" != expected and to_edge < 1e-7:
        return "diverged; separated only to rounding"
    if status != expected:
        return f"FAULT: {status}, not {expected}"
    if status != "converged":
        return status
    change = right.T / values / lengths[:, None]
    start = values * (right @ (coef * lengths))
    try:
        theirs = sm.GLM(y, columns, reference).fit(start, maxiter=3, tol=0)
        errors = np.linalg.norm(change @ np.linalg.cholesky(theirs.cov_params()), axis=1)
    except ValueError:
        return "converged; statsmodels failed"
    if theirs.deviance < deviance * (1 - 1e-6) - 1e-7 * theirs.scale:
        return "FAULT: converged, but statsmodels goes lower"
    if np.allclose(stderr, errors, rtol=1e-3) and np.all(
        abs(change @ theirs.params - coef) < 1e-4 * errors
    ):
        return "converged"
    if to_edge < 1e-14:
        return "converged; statsmodels clips a mean"
    return "FAULT: converged, but statsmodels differs"


def soak_glms(rng, count):
    for (family, link), reference in GLMS.items():
        cases = [random_glm(rng, family, reference) for _ in range(count // len(GLMS))]
        X, Y = np.zeros((ROWS, WIDTH, len(cases))), np.full((ROWS, len(cases)), np.nan)
        for m, (columns, y) in enumerate(cases):
            X[: len(y), :, m], Y[: len(y), m] = columns, y
        fit = gj.glm(gj.each(X), Y, family=family, link=link)
        for case, *found in zip(cases, fit.status, fit.coef, fit.stderr, fit.deviance, strict=True):
            yield f"{family}, {link}", judge_glm(*case, family, reference, *found), case


def bump_mean(x, baseline, gain, center, width):
    return baseline + gain * np.exp(-(((x - center) / width) ** 2) / 2)


def random_curves(rng, count):
    """The model, its NumPy twin, x, the family, the true parameters and the bounds."""

    def sizes(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high), count))

    unit, size, free = 10 ** rng.uniform(-9, 6), 10 ** rng.uniform(-6, 6), (None, None)
    angles = np.tile(np.arange(8), rng.integers(1, 4)) * np.pi / 4
    truth = [sizes(0.02, 5), sizes(0.1, 30), sizes(0.3, 10), rng.uniform(0, 6.28, count)]
    yield gj.models.von_mises, peers.tuning_mean, angles, "poisson", truth, peers.TUNING_BOUNDS, 1
    truth = [size * sizes(0.1, 3), size * sizes(5, 50), unit * sizes(3, 300), sizes(0.5, 4)]
    bounds = [free, free, (1e-12, None), (1e-12, None)]
    doses = unit * np.geomspace(1, 1000, rng.integers(7, 17))
    yield gj.models.hill, peers.hill_mean, doses, "gaussian", truth, bounds, size
    truth = [size * sizes(0.1, 3), size * sizes(3, 50), unit * sizes(3, 9), unit * sizes(0.7, 3)]
    places = unit * np.linspace(0, 12, rng.integers(9, 17))
    yield gj.models.gaussian_bump, bump_mean, places, "gaussian", truth, [free] * 4, size


def judge_curve(mean, x, y, family, truth, bounds, noise, status, coef, deviance):
    def loss(theta):
        if family == "poisson":
            return peers.poisson_deviance(y, mean(x, *theta))
        return (((y - mean(x, *theta)) / noise) ** 2).sum()

    if status not in ("converged", "boundary"):
        return status
    if abs(loss(coef) - deviance / noise**2) > 1e-6:
        return "FAULT: the deviance is not that of the estimates"
    if loss(coef) > loss(truth) + 1e-6:
        return "FAULT: converged, but the true parameters are better"
    scale = np.ones(4) if family == "poisson" else np.abs(coef)
    nearby = [
        (max(c - 0.01, b[0] or -np.inf), min(c + 0.01, b[1] or np.inf))
        for c, b in zip(
            coef / scale, [(1e-300, b[1]) if b[0] is not None else b for b in bounds], strict=True
        )
    ]
    if (
        optimize.minimize(lambda u: loss(u * scale), coef / scale, bounds=nearby).fun
        < loss(coef) - 1e-6
    ):
        return "FAULT: converged, but SciPy goes lower nearby"
    return status


def soak_curves(rng, count, batch=250):
    for _ in range(max(count // (3 * batch), 1)):
        for model, mean, x, family, truth, bounds, noise in random_curves(rng, batch):
            expected = mean(x[:, None], *truth)
            Y = rng.poisson(expected) if family == "poisson" else rng.normal(expected, noise)
            fit = gj.fit(model, x, Y, family=family)
            for y, true, *found in zip(
                Y.T, np.transpose(truth), fit.status, fit.coef, fit.deviance, strict=True
            ):
                yield (
                    model.name,
                    judge_curve(mean, x, y, family, true, bounds, noise, *found),
                    (x, y),
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fits", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rng, counts = np.random.default_rng(options.seed), Counter()
    for soak, share in [(soak_glms, 0.6), (soak_curves, 0.405)]:
        for name, outcome, case in soak(rng, int(share * options.fits)):
            counts[name, str(outcome)] += 1
            if outcome.startswith("FAULT") and counts[name, outcome] <= 2:
                print(name, outcome, [array.tolist() for array in case], flush=True)
    for (name, outcome), count in sorted(counts.items()):
        print(f"| {name} | {outcome} | {count} |")
    return any(outcome.startswith("FAULT") for _, outcome in counts)


if __name__ == "__main__":
    raise SystemExit(main())
