"""What a process holds, to compare before and after."""

import gc

import psutil

from marlcore.layout import forks


def census():
    """Children, descriptors and shared blocks. Only Linux lists the blocks itself."""
    gc.collect()
    process = psutil.Process()
    listed = process.memory_maps(False) if psutil.LINUX else []
    blocks = sum("memfd:" in mapping.path for mapping in listed)
    return process.children(), process.num_fds(), blocks, len(forks.mappings)
