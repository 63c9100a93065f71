"""Threads and the memory check follow the job's limits. The cgroups here are plain folders."""

import os
import sys
import threading

import numpy as np
import pytest
from scaling import assert_same_fit, regression

import glmjax as gj
from glmjax.runtime import limits
from glmjax.runtime.schedule import Schedule
from glmjax.runtime.threads import over_shares

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")

MB = 2**20
V2 = "30 24 0:26 / {top}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 24 0:27 {root} {top}/cpu,cpuacct rw shared:5 - cgroup cgroup rw,cpu,cpuacct\n"
    "32 24 0:28 {root} {top}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "33 24 0:29 {root} {top}/memory rw - cgroup cgroup rw,memory\n"
)


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """64 cores and no limits, until it is called with the contents of /proc and the cgroups."""
    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMP_NUM", "GLMJAX_NUM")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    monkeypatch.setattr(limits, "_PROC", tmp_path)

    def forget():
        limits._cgroup_cores.cache_clear()
        limits._system_memory.cache_clear()
        gj.set_threads(None)

    def confine(cgroup, mounts, files, root="/"):
        mountinfo = "24 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts.format(top=tmp_path, root=root)
        for name, text in (files | {"cgroup": cgroup, "mountinfo": mountinfo}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}".rstrip() + "\n")
        forget()

    forget()
    yield confine
    forget()


def test_tightest_ancestor_counts_and_a_sibling_does_not(machine):
    files = {
        "v2/slurm/cpu.max": "800000 100000",
        "v2/slurm/job_7/cpu.max": "125000 50000",
        "v2/slurm/job_7/memory.max": 300 * MB,
        "v2/slurm/job_7/step_0/cpu.max": "max 100000",
        "v2/slurm/job_7/step_0/memory.max": "max",
        "v2/slurm/job_8/cpu.max": "100000 100000",
        "v2/slurm/job_8/memory.max": MB,
    }
    machine("0::/slurm/job_7/step_0", V2, files)
    assert (gj.get_threads(), limits.usable_memory()) == (3, 300 * MB)


def test_version_1_has_a_path_for_each_controller(machine):
    files = {
        "cpu,cpuacct/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "cpu,cpuacct/batch/cpu.cfs_quota_us": 400000,
        "cpu,cpuacct/batch/cpu.cfs_period_us": 100000,
        "memory/slurm/job_7/memory.limit_in_bytes": 200 * MB,
        "memory/slurm/job_7/task_0/memory.limit_in_bytes": 2**63 - 4096,
    }
    cgroup = "5:memory:/slurm/job_7/task_0\n4:cpu,cpuacct:/batch\n3:cpuset:/\n0::/"
    machine(cgroup, V1 + V2, files)
    assert (gj.get_threads(), limits.usable_memory()) == (4, 200 * MB)


def test_container_sees_its_own_cgroup_at_the_top(machine):
    machine("0::/", V2, {"v2/cpu.max": "20000 100000", "v2/memory.max": 100 * MB})
    assert (gj.get_threads(), limits.usable_memory()) == (1, 100 * MB)
    files = {"memory/memory.limit_in_bytes": 90 * MB, "memory/inner/memory.limit_in_bytes": 80 * MB}
    machine("5:memory:/docker/abc/inner", V1, files, root="/docker/abc")
    assert (gj.get_threads(), limits.usable_memory()) == (64, 80 * MB)


@pytest.mark.parametrize(
    "environment, expected",
    [
        ({}, 64),
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "16"}, 4),
        ({"SLURM_CPUS_ON_NODE": "16"}, 16),
        ({"SLURM_CPUS_PER_TASK": "128"}, 64),
        ({"SLURM_CPUS_PER_TASK": "8", "OMP_NUM_THREADS": "2,1"}, 2),
        ({"SLURM_CPUS_PER_TASK": "8", "OMP_NUM_THREADS": "32"}, 8),
        ({"SLURM_CPUS_PER_TASK": "", "OMP_NUM_THREADS": "auto"}, 64),
        ({"GLMJAX_NUM_THREADS": "6", "OMP_NUM_THREADS": "1", "SLURM_CPUS_PER_TASK": "2"}, 6),
    ],
)
def test_threads_from_the_environment(environment, expected, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert gj.get_threads() == expected
    gj.set_threads(np.int64(5))
    assert gj.get_threads() == 5
    gj.set_threads(None)
    assert gj.get_threads() == expected


@pytest.mark.parametrize("n", [0, -1, 2.5, "2", True])
def test_bad_number_of_threads_is_named(n, monkeypatch):
    with pytest.raises(ValueError, match="^n: "):
        gj.set_threads(n)
    monkeypatch.setenv("GLMJAX_NUM_THREADS", repr(n))
    with pytest.raises(ValueError, match="^GLMJAX_NUM_THREADS: "):
        gj.glm(*regression(), family="poisson")


def test_memory_from_slurm(monkeypatch):
    whole = limits.usable_memory()
    for name, value, expected in [
        ("SLURM_MEM_PER_NODE", "0", whole),
        ("SLURM_CPUS_PER_TASK", "2", whole),
        ("SLURM_MEM_PER_CPU", "50", 100 * MB),
        ("SLURM_CPUS_ON_NODE", "6", 300 * MB),
        ("SLURM_MEM_PER_NODE", "70", 70 * MB),
    ]:
        monkeypatch.setenv(name, value)
        assert limits.usable_memory() == expected


def test_fit_beyond_the_jobs_memory_is_refused(monkeypatch, rng):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    with pytest.raises(MemoryError, match="limit allows 0.1 GB"):
        gj.glm(rng.normal(size=(120, 100)), rng.normal(size=(120, 2000)))


@pytest.mark.parametrize("n", [1, 3])
def test_chunks_run_on_just_that_many_threads(n):
    together = threading.Barrier(n)

    def work(_, job):
        together.wait(60)
        return threading.get_ident()

    gj.set_threads(n)
    assert len(set(Schedule().map(work, None, range(20 * n)))) == n


def test_shares_run_together_on_the_pool():
    together = threading.Barrier(3)

    def work(share):
        together.wait(60)
        return share

    gj.set_threads(3)
    assert over_shares(work, 7, 9) == [slice(0, 2), slice(2, 4), slice(4, 7)]


def test_chunks_that_fill_the_pool_can_still_share_out_work():
    together = threading.Barrier(3)

    def work(_, job):
        together.wait(60)
        return sum(over_shares(lambda share: sum(range(job)[share]), job, 3))

    gj.set_threads(3)
    assert list(Schedule().map(work, None, [4, 5, 6])) == [6, 10, 15]


def test_results_do_not_depend_on_the_threads():
    def run(n):
        gj.set_threads(n)
        fit = gj.glm(*regression(), family="poisson")
        return fit, fit[:3].bootstrap(300, seed=1), gj.shuffle_test(fit, 9, kind="permute", seed=1)

    (fit, replicates, test), (other, other_replicates, other_test) = run(1), run(5)
    assert_same_fit(fit, other)
    np.testing.assert_allclose(replicates.params["x0"], other_replicates.params["x0"], atol=1e-9)
    np.testing.assert_array_equal(test.pvalue, other_test.pvalue)
