"""Moves all that a step needs to a device in one piece, and its results back in another."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def to_device(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    """The arrays are float32 or bool. On the CPU nothing is copied."""
    if device.type == "cpu":
        return list(map(torch.from_numpy, arrays))
    joined = np.concatenate([array.ravel() for array in arrays], dtype=np.float32)
    pieces = torch.from_numpy(joined).to(device).split([array.size for array in arrays])
    return [
        (piece.bool() if array.dtype == bool else piece).view(array.shape)
        for piece, array in zip(pieces, arrays, strict=True)
    ]


def to_host(tensors: Sequence[Tensor], device: torch.device) -> list[np.ndarray]:
    """The inverse of `to_device`, for float32."""
    if device.type != "cpu":
        joined = torch.cat([tensor.reshape(-1) for tensor in tensors]).cpu()
        pieces = joined.split([tensor.numel() for tensor in tensors])
        tensors = [piece.view(like.shape) for piece, like in zip(pieces, tensors, strict=True)]
    return [tensor.numpy(force=True) for tensor in tensors]
