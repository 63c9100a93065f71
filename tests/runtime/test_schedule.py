import io
import multiprocessing
import signal
import sys
import threading
from concurrent.futures import CancelledError, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tqdm
from scaling import assert_same_fit, regression

import glmjax as gj
from glmjax.runtime import progress, schedule
from glmjax.runtime.schedule import Schedule


def add(shared, job):
    return shared + job


@pytest.mark.parametrize(
    "name, value",
    [
        ("progress", "yes"),
        ("devices", []),
        ("devices", 0),
        ("devices", 10**4),
        ("devices", True),
        ("devices", "abacus"),
        ("devices", [0, 1]),
        ("executor", 4),
        ("executor", ThreadPoolExecutor),
        ("checkpoint", True),
        ("checkpoint", ""),
        ("checkpoint", __file__),
    ],
)
def test_bad_option_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name}: "):
        gj.glm(*regression(2), family="poisson", **{name: value})


def test_devices_in_every_spelling():
    first = jax.local_devices()[0]
    for devices in (first, [first], 1, "all", first.platform):
        assert Schedule(devices=devices).devices[0] == first
    with pytest.raises(ValueError, match="distinct"):
        Schedule(devices=[first, first])


@pytest.mark.skipif(sys.platform == "win32", reason="it has no fork")
def test_pool_that_would_fork_is_refused_before_it_does():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with pool, pytest.raises(ValueError, match="spawn"):
        Schedule(executor=pool)


def test_later_calls_inherit_neither_executor_nor_folder(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        later = Schedule(False, 1, pool, tmp_path).next_call()
    assert (later.progress, len(later.devices)) == (False, 1)
    assert later.executor is later.checkpoint is None


def test_results_keep_the_order_of_their_jobs():
    last_began = threading.Event()

    def work(_, job):
        if job == 2:
            last_began.set()
        assert job > 0 or last_began.wait(60)
        return job

    with ThreadPoolExecutor(2) as pool:
        assert list(Schedule(executor=pool).map(work, None, range(50))) == list(range(50))


def test_jobs_have_64_bits_and_jobs_within_them_stay_on_their_thread():
    def inner(_, job):
        return threading.get_ident(), jnp.ones(1).dtype

    def outer(_, job):
        return set(Schedule().map(inner, None, range(3))) == {
            (threading.get_ident(), np.dtype("f8"))
        }

    assert all(Schedule().map(outer, None, range(20)))


def test_error_in_a_chunk_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(Schedule().map(lambda top, job: top / job, 1, [2, 1, 0, 3]))


def test_slices_follow_the_workers_unless_there_is_a_checkpoint(tmp_path):
    with ThreadPoolExecutor(3) as few, ThreadPoolExecutor(100) as many:
        assert len(Schedule(executor=few).split(1000, 500)) == 3
        assert len(Schedule(executor=many).split(1000, 500)) == 100
        cuts = [Schedule(executor=e, checkpoint=tmp_path).split(1000, 500) for e in (few, many)]
    assert cuts[0] == cuts[1]
    assert [i for cut in cuts[0] for i in range(1000)[cut]] == list(range(1000))


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    "option, patience, stream, is_shown",
    [
        (True, 1e9, io.StringIO, True),
        (None, 1e9, Terminal, False),
        (None, 0, Terminal, True),
        (None, 0, Notebook, True),
        (None, 0, io.StringIO, False),
        (False, 0, Terminal, False),
    ],
)
def test_bar_is_forced_or_overdue_and_watched(option, patience, stream, is_shown, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "_PATIENCE", patience)
    # As if TQDM_DISABLE were set where the bar is forced, and unset elsewhere.
    monkeypatch.setattr(tqdm, "tqdm", partial(tqdm.tqdm, disable=bool(option)))
    assert list(Schedule(option).map(add, 1, range(3), "shuffle")) == [1, 2, 3]
    shown = sys.stderr.getvalue()
    assert ("shuffle" in shown and "/3" in shown) if is_shown else not shown


def test_without_tqdm_only_a_forced_bar_is_an_error(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setitem(sys.modules, "tqdm", None)
    assert list(Schedule().map(add, 1, range(3))) == [1, 2, 3]
    assert not sys.stderr.getvalue()
    with pytest.raises(ValueError, match="needs tqdm"):
        Schedule(progress=True)


def test_ctrl_c_stops_chunks_that_are_running(request):
    # A shell starts a background job with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    began, ended = [], threading.Event()

    def endless(_, job):
        began.append(job)
        if job == 0:
            signal.raise_signal(signal.SIGINT)
        with pytest.raises(CancelledError):
            for _ in range(6000):
                schedule.launch(lambda *_: threading.Event().wait(0.01), None, None, None, 0)
        ended.set()

    with pytest.raises(KeyboardInterrupt):
        list(Schedule(progress=False).map(endless, None, range(10_000)))
    assert ended.wait(30)
    assert len(began) <= gj.get_threads()
    assert list(Schedule().map(add, 1, range(3))) == [1, 2, 3]


def test_two_threads_fit_at_the_same_time():
    datasets, together = [regression(seed=seed) for seed in (0, 1)], threading.Barrier(2)

    def fit(data):
        together.wait(60)
        return gj.glm(*data, family="poisson")

    with ThreadPoolExecutor(2) as pool:
        fits = list(pool.map(fit, datasets))
    for found, data in zip(fits, datasets, strict=True):
        assert_same_fit(found, gj.glm(*data, family="poisson"))


def test_thread_pool_gives_the_same_fit():
    with ThreadPoolExecutor(3) as pool:
        fit = gj.glm(*regression(), family="poisson", executor=pool)
    assert_same_fit(fit, gj.glm(*regression(), family="poisson"))
