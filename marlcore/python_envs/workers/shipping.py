"""Pickling for workers, which have not run the caller's script."""

from __future__ import annotations

import functools
import io
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle

_CACHED_FUNCTION = type(functools.cache(print))


class TooLargeError(ValueError):
    """A pickle would be past its limit."""


class _Bounded(io.BytesIO):
    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._limit:
            raise TooLargeError(f"it is past the limit of {self._limit / 2**30:.2g} GiB")
        return super().write(data)


class _Pickler(cloudpickle.Pickler):
    """Also takes the cached methods of a script's classes. Their caches start empty."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, functools.cached_property):
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if isinstance(value, _CACHED_FUNCTION):
            function: Any = value
            if function.__module__ == "__main__" or "<" in function.__qualname__:
                return _cached, (function.__wrapped__, function.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def by_value(value: Any, limit: int) -> bytes:
    """Pickle `value` with the code of any class or function that the script defines."""
    with _Bounded(limit) as file:
        _Pickler(file).dump(value)
        return file.getvalue()


def by_name(value: Any, limit: int) -> bytes:
    """Pickle `value` for a process that has the script's classes.

    To receive their code again would replace their methods there, and with them their globals.
    """
    try:
        with _Bounded(limit) as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
            return file.getvalue()
    except (pickle.PicklingError, AttributeError):  # such as a lambda, which has no name
        return by_value(value, limit)
