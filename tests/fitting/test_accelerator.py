"""An accelerator's sizes give a CPU's answers. Its memory is pretended, so these run anywhere."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scaling import assert_same_fit, regression

import glmjax as gj
from glmjax.fitting import dispatch, strategy
from glmjax.fitting.solver import Solver
from glmjax.settings import own_settings

ANGLES = np.tile(np.arange(16), 12) * np.pi / 8


@pytest.fixture
def pretend(monkeypatch):
    """Sets the device's memory in GiB, where 0 stands for a CPU."""
    return lambda size: monkeypatch.setattr(strategy, "_device_bytes", lambda: size * 2**30)


def tuning_fit(neurons, angles=ANGLES, **options):
    rng = np.random.default_rng(3)
    mean = 2 + 9 * np.exp(2 * (np.cos(angles[:, None] - rng.uniform(0, 6, neurons)) - 1))
    return gj.fit(gj.models.von_mises, angles, rng.poisson(mean), family="poisson", **options)


def long_regression():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(40_000, 14))
    return gj.glm(X, rng.poisson(np.exp(X @ rng.normal(0, 0.1, (14, 20)))), family="poisson")


@pytest.mark.parametrize(
    "fit",
    [lambda: tuning_fit(20), lambda: gj.glm(*regression(1500), family="poisson"), long_regression],
    ids=["curves", "short designs", "a long design"],
)
def test_fits_are_those_of_a_cpu(fit, pretend):
    pretend(0)
    expected = fit()
    pretend(60)
    found = fit()
    np.testing.assert_array_equal(found.status, expected.status)
    assert_allclose(found.coef, expected.coef, rtol=1e-8, atol=1e-11)
    assert_allclose(found.stderr, expected.stderr, rtol=1e-5)
    assert_allclose(found.deviance, expected.deviance, rtol=1e-10)


@pytest.mark.parametrize(("members", "n"), [(1, 12_000), (40, 300)])
def test_a_seed_gives_the_replicates_of_a_cpu(members, n, pretend):
    pretend(0)
    fit = gj.glm(*regression(members), family="poisson")
    expected = fit.bootstrap(n, seed=2).coef
    pretend(60)
    assert_allclose(fit.bootstrap(n, seed=2).coef, expected, rtol=1e-8, atol=1e-11)


def test_a_few_tasks_of_a_wide_chunk_run_as_they_do_among_many(pretend):
    problem = gj.glm(*regression(50), family="poisson").problem.take(np.arange(5000) % 50)
    pretend(60)
    with own_settings():
        solver = Solver(problem)
        many, few = (solver.run(np.arange(count), np.zeros((count, 4))) for count in (5000, 7))
    assert solver.sizes.tasks > 10_000
    assert_allclose(few.polished, many.polished[:7], rtol=1e-9)


def test_sizes_follow_the_job(pretend):
    few = tuning_fit(2).problem.pooled()
    many = few.take(np.zeros(200_000, int))
    pretend(0)
    usual = strategy.sizes(few)
    assert strategy.sizes(many) == usual
    pretend(60)
    assert strategy.sizes(few).members <= usual.members
    assert strategy.sizes(few).tasks <= usual.tasks
    assert strategy.sizes(many).lanes >= 100 * usual.lanes


@pytest.mark.parametrize("memory", [6, 60])
def test_the_lanes_jacobians_take_little_of_the_memory(memory, pretend):
    problem = tuning_fit(2).problem
    long = problem.take_rows(np.arange(100_000) % 192).take(np.zeros(500, int))
    pretend(memory)
    jacobians = strategy.sizes(long).lanes * long.n_rows * long.parameters.size * 8
    assert jacobians < memory * 2**30 / 400


def test_a_long_shared_design_is_sent_once(pretend):
    problem = long_regression().problem.take(np.zeros(100, int))
    pretend(60)
    assert dispatch.chunks(problem) == [slice(0, 100)]


def test_a_checkpoint_resumes_on_another_kind_of_device(pretend, tmp_path):
    def job():
        fit = gj.glm(*regression(3000), family="poisson", checkpoint=tmp_path)
        return fit, fit[:30].bootstrap(400, seed=0, checkpoint=tmp_path).coef

    pretend(0)
    expected = job()
    sorted(tmp_path.glob("bootstrap-*"))[-1].unlink()
    pretend(60)
    found = job()
    assert_same_fit(found[0], expected[0])
    assert_allclose(found[1], expected[1], rtol=1e-8, atol=1e-11)


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="it needs an accelerator")
def test_the_cpu_beside_an_accelerator_takes_its_own_sizes(monkeypatch):
    lanes, solve = set(), dispatch.fit_curve

    def watched(problem):
        lanes.add(strategy.sizes(problem).lanes)
        return solve(problem)

    expected = tuning_fit(300)
    monkeypatch.setattr(dispatch, "fit_curve", watched)
    found = tuning_fit(300, devices="cpu")
    assert lanes == {64}
    assert_allclose(found.deviance, expected.deviance, rtol=1e-10)
