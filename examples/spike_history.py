"""A GLM of one spike train with a stimulus filter and spike history, and its KS plot.

python examples/spike_history.py [RECORDING.npz] [--figure filters.png]

A recording holds `stimulus_volts`, an amplitude in bins of 1 ms, and `spike_time_s`.
"""

import argparse

import numpy as np

import glmjax as gj


def simulate(n_bins=10_000):
    """A receptor that follows its stimulus by 6 ms, and recovers slowly from each spike."""
    rng = np.random.default_rng(0)
    stimulus, lag = rng.normal(size=n_bins), np.arange(20)
    drive = np.convolve(stimulus, 0.6 * np.exp(-((lag - 6) ** 2) / 4))[:n_bins] - 1.5
    spikes = []
    for now, noise in enumerate(rng.logistic(size=n_bins)):
        if drive[now] > noise:
            spikes.append((now + 0.5) / 1000)
            after = drive[now + 1 : now + 21]
            after -= 6 * np.exp(-lag[: len(after)] / 3)
    return {"stimulus_volts": np.exp(stimulus), "spike_time_s": np.array(spikes)}


def main(path=None, figure=None):
    data = np.load(path) if path else simulate()

    level = np.log(data["stimulus_volts"])
    spikes = gj.spikes.binned(data["spike_time_s"], 0.001, 0, len(level) / 1000).counts
    sound, past = gj.basis.Lags(0, 19, 14, kind="bspline"), gj.basis.Lags(1, 30, 8)
    X = {"stimulus": sound.stimulus(level - level.mean()), "history": past.history(spikes)}
    # Neighbouring lags of a smooth stimulus are nearly collinear, which a faint ridge steadies.
    options = {"family": "binomial", "where": gj.basis.complete(X), "penalty": gj.Ridge(1e-4)}
    fit = gj.glm(X, spikes, **options)
    plain = gj.glm({"stimulus": X["stimulus"]}, spikes, **options)
    tests = {
        "stimulus alone": plain.time_rescaling(seed=0),
        "with history": fit.time_rescaling(seed=0),
    }

    print(fit.summary())
    for name, test in tests.items():
        print(f"KS test, {name}: D = {test.statistic:.3f}, p = {test.pvalue:.2g}")
    if figure:
        import matplotlib.pyplot as plt

        _, axes = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
        sound.filter(fit, "stimulus").plot(ax=axes[0], xlabel="Lag (ms)")
        past.filter(fit, "history").plot(ax=axes[1], xlabel="Lag (ms)")
        for name, test in tests.items():
            test.plot(ax=axes[2], name=name)
        axes[0].figure.savefig(figure, dpi=150)
    return fit, tests


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?")
    parser.add_argument("--figure", help="where to save a figure")
    main(**vars(parser.parse_args()))
