"""How often 95% intervals cover the truth, and 5% tests reject a true null, in simulated data.

    python benchmarks/calibration.py                       every case, as Markdown tables
    python benchmarks/calibration.py hill onset --out results.json

`--out` saves each case as it finishes, and cases already in that file are not run again.
"""

import argparse
import json
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import signal, special

import glmjax as gj

ANGLE = np.tile(np.arange(16) * np.pi / 8, 12)
DOSE = np.geomspace(0.01, 100, 40)
TIME = np.arange(60) * 0.005
X = np.random.default_rng(0).normal(size=(200, 2))
NULL_REPLICATES = 19  # any n that makes (n + 1)/20 whole can give a level of exactly 5%


class Case(NamedTuple):
    model: Any  # None for a GLM
    x: np.ndarray
    family: str
    truth: dict

    def simulate(self, rng, n_sets):
        if self.model is None:
            intercept, *slopes = self.truth.values()
            mean = special.expit(intercept + self.x @ slopes)
        else:
            with jax.enable_x64(True):
                mean = np.asarray(self.model(self.x, **self.truth))
        mean = np.repeat(mean[:, None], n_sets, axis=1)
        if self.family == "gaussian":
            return rng.normal(mean, 0.05)
        return rng.poisson(mean) if self.family == "poisson" else rng.binomial(1, mean)

    def fit(self, y, **options):
        options = {"family": self.family, "progress": False} | options
        if self.model is None:
            return gj.glm(self.x, y, **options)
        return gj.fit(self.model, self.x, y, **options)

    def with_truth(self, **values):
        return self._replace(truth=self.truth | values)


LOGISTIC = Case(None, X, "binomial", {"intercept": -0.5, "x0": 1.0, "x1": 0.0})
NEURON = Case(
    gj.models.von_mises, ANGLE, "poisson", {"baseline": 2.0, "gain": 8.0, "kappa": 2.0, "pref": 0.0}
)
HILL = Case(gj.models.hill, DOSE, "gaussian", {"bottom": 0.1, "top": 1.0, "ic50": 1.0, "hill": 1.2})
ONSET = Case(gj.models.onset, TIME, "poisson", {"baseline": 8.0, "gain": 2500.0, "tau": 0.15})
INTERVALS = {
    "logistic": LOGISTIC,
    "hill": HILL,
    "von_mises_at_wrap": NEURON,
    "von_mises_low_baseline": NEURON.with_truth(baseline=0.02, pref=2.0),
    "onset": ONSET,
}


def covers(ends, truth, period):
    low, high = ends.T
    if period:
        return (truth - low) % period <= high - low
    return (low <= truth) & (truth <= high)


def coverage(case, rng, n_sets, n_replicates):
    """Every data set counts, whatever its status. An interval that is NaN has missed."""
    fit = case.fit(case.simulate(rng, n_sets))
    parametric = fit.bootstrap(n_replicates, seed=1)
    cases = fit.bootstrap(n_replicates, "cases", seed=2)
    intervals = {
        "Wald": fit.confint(method="wald"),
        "profile": fit.confint(method="profile"),
        "percentile": parametric.confint(),
        "basic": parametric.confint(method="basic"),
        "BCa": parametric.confint(method="bca"),
        "cases percentile": cases.confint(),
        "cases BCa": cases.confint(method="bca"),
    }
    periods = {} if case.model is None else case.model.periodic
    rows = {
        name: {
            method: covers(ends[name], truth, periods.get(name)).mean()
            for method, ends in intervals.items()
        }
        for name, truth in case.truth.items()
    }
    statuses = dict(zip(*np.unique(fit.status, return_counts=True), strict=True))
    return {
        "rows": rows,
        "statuses": {str(status): int(count) for status, count in statuses.items()},
        "failed": float(max(parametric.failed.mean(), cases.failed.mean())),
    }


def against_constant(fit, kinds=("permute",)):
    pvalues = {
        "asymptotic": gj.lrt(fit, simulate=False).pvalue,
        "refitted": gj.lrt(fit, simulate=NULL_REPLICATES, seed=3).pvalue,
    }
    for kind in kinds:
        pvalues[kind] = gj.shuffle_test(fit, NULL_REPLICATES, kind=kind, seed=4).pvalue
    return pvalues


def against_value(case, name, rng, n_sets):
    y = case.simulate(rng, n_sets)
    fits = case.fit(y, fixed={name: case.truth[name]}), case.fit(y)
    return {
        "asymptotic": gj.lrt(*fits, simulate=False).pvalue,
        "refitted": gj.lrt(*fits, simulate=NULL_REPLICATES, seed=3).pvalue,
    }


def flat(case, rng, n_sets, **values):
    return against_constant(case.fit(case.with_truth(**values).simulate(rng, n_sets)))


