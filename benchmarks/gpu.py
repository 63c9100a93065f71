"""Three large jobs for a GPU, transfers included. They run on whatever device JAX has.

python benchmarks/gpu.py [--scale 0.01]
"""

import argparse
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jobs import glm_data, tuning_data

import glmjax as gj


def bootstrap(rng, scale):
    neurons = max(round(1000 * scale), 2)
    fit = gj.fit(gj.models.von_mises, *tuning_data(rng, neurons), family="poisson")
    return 1000 * neurons, lambda: fit.bootstrap(1000, seed=0).confint()


def shared_design(rng, scale):
    X, counts = glm_data(rng, 100, round(500_000 * scale), 30)
    return 100, lambda: gj.glm(X, counts, family="poisson").stderr


def spot(x, height, center_x, center_y, width, floor):
    distance = (x[:, 0] - center_x) ** 2 + (x[:, 1] - center_y) ** 2
    return floor + height * jnp.exp(-distance / (2 * width**2))


def spots(rng, scale):
    """Gpufit's job: 5 x 5 pixels, five parameters, least squares from a given start."""
    count, pixels = round(10_000_000 * scale), np.mgrid[:5, :5].reshape(2, -1).T.astype(float)
    centres = rng.uniform(1.5, 2.5, (2, count)).astype(np.float32)
    images = np.empty((25, count), np.float32)
    for row, (x, y) in enumerate(pixels):
        distance = (x - centres[0]) ** 2 + (y - centres[1]) ** 2
        images[row] = rng.normal(10 + 500 * np.exp(-distance / 2), 5)
    start = {"height": 450, "center_x": 2, "center_y": 2, "width": 1.1, "floor": 9}
    return count, lambda: gj.fit(spot, pixels, images, start=start).coef


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full sizes")
    scale = parser.parse_args().scale
    warnings.simplefilter("ignore", gj.FitWarning)
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    for make in (bootstrap, shared_design, spots):
        count, work = make(np.random.default_rng(0), scale)
        times = []
        for _ in range(2):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        print(
            f"{make.__name__}: {count:,} fits, first call {times[0]:.2f} s, "
            f"warm {times[1]:.2f} s, {count / times[1]:,.0f} fits/s"
        )


if __name__ == "__main__":
    main()
