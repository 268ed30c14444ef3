"""Checking the values that `set_attr` and snapshots write into a game's memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np


def require_numbers(name: str, value: Any, shape: tuple[int, ...], limit: float) -> np.ndarray:
    """`value` as float64, if it has that shape and no number in it is larger than `limit`."""
    try:
        numbers = np.asarray(value, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if numbers.shape != shape:
        raise ValueError(f"{name} must have shape {shape} for each env, not {numbers.shape}")
    if (wrong := numbers[~(np.abs(numbers) <= limit)]).size:
        raise ValueError(f"{name} must lie between {-limit:g} and {limit:g}, but has {wrong[0]}")
    return numbers


def require_within(memory: Mapping[str, np.ndarray], name: str, low: Any, high: Any) -> None:
    """For `check_memory`: every value of that array lies from `low` to `high`, which broadcast."""
    values = memory[name]
    if (wrong := np.argwhere(~((values >= low) & (values <= high)))).size:
        raise ValueError(f"{name}{wrong[0].tolist()} is {values[tuple(wrong[0])]}, out of range")
