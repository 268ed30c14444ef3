"""How much of the machine this process may use, containers included."""

from __future__ import annotations

import math
import os
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def _cgroup_numbers(*names: str) -> list[int]:
    """The numbers in those control files; none where a file is absent or sets no limit."""
    words = [word for name in names if (CGROUP / name).exists() for word in _words(name)]
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def _words(name: str) -> list[str]:
    return (CGROUP / name).read_text().split()


def permitted_cpus() -> int:
    """The CPUs of the affinity mask, capped by the cgroup's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = _cgroup_numbers("cpu.max") or _cgroup_numbers(
        "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"
    )
    return min(count or 1, math.ceil(quota[0] / quota[1])) if quota else count or 1


def require_memory(nbytes: int) -> None:
    """Refuse a block that would get the process killed rather than fail to be allocated."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = min([total, *_cgroup_numbers("memory.max", "memory/memory.limit_in_bytes")]) * 3 // 4
    if nbytes > limit:
        raise MemoryError(
            f"this batch needs {nbytes / 2**30:.1f} GiB ({nbytes} bytes) of buffers, and the limit "
            f"is {limit / 2**30:.1f} GiB, three quarters of the memory here; use fewer envs"
        )
