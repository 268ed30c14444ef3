"""How much of the machine this process may use, containers included."""

from __future__ import annotations

import math
import os
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
_ROOT = Path("/")
OWN_CGROUPS = Path("/proc/self/cgroup")
_most_cpus: int | None = None


def _limits(controller: str, *names: str) -> list[list[int]]:
    """The numbers in those control files, for each cgroup at or above ours that sets a limit.

    `controller` is "" for cgroup v2. Slurm and systemd set their limits some levels down.
    """
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    entries = (line.split(":", 2) for line in lines)
    group = next(
        (Path(path) for _, kinds, path in entries if controller in kinds.split(",")), _ROOT
    )
    found = []
    for level in (group, *group.parents):
        files = [CGROUP / controller / level.relative_to(_ROOT) / name for name in names]
        words = [word for file in files if file.exists() for word in file.read_text().split()]
        if words and all(word.isdigit() for word in words):
            found.append([int(word) for word in words])
    return found


def permitted_cpus() -> int:
    """Count the CPUs of the affinity mask, up to the quota of our cgroup and those above it."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _limits("", "cpu.max") + _limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    count = min([count or 1, *(math.ceil(quota / period) for quota, period in quotas)])
    return min(count, _most_cpus or count)


def keep_to_cpus(count: int) -> None:
    """Have `permitted_cpus` give no more from now on, as other processes use the rest."""
    global _most_cpus
    _most_cpus = count


def permitted_memory() -> int:
    """The machine's bytes, up to the limit of our cgroup and those above it."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = _limits("", "memory.max") + _limits("memory", "memory.limit_in_bytes")
    return min([total, *(nbytes for (nbytes,) in limits)])


def require_memory(
    nbytes: int, who_needs: str = "this batch needs", advice: str = "use fewer envs"
) -> None:
    """Refuse a block that would get the process killed rather than fail to be allocated."""
    limit = permitted_memory() * 3 // 4
    if nbytes > limit:
        raise MemoryError(
            f"{who_needs} {nbytes / 2**30:.1f} GiB ({nbytes} bytes) of buffers, and the limit "
            f"is {limit / 2**30:.1f} GiB, three quarters of the memory here; {advice}"
        )
