"""Checks on the plain dicts that describe line-ups, scenes and SMACv2's generators."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from marlcore.validation import unknown_name


def require_fields(
    name: str, value: Any, required: Collection[str], optional: Collection[str] = ()
) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a dict, not {type(value).__name__}")
    known = [*required, *optional]
    for key in value:
        if key not in known:
            raise ValueError(unknown_name(f"key of {name}:", key, known))
    for key in required:
        if key not in value:
            raise ValueError(f"{name} lacks {key!r}")
    return value


def require_list(name: str, value: Any, length: int | None = None) -> list[Any]:
    if not isinstance(value, list | tuple | np.ndarray):
        raise TypeError(f"{name} must be a list, not {type(value).__name__}")
    if length is not None and len(value) != length:
        raise ValueError(f"{name} must have {length} entries, not {len(value)}")
    return list(value)
