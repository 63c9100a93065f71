"""The cores and memory that this process may use, under SLURM, in a container or on its own.

Dask and joblib have such functions, but miss the limit of a parent cgroup, where SLURM puts it.
"""

import functools
import math
import os
import sys
from pathlib import Path, PurePosixPath

_PROC = Path("/proc/self")
_SLURM_UNIT = 2**20  # bytes


def usable_cores() -> int:
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    slurm = count_in("SLURM_CPUS_PER_TASK") or count_in("SLURM_CPUS_ON_NODE") or own
    return math.ceil(min(own, slurm, _cgroup_cores()))


def usable_memory() -> float:
    """In bytes; infinite where the system does not say."""
    return min(_system_memory(), _slurm_memory())


def count_in(variable: str) -> int:
    """The number in another program's environment variable, or 0. Of a list, the first."""
    text = os.environ.get(variable, "").partition(",")[0].strip()
    return int(text) if text.isdecimal() else 0


def _slurm_memory() -> float:
    megabytes = count_in("SLURM_MEM_PER_NODE")
    if not megabytes and (per_core := count_in("SLURM_MEM_PER_CPU")):
        # A job's tasks on one node share its memory.
        cores = count_in("SLURM_CPUS_ON_NODE") or count_in("SLURM_CPUS_PER_TASK") or usable_cores()
        megabytes = per_core * cores
    return megabytes * _SLURM_UNIT or math.inf  # 0 asks for the whole node


@functools.cache
def _system_memory() -> float:
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space)
    for folder in _cgroups("memory"):
        limits += _numbers(folder / "memory.max", folder / "memory.limit_in_bytes")
    return min(limits)


@functools.cache
def _cgroup_cores() -> float:
    """The tightest quota of CPU time over its period."""
    names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    pairs = [_numbers(*(folder / name for name in names)) for folder in _cgroups("cpu")]
    return min((pair[0] / pair[1] for pair in pairs if len(pair) == 2), default=math.inf)


def _cgroups(controller: str) -> list[Path]:
    """The folders of this process's cgroup and its ancestors, in versions 1 and 2: cgroups(7)."""
    own = {}
    for line in _read(_PROC / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    folders = []
    for line in _read(_PROC / "mountinfo").splitlines():
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        kind, options = system[0], system[-1].split(",")
        if kind in own and (kind == "cgroup2" or controller in options):
            root, top = mount[3:5]  # a container may mount only its own branch
            below = own[kind].relative_to(root) if own[kind].is_relative_to(root) else Path()
            folders += [Path(top, place) for place in (below, *below.parents)]
    return folders


def _numbers(*files: Path) -> list[int]:
    """Those in the files that exist. "max" and -1, which mean no limit, are left out."""
    return [int(word) for file in files for word in _read(file).split() if word.isdecimal()]


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
