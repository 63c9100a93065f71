"""Peak memory and time at the usual size and at ten times that, each in a process of its own.

python benchmarks/memory.py
"""

import resource
import subprocess
import sys
import time

import numpy as np

import glmjax as gj


def glm(rng, neurons, rows):
    X = rng.normal(size=(rows, 10))
    counts = np.empty((rows, neurons), np.uint8)
    for neuron in range(neurons):
        counts[:, neuron] = rng.poisson(np.exp(X[:, neuron % 10] / 3 - 2))
    return [X, counts], lambda: gj.glm(X, counts, family="poisson").deviance


def tuning(rng, neurons, rows):
    angle = np.arange(rows) % 16 * np.pi / 8
    counts = np.empty((rows, neurons), np.uint8)
    pref = rng.uniform(0, 6, neurons)
    for row in range(rows):
        counts[row] = rng.poisson(2 + 8 * np.exp(2 * (np.cos(angle[row] - pref) - 1)))
    return [counts], lambda: gj.fit(gj.models.von_mises, angle, counts, family="poisson").deviance


def bootstrap(rng, neurons, replicates):
    x = np.geomspace(0.01, 100, 40)
    y = rng.normal(1 / (1 + x[:, None]), 0.05, (40, neurons))
    return [y], lambda: gj.fit(gj.models.hill, x, y).bootstrap(replicates, seed=0).confint()


CASES = [
    ("Poisson GLM, {:,} neurons x {:,} bins of uint8", glm, (200, 60_000)),
    ("Poisson GLM, {:,} neurons x {:,} bins of uint8", glm, (200, 600_000)),
    ("von Mises, {:,} neurons x {:,} trials", tuning, (20_000, 192)),
    ("von Mises, {:,} neurons x {:,} trials", tuning, (200_000, 192)),
    ("Hill bootstrap, {:,} curves x {:,} replicates", bootstrap, (100, 1000)),
    ("Hill bootstrap, {:,} curves x {:,} replicates", bootstrap, (1000, 1000)),
]


def measure(name, make, size):
    inputs, work = make(np.random.default_rng(0), *size)
    work()
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10  # Linux counts in KiB
    held = sum(array.nbytes for array in inputs) / 2**20
    print(f"| {name.format(*size)} | {seconds:.2f} s | {held:.0f} MiB | {peak:.0f} MiB |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(*CASES[int(sys.argv[1])])
    else:
        print("| Job | Warm time | Inputs | Peak memory |\n|---|---|---|---|", flush=True)
        for number in range(len(CASES)):
            subprocess.run([sys.executable, __file__, str(number)], check=True)
