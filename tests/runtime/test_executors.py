import contextlib
import multiprocessing
import os
import pickle
import signal
import time
import uuid
from concurrent.futures import Executor, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from scaling import assert_same_fit, regression

import glmjax as gj
from glmjax.fitting import dispatch
from glmjax.runtime.schedule import Schedule

SPAWN = multiprocessing.get_context("spawn")


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health routes still listen
        memory_limit=None,
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(1, SPAWN) as pool:
        yield pool


class Relay(Executor):
    """Weighs what is sent to a pool, and can hide this machine's files from it."""

    def __init__(self, pool, shares_files):
        self.pool, self.shares_files, self.sent = pool, shares_files, 0

    def submit(self, function, *arguments):
        if not self.shares_files:
            arguments = [a / "absent" if isinstance(a, Path) else a for a in arguments]
        self.sent += len(pickle.dumps(arguments))
        return self.pool.submit(function, *arguments)


class Stamped:
    """Gets a new stamp each time that it is unpickled."""

    def __reduce__(self):
        return uuid.uuid4, ()


def test_cluster_listens_on_loopback_only(client):
    import psutil  # comes with Dask

    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_each_worker_opens_shared_data_once(client):
    def work(shared, job):
        time.sleep(0.02)
        return os.getpid(), shared[0], shared[1][job]

    data = np.arange(10.0**6)
    results = list(Schedule(False, executor=client).map(work, (Stamped(), data), range(30)))
    pids, stamps, values = zip(*results, strict=True)
    assert list(values) == list(range(30))
    assert os.getpid() not in pids
    assert len(set(stamps)) == len(set(pids))


def test_fit_survives_a_killed_worker(client, tmp_path, monkeypatch):
    expected, token = gj.glm(*regression(), family="poisson"), tmp_path / "token"
    token.touch()
    parent = os.getpid()

    def fatal(*arguments):
        """The worker that takes the token dies with its chunk under way."""
        assert os.getpid() != parent
        with contextlib.suppress(FileNotFoundError):
            token.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return dispatch._solve_chunk(*arguments)  # on a worker, the real one

    monkeypatch.setattr(dispatch, "_solve_chunk", fatal)
    assert_same_fit(gj.glm(*regression(), family="poisson", executor=client), expected)
    assert not token.exists()


def test_error_on_a_worker_reaches_the_caller(client):
    with pytest.raises(ZeroDivisionError):
        list(Schedule(executor=client).map(lambda top, job: top / job, 1, [2, 0, 3]))


@pytest.mark.parametrize("shares_files, most_copies", [(True, 0), (False, 4)])
def test_pool_is_not_sent_the_data_with_every_job(pool, shares_files, most_copies):
    relay, data = Relay(pool, shares_files), np.arange(10.0**5) + shares_files
    relay._max_workers = 1
    results = Schedule(False, executor=relay).map(lambda shared, job: shared[job], data, range(40))
    assert list(results) == list(data[:40])
    assert relay.sent // data.nbytes <= most_copies


def test_function_that_workers_cannot_import(pool):
    notebook = {"__name__": "__main__", "jnp": jnp, "RATE": 0.5}
    exec("def decay(t, size, tau): return size * jnp.exp(-RATE * t / tau)", notebook)
    t = np.linspace(0, 5, 40)
    y = 3 * np.exp(-t / 4)[:, None] + np.random.default_rng(0).normal(0, 0.1, (40, 5))
    options = {"start": {"size": 1.0, "tau": 1.0}}
    fit = gj.fit(notebook["decay"], t, y, executor=pool, **options)
    assert_same_fit(fit, gj.fit(notebook["decay"], t, y, **options))
    np.testing.assert_allclose(fit.params["tau"], 2, rtol=0.1)


def test_devices_do_not_go_with_other_processes(pool):
    with pytest.raises(ValueError, match="not both"):
        Schedule(devices=1, executor=pool)


def test_pool_with_a_dead_worker_raises_and_its_checkpoint_resumes(tmp_path):
    parent = os.getpid()

    def work(_, job):
        if job == 2 and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return (np.array(os.getpid() == parent),)

    with ProcessPoolExecutor(1, SPAWN) as doomed, pytest.raises(BrokenProcessPool):
        list(Schedule(False, executor=doomed, checkpoint=tmp_path).map(work, None, range(4)))
    ran_here = np.ravel(list(Schedule(checkpoint=tmp_path).map(work, None, range(4))))
    assert ran_here.tolist() == [False, False, True, True]


def test_bootstraps_and_shuffles_are_those_of_one_process(client):
    fit = gj.glm(*regression(20), family="poisson")
    for kind in ("parametric", "cases"):
        there, here = (fit.bootstrap(60, kind=kind, seed=1, executor=e) for e in (client, None))
        np.testing.assert_array_equal(there.status, here.status)
        np.testing.assert_allclose(there.params["x0"], here.params["x0"], rtol=1e-9, atol=1e-12)
    there, here = (
        gj.shuffle_test(fit, 60, kind="permute", seed=1, executor=e) for e in (client, None)
    )
    np.testing.assert_allclose(there.null, here.null, rtol=1e-7)
    np.testing.assert_array_equal(there.pvalue, here.pvalue)
