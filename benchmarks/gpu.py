"""Jobs for a GPU beside the same jobs on its host's CPU, from NumPy arrays to NumPy results.

python benchmarks/gpu.py [--scale 0.01] [job ...]

Each side of a job runs in a process of its own. With no GPU, only the CPU's side runs.
"""

import argparse
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import jax
import jax.numpy as jnp
import numpy as np
from jobs import DOSES, glm_data, tuning_data
from peers import hill_mean

import glmjax as gj


def scaled(count, scale):
    return max(round(count * scale), 2)


def tuning(rng, neurons, distinct=False):
    angle, counts = tuning_data(rng, neurons, distinct)
    return lambda: gj.fit(gj.models.von_mises, angle, counts, family="poisson").coef


def two_neurons(rng, scale):
    """von Mises, 2 neurons x 192 trials"""
    return tuning(rng, 2)


def neurons(rng, scale):
    """von Mises, 2,000 neurons x 192 trials, 16 directions"""
    return tuning(rng, scaled(2000, scale))


def distinct_angles(rng, scale):
    """von Mises, 100,000 neurons x 192 distinct angles"""
    return tuning(rng, scaled(100_000, scale), distinct=True)


def bootstrap(rng, scale):
    """von Mises, 1,000 neurons x 1,000 replicates"""
    fit = gj.fit(gj.models.von_mises, *tuning_data(rng, scaled(1000, scale)), family="poisson")
    return lambda: fit.bootstrap(1000, seed=0).confint()["gain"]


def hill_bootstrap(rng, scale):
    """Hill curve, 40 doses, 10,000 replicates"""
    fit = gj.fit(gj.models.hill, DOSES, rng.normal(hill_mean(DOSES, 0.1, 1, 1, 1.2), 0.05))
    return lambda: fit.bootstrap(scaled(10_000, scale), seed=0).stderr


def shared_design(rng, scale):
    """Poisson GLM, 100 neurons, 500,000 x 30 shared"""
    X, counts = glm_data(rng, 100, scaled(500_000, scale), 30)
    return lambda: gj.glm(X, counts, family="poisson").stderr


def one_glm(rng, scale):
    """One GLM, 1,000,000 x 50"""
    X, counts = glm_data(rng, 1, scaled(1_000_000, scale), 50)
    return lambda: gj.glm(X, counts[:, 0], family="poisson").stderr


def spot(x, height, center_x, center_y, width, floor):
    distance = (x[:, 0] - center_x) ** 2 + (x[:, 1] - center_y) ** 2
    return floor + height * jnp.exp(-distance / (2 * width**2))


def spots(rng, scale):
    """Ten million 5 x 5 Gaussian spots, from a given start"""
    count, pixels = scaled(10_000_000, scale), np.mgrid[:5, :5].reshape(2, -1).T.astype(float)
    centres = rng.uniform(1.5, 2.5, (2, count)).astype(np.float32)
    images = np.empty((25, count), np.float32)
    for row, (x, y) in enumerate(pixels.astype(np.float32)):
        distance = (x - centres[0]) ** 2 + (y - centres[1]) ** 2
        images[row] = 10 + 500 * np.exp(-distance / 2) + 5 * rng.standard_normal(count, np.float32)
    start = {"height": 450, "center_x": 2, "center_y": 2, "width": 1.1, "floor": 9}
    return lambda: gj.fit(spot, pixels, images, start=start).coef


def layer(x, weights, readout, bias):
    return jnp.tanh(x @ weights) @ readout + bias


def network(rng, scale):
    """Network of 121 parameters, 2 neurons x 100,000 rows"""
    X = rng.normal(size=(scaled(100_000, scale), 14))
    truth = {"weights": rng.normal(0, 0.4, (14, 8)), "readout": rng.uniform(0.5, 1, 8), "bias": 0}
    Y = rng.normal(np.tanh(X @ truth["weights"]) @ truth["readout"], 0.1, (2, len(X))).T
    start = {name: value + rng.normal(0, 0.05, np.shape(value)) for name, value in truth.items()}
    return lambda: gj.fit(layer, X, Y, start=start).coef


SMALL = [two_neurons, neurons, hill_bootstrap]
LARGE = [distinct_angles, bootstrap, spots, shared_design, one_glm, network]
JOBS = {job.__name__: job for job in SMALL + LARGE}


def measure(name, platforms, scale):
    """The first call's time, the median of two seconds of warm ones, and a sample of the answer."""
    jax.config.update("jax_platforms", platforms)
    warnings.simplefilter("ignore", gj.FitWarning)
    work, times = JOBS[name](np.random.default_rng(0), scale), []
    while len(times) < 2 or (len(times) < 10 and sum(times[1:]) < 2):
        start = time.perf_counter()
        answer = work()
        times.append(time.perf_counter() - start)
    return times[0], np.median(times[1:]), answer[:: max(len(answer) // 10_000, 1)]


def devices():
    return jax.default_backend(), jax.devices()[0].device_kind


def in_new_process(work, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full sizes")
    options = parser.parse_args()
    os.environ["TQDM_DISABLE"] = "1"
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"no such job: {', '.join(unknown)}")
    backend, card = in_new_process(devices)
    print(f"jax {jax.__version__}, {card}, {os.cpu_count()} cores, scale {options.scale}\n")
    print("| Job | CPU | First call | GPU | First call | Ratio | Answers that agree |")
    print("|---" * 7 + "|")
    for name in options.jobs:
        first, usual, expected = in_new_process(measure, name, "cpu", options.scale)
        cells = [JOBS[name].__doc__, f"{usual:.3g} s", f"{first:.3g} s"]
        if backend != "cpu":
            first, warm, found = in_new_process(measure, name, None, options.scale)
            agree = np.isclose(found, expected, rtol=1e-5, atol=1e-8, equal_nan=True).mean()
            cells += [f"{warm:.3g} s", f"{first:.3g} s", f"{usual / warm:.2g}x", f"{agree:.2%}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
