"""An onset latency with its confidence intervals, as in Figure 14.3 of Kass, Eden and Brown,
Analysis of Neural Data: a PSTH that is flat until tau and then rises as a quadratic.

    python examples/onset_latency.py                     # a simulated neuron
    python examples/onset_latency.py cockroach_odor      # a folder: recordings.csv, spikes.csv
    python examples/onset_latency.py --figure onset.png  # needs matplotlib
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import glmjax as gj

BIN_WIDTH = 0.01
EDGES = np.arange(-40, 61) * BIN_WIDTH
TIME = EDGES[:-1] + BIN_WIDTH / 2


def simulate():
    """Counts pooled over 20 trials of a neuron that starts to respond after 0.2 s."""
    rate = 15 + 1200 * np.maximum(TIME - 0.2, 0) ** 2
    counts = np.random.default_rng(0).poisson(20 * BIN_WIDTH * rate)
    return pd.DataFrame({"simulated": counts}), np.array([20])


def load(folder):
    """A pooled PSTH for each neuron and odour, from the opening of the valve, and its trials."""
    recordings = pd.read_csv(Path(folder) / "recordings.csv")
    spikes = pd.read_csv(Path(folder) / "spikes.csv").merge(recordings)
    counts, trials = {}, []
    for (recording, neuron), train in spikes.groupby(["recording", "neuron"]):
        times = train.spike_time_s - train.valve_open_s
        counts[f"{recording} {neuron}"] = np.histogram(times, EDGES)[0]
        trials.append(train.n_trials.iloc[0])
    return pd.DataFrame(counts), np.array(trials)


def main(path=None, figure=None, n_replicates=1000):
    counts, trials = load(path) if path else simulate()
    options = {"family": "poisson", "exposure": gj.each(trials * BIN_WIDTH)}

    # A quadratic describes only the rise, so each window ends at the response's peak. Choosing
    # it from the data would flatter a test, which therefore takes one window for all.
    peak = counts.rolling(5, center=True).mean()[TIME > 0.1].idxmax().to_numpy()
    rise = np.arange(len(TIME))[:, None] <= peak
    bounds = {"baseline": (0, None), "gain": (0, None), "tau": (0, TIME[-1])}
    whole = gj.fit(gj.models.onset, TIME, counts, bounds=bounds, **options)
    fit = gj.fit(gj.models.onset, TIME, counts, bounds=bounds, where=rise, **options)

    boot = fit.bootstrap(n_replicates, seed=0)
    tau, se = fit.params["tau"], boot.se["tau"]
    intervals = {
        "2 SE": np.column_stack([tau - 2 * se, tau + 2 * se]),
        "percentile": boot.confint()["tau"],
    }
    table = pd.DataFrame({"status": fit.status, "tau": tau, "se": se}, index=counts.columns)
    for name, ends in intervals.items():
        table[[f"{name} low", f"{name} high"]] = ends
    table["pvalue"] = gj.lrt(whole, simulate=max(n_replicates // 5, 20) - 1, seed=0).pvalue
    table["overdispersion"] = fit.overdispersion
    print("Latencies in seconds. They mean something only where the p-value shows a response.")
    print(table.round(3).to_string())

    if figure:
        best = int(np.nanargmax((fit.null_deviance - fit.deviance) * (fit.status == "converged")))
        ax = np.ravel(fit[best].plot(xlabel="Time (s)", ylabel="Rate (spikes/s)"))[0]
        top = ax.get_ylim()[1]
        for height, (name, ends) in zip((0.6, 0.5), intervals.items(), strict=True):
            ax.plot(ends[best], [height * top] * 2, marker="|", label=name)
        ax.axvline(tau[best], color="grey", linestyle=":")
        ax.legend(loc="upper left")
        ax.figure.savefig(figure, dpi=110)
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", help="a folder with recordings.csv and spikes.csv")
    parser.add_argument("--figure", help="where to save a figure of the clearest response")
    main(**vars(parser.parse_args()))
