"""Each script runs in a fresh process, and each of its children ends itself by an alarm."""

import sys

import pytest
from scaling import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only there is fork the default")

ATTEMPT = """
import multiprocessing, signal

def run(call):
    signal.alarm(60)
    eval(call)

def attempt(call):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            pool.apply_async(run, [call]).get(60)
            print("works")
        except RuntimeError as error:
            print("refused" if "spawn" in str(error) else error)
"""


def test_child_fits_only_if_jax_had_not_started_and_can_always_use_numpy():
    script = """
import pickle
import jax.numpy as jnp
import glmjax as gj
from scaling import regression

X, Y = regression(2000)
attempt("gj.glm(X, Y[:, :300], family='poisson').aic")

linear = gj.glm(X, Y, family="poisson")
curve = gj.fit(lambda x, a, b: a * jnp.exp(b * x), X[:, 0], Y[:, 0], start={"a": 1, "b": 0})
attempt("gj.glm(X, Y, family='poisson')")
attempt("gj.fit(gj.Model(lambda x, a: a * x, start=lambda x, y: {'a': jnp.mean(y)}), X[:, 0], Y)")
attempt("linear.bootstrap(10, seed=0)")
attempt("linear.derive(lambda p: p['x0'] ** 2)")
attempt("curve.predict(X[:, 1])")

attempt("linear.simulate(seed=0), linear.predict(), pickle.loads(pickle.dumps(linear)).coef")
assert gj.glm(X, Y, family="poisson").converged.all()
"""
    assert run_python(ATTEMPT + script).split() == ["works", *5 * ["refused"], "works"]


def test_child_that_is_first_to_import_glmjax():
    script = """
import jax.numpy as jnp

def fit():
    import glmjax as gj
    gj.glm([[0.0], [1.0], [2.0]], [1.0, 3.0, 4.0])

attempt("jnp.ones(3).sum(), fit()")
jnp.ones(3).sum()
attempt("fit()")
"""
    assert run_python(ATTEMPT + script).split() == ["works", "refused"]
