"""Runs a game's methods as ordinary Python, on the same memory that compiled code would use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from marlcore.compiled.jit.base import GameCodeError
from marlcore.compiled.jit.memory import Memory, refusal_to_store
from marlcore.compiled.jit.ports import Field, Record
from marlcore.compiled.jit.stream import Stream


def _store(record: Record, name: str, array: np.ndarray | None, value: Any) -> None:
    is_float, is_number = np.asarray(value).dtype.kind == "f", np.ndim(value) == 0
    if refusal := refusal_to_store(record, name, is_float, is_number):
        raise GameCodeError(refusal)
    assert array is not None
    array[...] = value


def _loaded(value: Any) -> Any:
    """A number comes as Python's own, which is what compiled code widens it to as well."""
    is_number = isinstance(value, np.ndarray) and value.shape == ()
    return (value[()] if value.dtype == np.float32 else value.item()) if is_number else value


class View:
    """`actions`, `outcome` or `frame`, or a Dict within one."""

    def __init__(self, record: Record, values: dict[Any, Any]) -> None:
        vars(self).update(_record=record, _values=values)

    def __getitem__(self, key: Any) -> Any:
        return _loaded(self._values[key])

    def __getattr__(self, name: str) -> Any:
        if name not in self._values:
            raise AttributeError(self._record.lacks(name))
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        _store(self._record, name, self._values.get(name), value)

    def __repr__(self) -> str:
        return f"{self._record.name}({self._values})"


def view_of(described: Any, array_of: Callable[[Field], np.ndarray]) -> Any:
    """The Python object for a Field, a Record or a tuple of them."""
    if isinstance(described, Record):
        return View(described, {k: view_of(own, array_of) for k, own in described.fields.items()})
    if isinstance(described, tuple):
        return tuple(view_of(own, array_of) for own in described)
    array = array_of(described).view()
    array.flags.writeable = described.writable
    return array


def env_class(cls: type, memory: Memory, arrays: Mapping[str, np.ndarray]) -> Callable[[int], Any]:
    """Return a function from an env's index to the `self` that its methods get.

    `arrays` has the memory of all envs, `[env, ...]`, by name.
    """
    record = memory.self_record
    own_names = [name for name in memory.first.dtype.names or () if name in record.fields]

    def row(self: Any, name: str) -> np.ndarray:
        return arrays[name][vars(self)["env index"], ...]

    def read(name: str, self: Any) -> Any:
        return memory.shared[name] if name in memory.shared else _loaded(row(self, name))

    def set_attribute(self: Any, name: str, value: Any) -> None:
        if name in memory.shared:
            raise GameCodeError(f"self.{name} is shared by all envs; name it in `settable`.")
        _store(record, name, row(self, name) if name in own_names else None, value)

    members: dict[str, Any] = {
        **{name: property(partial(read, name)) for name in (*memory.shared, *own_names)},
        "rng": property(lambda self: Stream(row(self, "rng"))),
        "__setattr__": set_attribute,
        "__module__": cls.__module__,
    }
    subclass: Any = type(cls.__name__, (cls,), members)

    def of_env(env: int) -> Any:
        instance = object.__new__(subclass)
        vars(instance)["env index"] = env
        return instance

    return of_env
