"""Arrays one after another in a message, each padded to 8 bytes. Objects go in the body."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from marlcore._ext.wrappers.codec import joined, views
from marlcore.layout.columns import LEND_BYTES
from marlcore.wrappers.remote.wire.messages import (
    MAX_REPLY_BYTES,
    NO_BODY,
    PADDING,
    ZERO_COPY_BYTES,
    Message,
)
from marlcore.wrappers.remote.wire.values import WireError, object_array, pack

#: An array's dtype and whole shape.
Format = tuple[np.dtype, tuple[int, ...]]
STOPPED = 2  # in place of a reset: a wrapper has ended this env's episode
DERIVED = 2  # the seed is not the user's own, so an env that fails on it may get a smaller one
_SMALL_SHARE = 16  # an array of at most this part of its message is copied out,
_KEPT_WHOLE_BYTES = 64 << 10  # unless the message is no larger than this


class Columns:
    """The places of arrays of known formats."""

    def __init__(self, formats: Sequence[Format]) -> None:
        self.formats = formats
        self._objects = [at for at, (dtype, _) in enumerate(formats) if dtype.hasobject]
        numbers = [(dtype, shape) for dtype, shape in formats if not dtype.hasobject]
        sizes = [math.prod(shape) * dtype.itemsize for dtype, shape in numbers]
        self._numbers, self._sizes = numbers, sizes
        self.nbytes = sum(size + 7 & -8 for size in sizes)
        if self.nbytes > MAX_REPLY_BYTES:
            raise WireError(
                f"arrays of {self.nbytes} bytes are past a message's limit, {MAX_REPLY_BYTES}; "
                "divide the envs among more servers, or step parts from split()",
                "oversized",
            )
        # Whoever keeps a reward should not keep the observations' memory with it.
        small = [at for at, size in enumerate(sizes) if size <= self.nbytes // _SMALL_SHARE]
        self._copied = small if self.nbytes > _KEPT_WHOLE_BYTES else []
        #: The arrays that can travel uncopied, as frames of their own.
        self._lent = [at for at, size in enumerate(sizes) if size >= ZERO_COPY_BYTES]

    def write(
        self, arrays: list[np.ndarray], lenient: bool = False
    ) -> tuple[tuple[bytes, bytes], list[np.ndarray]]:
        """The body and the arrays of numbers for `compose`, from arrays of these formats."""
        if not self._objects:
            return NO_BODY, arrays
        body = pack([arrays[at].ravel().tolist() for at in self._objects], lenient)
        return body, [array for at, array in enumerate(arrays) if at not in self._objects]

    def frames(self, head: bytes, numbers: list[np.ndarray]) -> list[Any]:
        """ZeroMQ frames: `head` and `write`'s arrays joined, but for the large ones."""
        frames: list[Any] = []
        start = 0
        for at in self._lent:
            if data := joined(head, numbers[start:at]):
                frames.append(data)
            frames.append(np.ascontiguousarray(numbers[at]).reshape(-1).view(np.uint8))
            head, start = PADDING[self._sizes[at] & 7], at + 1
        if data := joined(head, numbers[start:]):
            frames.append(data)
        return frames

    def read(self, message: Message) -> list[np.ndarray]:
        """Writable, aligned arrays, which may be views of the message."""
        data = message.data[message.start :]
        size = len(data) + sum(map(len, message.rest))
        if size != self.nbytes:
            problem = "is cut" if size < self.nbytes else "is too long"
            raise WireError(
                f"the message {problem}: it has {size} bytes of arrays, not {self.nbytes}"
            )
        if message.rest:
            arrays = self._read_frames([data, *message.rest])
        else:
            arrays = views(_aligned(data), self._numbers)
        for at in self._copied:
            arrays[at] = arrays[at].copy()
        if self._objects:
            lists = message.body()
            if not isinstance(lists, list) or len(lists) != len(self._objects):
                raise WireError(f"the body must be {len(self._objects)} lists of objects")
            for at, items in zip(self._objects, lists, strict=True):
                arrays.insert(at, object_array(items, self.formats[at][1]))
        return arrays

    def _read_frames(self, frames: list[memoryview]) -> list[np.ndarray]:
        """Each array lies within one frame. Its padding may open the next."""
        arrays, remaining = [], iter(frames)
        frame, offset = next(remaining), 0
        for (dtype, shape), size in zip(self._numbers, self._sizes, strict=True):
            while size and offset >= len(frame):
                frame, offset = next(remaining), offset - len(frame)
            data = frame[offset : offset + size]
            if len(data) < size:
                raise WireError("an array lies in more than one ZeroMQ frame")
            arrays.append(np.ndarray(shape, dtype, _aligned(data)))
            offset += size + 7 & -8
        return arrays


def _aligned(data: memoryview) -> Any:
    """A small message lies at any offset of a buffer that ZeroMQ shares among several."""
    if len(data) <= LEND_BYTES or data.readonly or _address(data) & 7:
        return bytearray(data)
    return data


def _address(data: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(data))


def reset_columns(count: int) -> Columns:
    """A RESET's arrays: which envs to reset, which of them are given a seed, and the seeds.

    The first two hold 0 and 1, and where a server offers `reset_codes` also STOPPED and DERIVED.
    """
    return Columns([(np.dtype(dtype), (count,)) for dtype in ("u1", "u1", "<u8")])


def action_columns(rules: Any, count: int) -> Columns:
    """A STEP's arrays, for a batch's `ActionRules`."""
    return Columns([(part.leaf.dtype, (count, *part.leaf.shape)) for part in rules.parts])