def overdispersed(family, rng, n_sets):
    """Flat, with a mean of 4 and a variance of 8."""
    y = rng.negative_binomial(4, 0.5, (len(ANGLE), n_sets))
    return against_constant(NEURON.fit(y, family=family))


def autocorrelated(rng, n_sets):
    """A rate that drifts slowly, and a covariate that drifts on its own."""
    drift = signal.lfilter([0.44], [1, -0.9], rng.normal(size=(1100, n_sets + 1)), axis=0)[100:]
    y = rng.poisson(np.exp(drift[:, 1:] / 2))
    fit = gj.glm(drift[:, :1], y, family="poisson", progress=False)
    robust = gj.glm(drift[:, :1], y, family="poisson", cov=gj.HAC(40), progress=False)
    return against_constant(fit, ("permute", "shift")) | {"Rao-Scott": gj.lrt(robust).pvalue}


def clustered(rng, n_sets):
    """Forty groups of ten counts, whose rate and two covariates each vary by group."""
    group = np.arange(400) // 10
    X = rng.normal(size=(40, 2))[group]
    y = rng.poisson(np.exp(1 + rng.normal(0, 0.5, (40, n_sets))[group]))
    plain, robust = (gj.glm(X, y, family="poisson", cov=c) for c in ("expected", gj.Cluster(group)))
    return {"asymptotic": gj.lrt(plain).pvalue, "Rao-Scott": gj.lrt(robust).pvalue}


NULLS = {
    "logistic_slope": lambda *a: against_value(LOGISTIC, "x1", *a),
    "hill_slope": lambda *a: against_value(HILL, "hill", *a),
    "flat_neuron": lambda *a: flat(NEURON, *a, baseline=4.0, gain=0.0),
    "flat_sparse_neuron": lambda *a: flat(NEURON, *a, baseline=0.2, gain=0.0),
    "flat_overdispersed_as_poisson": lambda *a: overdispersed("poisson", *a),
    "flat_overdispersed_as_quasipoisson": lambda *a: overdispersed("quasipoisson", *a),
    "clustered": clustered,
    "autocorrelated": autocorrelated,
    "no_onset": lambda *a: flat(ONSET, *a, gain=0.0),
    "flat_hill": lambda *a: flat(HILL, *a, bottom=1.0),
}
SLOW_NULLS = ("autocorrelated", "no_onset", "flat_hill")  # these take --sets data sets


def run(name, n_sets, n_null_sets, n_replicates):
    rng, started = np.random.default_rng(list(name.encode())), time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)
        if name in INTERVALS:
            result = coverage(INTERVALS[name], rng, n_sets, n_replicates)
            result |= {"sets": n_sets, "replicates": n_replicates}
        else:
            n_sets = n_sets if name in SLOW_NULLS else n_null_sets
            pvalues = NULLS[name](rng, n_sets)
            rejections = {method: (p <= 0.05).mean() for method, p in pvalues.items()}
            result = {"rows": {"": rejections}, "sets": n_sets}
    return result | {"cpu_seconds": round(time.process_time() - started)}


def markdown(results, low, high):
    """Percentages, in bold outside the range."""
    rows = {
        f"{case} {name}".strip(): values
        for case, result in results.items()
        for name, values in result["rows"].items()
    }
    methods = list(dict.fromkeys(method for values in rows.values() for method in values))

    def cell(share):
        text = str(round(100 * share, 1))
        return text if low / 100 <= share <= high / 100 else f"**{text}**"

    lines = [["case", *methods], ["---"] * (1 + len(methods))]
    lines += [[k, *(cell(v[m]) if m in v else "" for m in methods)] for k, v in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main(names=(), n_sets=2000, n_null_sets=10_000, n_replicates=499, out=None):
    results = json.loads(out.read_text()) if out and out.exists() else {}
    for name in names or [*INTERVALS, *NULLS]:
        if name not in results:
            results[name] = run(name, n_sets, n_null_sets, n_replicates)
            print(name, {k: v for k, v in results[name].items() if k != "rows"}, flush=True)
        if out:
            out.write_text(json.dumps(results, indent=1))
    for cases, limits in [(INTERVALS, (93, 97)), (NULLS, (4, 6))]:
        if done := {name: results[name] for name in cases if name in results}:
            print("\n" + markdown(done, *limits))
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=", ".join([*INTERVALS, *NULLS]))
    parser.add_argument("--sets", dest="n_sets", type=int, default=2000)
    parser.add_argument("--null-sets", dest="n_null_sets", type=int, default=10_000)
    parser.add_argument("--replicates", dest="n_replicates", type=int, default=499)
    parser.add_argument("--out", type=Path)
    main(**vars(parser.parse_args()))
