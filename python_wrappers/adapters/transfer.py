"""Trees of arrays as tensors on a device, in one transfer."""

from __future__ import annotations

import warnings
from functools import cache
from typing import Any

import numpy as np
import torch

from marlcore.layout.trees import tree_items, tree_map

ALIGNMENT = 256  # bytes; what CUDA gives its own allocations, and its kernels are fastest on

with warnings.catch_warnings():
    # torch says once in a process that it has no read-only tensors. Ours are documented as such.
    warnings.simplefilter("ignore", UserWarning)
    torch.from_numpy(np.frombuffer(b"\0", np.uint8))


def usable_device(device: Any) -> torch.device:
    """With its index, so that a later `torch.cuda.set_device` does not move the batch."""
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError) as error:
        raise ValueError(f"torch cannot use the device {device!r}: {error}") from None


def to_tensors(tree: Any, device: torch.device) -> Any:
    """On the CPU the tensors are the arrays' own memory. Arrays of objects stay as they are."""
    if device.type != "cpu":
        return staged_copy(tree, device)
    return tree_map(lambda array: torch.from_numpy(array) if _is_numeric(array) else array, tree)


def staged_copy(tree: Any, device: torch.device) -> Any:
    """Pack the arrays into one block, copy that, and unpack it on the device.

    Both blocks are new on each call, so nothing handed out is written again. They come from
    torch's caching allocators, which keep a pinned block from reuse until its copy has finished.
    """
    arrays = [array for _, array in tree_items(tree) if _is_numeric(array)]
    offsets = [0]
    for array in arrays:
        offsets.append(offsets[-1] + array.nbytes + -array.nbytes % ALIGNMENT)
    pinned = device.type == "cuda"
    staging = torch.empty(offsets[-1], dtype=torch.uint8, device="cpu", pin_memory=pinned)
    block = staging.numpy()
    for array, offset in zip(arrays, offsets, strict=False):
        np.ndarray(array.shape, array.dtype, block, offset)[...] = array
    storage = staging.to(device, non_blocking=pinned, copy=True).untyped_storage()
    places = iter(offsets)

    def unpack(array: Any) -> Any:
        if not _is_numeric(array):
            return array
        # Each gets its own storage: torch.save refuses one that is viewed as several dtypes, and
        # a reward that is kept or pickled would take the whole step with it.
        tensor = torch.empty(0, dtype=_torch_dtype(array.dtype), device=storage.device)
        return tensor.set_(storage, next(places) // array.itemsize, array.shape).clone()

    return tree_map(unpack, tree)


def _is_numeric(array: Any) -> bool:
    return isinstance(array, np.ndarray) and _torch_dtype(array.dtype) is not None


@cache
def _torch_dtype(dtype: np.dtype) -> torch.dtype | None:
    try:
        return torch.from_numpy(np.empty(0, dtype)).dtype
    except (TypeError, ValueError):
        return None
