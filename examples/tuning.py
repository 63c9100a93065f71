"""Fit a von Mises tuning curve to every neuron of a recording.

python examples/tuning.py                      # a simulated recording
python examples/tuning.py trials.npz           # arrays `direction_deg` and `counts`
python examples/tuning.py --figure tuning.png  # needs matplotlib
"""

import argparse
import time

import numpy as np

import glmjax as gj


def simulate(n_neurons):
    """Spike counts in 12 half-second trials of each of 16 directions."""
    rng = np.random.default_rng(0)
    direction = np.tile(np.arange(0, 360, 22.5), 12)
    baseline, gain, kappa, pref = rng.uniform([1, 5, 1, 0], [8, 40, 6, 360], (n_neurons, 4)).T
    rate = baseline + gain * np.exp(kappa * (np.cos(np.radians(direction[:, None] - pref)) - 1))
    return direction, rng.poisson(rate * 0.5), 0.5


def load(path):
    data = np.load(path)
    return data["direction_deg"], data["counts"], data.get("window_s", 1.0)


def main(path=None, figure=None, n_neurons=2000):
    direction, counts, seconds = load(path) if path else simulate(n_neurons)
    angle = np.radians(direction)

    times = []
    for _ in range(2):
        began = time.perf_counter()
        fit = gj.fit(gj.models.von_mises, angle, counts, family="poisson", exposure=seconds)
        times.append(time.perf_counter() - began)
    print(fit.summary())
    print(
        f"\n{counts.shape[1]:,} neurons: {times[0]:.2f} s for the first call, which compiles, "
        f"and {times[1]:.2f} s for the next."
    )

    if figure:
        best = np.argsort(fit.deviance - fit.null_deviance)[:8] if path else np.arange(8)
        axes = fit.plot(members=best, xlabel="Direction (rad)", ylabel="Rate (spikes/s)")
        axes.flat[0].figure.savefig(figure, dpi=110)
    return fit


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", help="an .npz with direction_deg and counts")
    parser.add_argument("--figure", help="where to save a figure of eight neurons")
    main(**vars(parser.parse_args()))
