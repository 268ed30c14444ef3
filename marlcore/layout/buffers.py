"""The memory behind a batch: private to this process, or shared with workers by descriptor."""

from __future__ import annotations

import contextlib
import errno
import mmap
import os
import tempfile
from collections.abc import Iterator

import numpy as np

from marlcore._ext.python_envs.signalling import Mapping, memory_file
from marlcore.layout import forks
from marlcore.layout.columns import ALIGNMENT
from marlcore.machine import require_memory


def private_block(nbytes: int) -> np.ndarray:
    require_memory(nbytes)
    raw = np.zeros(nbytes + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + nbytes]


def nameless_file() -> int:
    """A descriptor of a file that has no name to leak, and is in memory where that is possible."""
    descriptor = memory_file()
    if descriptor < 0:
        descriptor, path = tempfile.mkstemp(prefix="marlcore-")
        os.unlink(path)
    return descriptor


def map_block(descriptor: int, offset: int, nbytes: int) -> np.ndarray:
    """Bytes of a shared file. They stay mapped while any view lives, and hold no descriptor."""
    mapping = Mapping(descriptor, offset, max(nbytes, 1))
    forks.mappings.add(mapping)
    return np.asarray(mapping)


@contextlib.contextmanager
def needing(nbytes: int) -> Iterator[None]:
    """Explains a shared file that cannot grow."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.ENOMEM, errno.EFBIG):
            raise
        advice = "; `ulimit -f` must be unlimited" if error.errno == errno.EFBIG else ""
        raise MemoryError(
            f"cannot reserve the {nbytes} bytes of shared memory that this batch needs: "
            f"{error.strerror}{advice}"
        ) from error


class SharedFile:
    """A file that grows by whole pages, each reserved first so that touching it cannot SIGBUS."""

    def __init__(self) -> None:
        self.descriptor = nameless_file()
        self.size = 0

    def reserve(self, nbytes: int) -> int:
        """Append that many zero bytes, and return their offset."""
        offset = self.size
        size = offset + (nbytes // mmap.ALLOCATIONGRANULARITY + 1) * mmap.ALLOCATIONGRANULARITY
        require_memory(size)
        with needing(size):
            os.ftruncate(self.descriptor, size)
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self.descriptor, offset, size - offset)
        self.size = size
        return offset

    def map(self, offset: int, nbytes: int) -> np.ndarray:
        return map_block(self.descriptor, offset, nbytes)

    def clear(self) -> None:
        """Give everything back. Blocks mapped so far must not be touched again."""
        os.ftruncate(self.descriptor, 0)
        self.size = 0

    def close(self) -> None:
        os.close(self.descriptor)


class PrivateMemory:
    """Stands in for a `SharedFile` where no worker needs one. A forked child gets its own copy."""

    def __init__(self) -> None:
        self._blocks: list[np.ndarray] = []

    def reserve(self, nbytes: int) -> int:
        """Add that many zero bytes, and return the number by which `map` finds them."""
        self._blocks.append(private_block(nbytes))
        return len(self._blocks) - 1

    def map(self, offset: int, nbytes: int) -> np.ndarray:
        return self._blocks[offset]

    def clear(self) -> None:
        self._blocks = []

    close = clear
