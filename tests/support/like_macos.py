"""Importing this takes from a process what macOS lacks, so that Linux runs the paths for macOS."""

import mmap
import os
from pathlib import Path

from marlcore import machine
from marlcore.layout import buffers

for name in ("sched_getaffinity", "sched_setaffinity", "posix_fallocate", "memfd_create"):
    vars(os).pop(name, None)
for name in ("MAP_NORESERVE", "MADV_NOHUGEPAGE"):
    vars(mmap).pop(name, None)
mmap.ALLOCATIONGRANULARITY = 2**14  # Apple silicon's pages
machine.CGROUP = machine.OWN_CGROUPS = Path(__file__, "absent")
buffers.memory_file = lambda: -1
