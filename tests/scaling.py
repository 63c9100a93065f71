"""What the tests of schedules, executors, checkpoints and devices have in common."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import glmjax as gj


def regression(n_members=300, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 3))
    return X, rng.poisson(np.exp(1 + X @ rng.normal(0, 0.3, (3, n_members))))


def assert_same_fit(fit, expected):
    np.testing.assert_array_equal(fit.status, expected.status)
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(fit.stderr, expected.stderr, rtol=1e-8)


def start_python(code, *arguments, **environment):
    """Another process, which can import this module."""
    paths = os.pathsep.join(map(str, [Path(gj.__file__).parents[1], Path(__file__).parent]))
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": paths} | environment,
        stdout=subprocess.PIPE,
        text=True,
    )


def run_python(code, *arguments, **environment):
    with start_python(code, *arguments, **environment) as process:
        output, _ = process.communicate()
    assert process.returncode == 0
    return output
