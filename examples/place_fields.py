"""Place fields with a speed filter, and a shift test of each.

python examples/place_fields.py [RECORDING.npz] [--figure fields.png]

A recording holds `time_s`, `x` and `y` for each frame, and `spike_time_s` and `spike_cell`.
"""

import argparse

import numpy as np

import glmjax as gj


def simulate(n_cells=8, n_frames=6000):
    """An animal wandering in a box at 10 frames a second. The last two cells have no field."""
    rng = np.random.default_rng(0)
    time = np.arange(n_frames) / 10
    velocity = [np.convolve(rng.normal(size=n_frames), np.hanning(25), "same") for _ in "xy"]
    x, y = np.abs(np.cumsum(velocity, axis=1) / 80 % 4 - 2) - 1
    center_x, center_y = rng.uniform(-0.6, 0.6, (2, n_cells, 1))
    rate = 8 * np.exp(-((x - center_x) ** 2 + (y - center_y) ** 2) / (2 * 0.25**2))
    rate[-2:] = 1.0
    counts = rng.poisson(rate / 10)
    cell, frame = (np.repeat(index.ravel(), counts.ravel()) for index in np.indices(counts.shape))
    return {"time_s": time, "x": x, "y": y, "spike_time_s": time[frame], "spike_cell": cell}


def main(path=None, figure=None, n_shifts=99):
    data = np.load(path) if path else simulate()

    time, position = data["time_s"], np.column_stack([data["x"], data["y"]])
    cells = gj.spikes.by_unit(data["spike_time_s"], data["spike_cell"])
    counts, frame = gj.spikes.at_frames(cells, time), np.median(np.diff(time))
    speed = np.linalg.norm(np.gradient(position, time, axis=0), axis=1)
    running = speed > np.quantile(speed, 0.25)
    model = gj.models.place_field
    fit = gj.fit(model, position, counts, family="poisson", exposure=frame, where=running)
    test = gj.shuffle_test(fit, n_shifts, kind="shift", min_shift=round(20 / frame), seed=0)
    is_place_cell = (gj.fdr(test.pvalue) < 0.05) & fit.converged

    print(fit.summary(), test, sep="\n\n")
    print(
        f"\n{is_place_cell.sum()} of {len(cells)} cells have a finite field that beats the shifts."
    )
    if figure:
        axes = fit.plot(members=np.argsort(~is_place_cell, kind="stable")[:8])
        axes[0].figure.savefig(figure, dpi=150)
    return fit, is_place_cell


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?")
    parser.add_argument("--figure", help="where to save a figure")
    main(**vars(parser.parse_args()))
