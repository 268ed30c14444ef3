"""Arrays one after another in a message, each padded to 8 bytes. Objects go in the body."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from marlcore.layout import LEND_BYTES
from marlcore.wrappers.remote.messages import MAX_REPLY_BYTES, NO_BODY, PADDING, Message
from marlcore.wrappers.remote.values import WireError, object_array, pack

#: An array's dtype and whole shape.
Format = tuple[np.dtype, tuple[int, ...]]
_SMALL_SHARE = 16  # an array of at most this part of its message is copied out


class Columns:
    """The places of arrays of known formats."""

    def __init__(self, formats: Sequence[Format]) -> None:
        self.formats = formats
        self.nbytes = 0
        self._objects = [at for at, (dtype, _) in enumerate(formats) if dtype.hasobject]
        numbers = [(dtype, shape) for dtype, shape in formats if not dtype.hasobject]
        sizes = [math.prod(shape) * dtype.itemsize for dtype, shape in numbers]
        offsets = []
        for size in sizes:
            offsets.append(self.nbytes)
            self.nbytes += size + 7 & -8
        if self.nbytes > MAX_REPLY_BYTES:
            raise WireError(
                f"arrays of {self.nbytes} bytes are past a message's limit, {MAX_REPLY_BYTES}; "
                "divide the envs among more servers, or step parts from split()",
                "oversized",
            )
        self._buffers: list[Any] = [part for size in sizes for part in (None, PADDING[size & 7])]
        # One record with a field for each array: NumPy then makes all the views in one call.
        names = [f"f{index}" for index in range(len(numbers))]
        self._record = np.dtype(
            {"names": names, "formats": numbers, "offsets": offsets, "itemsize": self.nbytes}
        )
        self._fields = itemgetter(*names) if len(names) > 1 else lambda r: [r[n] for n in names]
        # Whoever keeps a reward should not keep the observations' memory with it.
        small = [at for at, size in enumerate(sizes) if size <= self.nbytes // _SMALL_SHARE]
        self._copied = small if self.nbytes > LEND_BYTES else []

    def write(
        self, arrays: Sequence[np.ndarray], lenient: bool = False
    ) -> tuple[tuple[bytes, bytes], list[Any]]:
        """The body and the buffers for `compose`, from C-contiguous arrays of these formats."""
        body, buffers = NO_BODY, self._buffers.copy()
        if self._objects:
            body = pack([arrays[at].ravel().tolist() for at in self._objects], lenient)
            arrays = [array for at, array in enumerate(arrays) if at not in self._objects]
        buffers[::2] = arrays
        return body, buffers

    def read(self, message: Message) -> list[np.ndarray]:
        """Writable, aligned arrays, which may be views of the message."""
        data, start = message.data, message.start
        if len(data) - start != self.nbytes:
            problem = "is cut" if len(data) - start < self.nbytes else "is too long"
            raise WireError(
                f"the message {problem}: its arrays have {len(data) - start} bytes, not {self.nbytes}"
            )
        # A small message lies at any offset of a buffer that ZeroMQ shares among several.
        if self.nbytes <= LEND_BYTES or data.readonly or _address(data) & 7:
            record = np.ndarray((), self._record, bytearray(data[start:]))
        else:
            record = np.ndarray((), self._record, data, start)
        arrays = list(self._fields(record))
        for at in self._copied:
            arrays[at] = arrays[at].copy()
        if self._objects:
            lists = message.body()
            if not isinstance(lists, list) or len(lists) != len(self._objects):
                raise WireError(f"the body must be {len(self._objects)} lists of objects")
            for at, items in zip(self._objects, lists, strict=True):
                arrays.insert(at, object_array(items, self.formats[at][1]))
        return arrays


def _address(data: memoryview) -> int:
    return np.frombuffer(data, np.uint8).__array_interface__["data"][0]


def reset_columns(count: int) -> Columns:
    """A RESET's arrays: which envs to reset, which of them are given a seed, and the seeds."""
    return Columns([(np.dtype(dtype), (count,)) for dtype in (bool, bool, "<u8")])


def action_columns(rules: Any, count: int) -> Columns:
    """A STEP's arrays, for a batch's `ActionRules`."""
    return Columns([(part.leaf.dtype, (count, *part.leaf.shape)) for part in rules.parts])
