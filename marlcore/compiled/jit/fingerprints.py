"""Digests of the settings and constants that a snapshot must share with a game."""

from __future__ import annotations

import enum
import hashlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from marlcore.compiled.jit.code import plain_function
from marlcore.compiled.jit.objects import anatomy


def fingerprint(value: Any) -> str:
    """Snapshots hold it, so it must stay as it is for the values that it has always served."""
    digest = hashlib.sha256()
    for piece in _pieces(([], [], (value,)), ()):
        digest.update(piece if isinstance(piece, bytes) else repr(piece).encode())
        digest.update(b"\0")
    return digest.hexdigest()[:32]


def _pieces(value: Any, holders: tuple[int, ...]) -> Iterator[Any]:
    """Text and bytes that tell `value` from any other, and do not depend on the process."""
    yield type(value).__qualname__
    if id(value) in holders:
        yield holders.index(id(value))
    elif isinstance(value, np.ndarray | np.generic):
        yield from (value.dtype.descr, value.shape, value.tobytes())
    elif isinstance(value, tuple | list | dict):
        yield len(value), getattr(value, "_fields", ())
        for item in value.items() if isinstance(value, dict) else value:
            yield from _pieces(item, (*holders, id(value)))
    elif isinstance(value, frozenset | set):
        yield sorted(fingerprint(own) if " at 0x" in repr(own) else repr(own) for own in value)
    elif isinstance(value, enum.EnumType):
        yield list(value.__members__.items())
    elif plain_function(value):
        yield []
    elif isinstance(value, ModuleType) or callable(value):
        names = "__module__", "__name__", "_fields", "_field_defaults"
        yield [getattr(value, name, None) for name in names]
    elif " at 0x" not in repr(value):
        yield value
    elif anatomy.is_plain_class(type(value)):
        yield from _pieces(anatomy.fields_of(value), (*holders, id(value)))
