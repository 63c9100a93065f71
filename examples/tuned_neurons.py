"""From a recording to a table of tuned neurons, with false-discovery control and intervals.

python examples/tuned_neurons.py                  # a simulated recording, half of it tuned
python examples/tuned_neurons.py trials.npz       # arrays `direction_deg` and `counts`
python examples/tuned_neurons.py --csv tuned.csv
"""

import argparse

import numpy as np
import pandas as pd

import glmjax as gj


def simulate(n_neurons):
    """Overdispersed counts in 12 trials of each of 16 directions. Even neurons are tuned."""
    rng = np.random.default_rng(0)
    direction = np.tile(np.arange(0, 360, 22.5), 12)
    baseline, gain, kappa, pref = rng.uniform([2, 8, 1, 0], [8, 30, 4, 360], (n_neurons, 4)).T
    gain[1::2] = 0
    rate = baseline + gain * np.exp(kappa * (np.cos(np.radians(direction[:, None] - pref)) - 1))
    return direction, rng.poisson(0.5 * rate * rng.gamma(5, 1 / 5, rate.shape)), 0.5


def load(path):
    data = np.load(path)
    return data["direction_deg"], data["counts"], data.get("window_s", 1.0)


def main(path=None, csv=None, n_neurons=60, n_replicates=999, q=0.05):
    direction, counts, seconds = load(path) if path else simulate(n_neurons)
    angle = np.radians(direction)
    fit = gj.fit(gj.models.von_mises, angle, counts, family="poisson", exposure=seconds)

    # Real counts vary more than Poisson ones. Permuting and resampling trials allows for that.
    test = gj.shuffle_test(fit, n_replicates, kind="permute", seed=0)
    adjusted = gj.fdr(test.pvalue)
    is_tuned = adjusted <= q
    print(f"{is_tuned.sum()} of {len(fit)} neurons are tuned at a false discovery rate of {q:.0%}.")
    if not is_tuned.any():
        return pd.DataFrame()

    tuned = fit[is_tuned]
    boot = tuned.bootstrap(n_replicates, "cases", strata=direction, seed=0)
    ends, peak = boot.confint(), boot.derive(lambda p: p["baseline"] + p["gain"])
    table = pd.DataFrame(
        {"status": tuned.status, "adjusted_p": adjusted[is_tuned]},
        index=pd.Index(np.flatnonzero(is_tuned), name="neuron"),
    )
    for name, value, interval in [
        ("pref_deg", np.degrees(tuned.params["pref"]), np.degrees(ends["pref"])),
        ("kappa", tuned.params["kappa"], ends["kappa"]),
        ("peak_rate", peak.value, peak.confint()),
    ]:
        table[[name, f"{name}_low", f"{name}_high"]] = np.column_stack([value, interval])
    table["overdispersion"], table["failed"] = tuned.overdispersion, boot.failed
    print(table.to_string(max_rows=20, float_format="{:.3g}".format))
    if csv:
        table.to_csv(csv)
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", help="an .npz with direction_deg and counts")
    parser.add_argument("--csv", help="where to save the whole table")
    main(**vars(parser.parse_args()))
