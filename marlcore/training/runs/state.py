"""All that a torch module holds, its plain attributes included: taken out, and put back."""

from __future__ import annotations

import enum
import functools
import io
import logging
import random
import sys
import sysconfig
import warnings
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import PurePath
from types import MemberDescriptorType
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from marlcore.training.algorithms import Algorithm
from marlcore.training.code import name_of
from marlcore.training.runs.encoding import Instance, Unreadable

Builds = Callable[[str], type | None] | None
_MAX_DEPTH = 48
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
#: What the run itself builds, sets or saves.
_OF_THE_RUN = frozenset(("env", "settings", "peers", "rng", "device", "policy", "steps"))
_AS_THEY_ARE = (type(None), bool, int, float, str, bytes)
_LIBRARIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
#: These are made again by `__init__`, and hold nothing that is learnt.
_CONSTANT = (
    type, type(sys), np.dtype, torch.dtype, torch.device, PurePath, Space, range, slice,
    io.IOBase, logging.Logger,
)  # fmt: skip
#: Containers that keep their class, also where `__init__` has not made them.
_CONTAINERS = {name_of(cls): cls for cls in (Counter, OrderedDict, defaultdict, deque)}
_FACTORIES = {cls.__name__: cls for cls in (int, float, list, dict, set, Counter, deque)}
_CONSTANT_MARK = Unreadable("<constant>")
#: For each kind of generator, how to read its state and how to set it.
_GENERATORS: dict[type, tuple[Any, Any]] = {
    np.random.Generator: (
        lambda rng: rng.bit_generator.state,
        lambda rng, state: setattr(rng.bit_generator, "state", state),
    ),
    np.random.RandomState: (np.random.RandomState.get_state, np.random.RandomState.set_state),
    random.Random: (random.Random.getstate, random.Random.setstate),
    torch.Generator: (torch.Generator.get_state, torch.Generator.set_state),
}


class _NotDataError(Exception):
    """A library's object holds what is not data, such as a lock or a connection."""


def state_of(module: nn.Module, without: Collection[str] = ()) -> dict[str, Any]:
    """Its `state_dict`, and by like names the attributes of the algorithm and of users' modules.

    The arrays are the live ones.
    """
    state, within = dict(module.state_dict()), tuple(map(id, module.modules()))
    for prefix, child in module.named_modules():
        for attribute, value in vars(child).items() if _has_attributes(child) else ():
            name = f"{prefix}.{attribute}".lstrip(".")
            is_known = attribute in _OF_EVERY_MODULE or (child is module and name in _OF_THE_RUN)
            if not is_known and name not in without:
                data = data_of(value, within)
                if data is not _CONSTANT_MARK:
                    state[name] = data
    return {name: value for name, value in state.items() if name not in without}


def load_state(module: nn.Module, state: Mapping[str, Any], device: torch.device) -> None:
    """The inverse of `state_of`. A tensor that the module has and the state lacks is an error."""
    children = dict(module.named_modules())
    for prefix, child in children.items():  # a user's buffer may have grown, or have been None
        for attribute, buffer in child._buffers.items() if _is_users(type(child)) else ():
            stored = state.get(f"{prefix}.{attribute}".lstrip("."))
            if isinstance(stored, Tensor) and getattr(buffer, "shape", None) != stored.shape:
                child._buffers[attribute] = torch.empty_like(stored, device=device)
    tensors = module.state_dict()
    for name, tensor in tensors.items():
        if isinstance(tensor, Tensor) and getattr(state.get(name), "shape", None) != tensor.shape:
            found = f"is {tuple(state[name].shape)}" if name in state else "is missing"
            raise ValueError(
                f"the stored weights do not fit: {name} {found}, and must be {tuple(tensor.shape)}"
            )
    module.load_state_dict({name: state[name] for name in tensors})
    for name in [name for name in state if name not in tensors]:
        prefix, _, attribute = name.rpartition(".")
        child = children.get(prefix)
        if child is None or not _has_attributes(child) or attribute in _OF_EVERY_MODULE:
            raise ValueError(f"the stored weights do not fit: there is no place for {name}")
        if _is_users(type(child)) or (attribute in vars(child) and attribute not in _OF_THE_RUN):
            current = vars(child).get(attribute)
            builds = functools.cache(_buildable) if _is_users(type(child)) else None
            vars(child)[attribute] = restored(current, state[name], device, builds)


def data_of(value: Any, within: tuple[int, ...] = (), depth: int = 0) -> Any:
    """What `encode` takes. `within` has the ids of what is stored elsewhere.

    What cannot be stored is left to `__init__`, with a warning, and all that is around it is kept.
    """
    try:
        return _data_of(value, within, depth, data_of)
    except _NotDataError as error:
        kind = name_of(type(value))
        warnings.warn(
            f"a checkpoint cannot hold a {kind}, as {error}. A resumed run has the one that "
            "__init__ makes; to save it, give it state_dict and load_state_dict",
            stacklevel=1,
        )
        return _CONSTANT_MARK


def _data_of(value: Any, within: tuple[int, ...], depth: int, of_part: Any = None) -> Any:
    """Raises for any part that is not data, unless `of_part` takes the parts."""
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return value
    if isinstance(value, Tensor):
        return _CONSTANT_MARK if isinstance(value, nn.Parameter) else value
    if id(value) in within or isinstance(value, _CONSTANT):
        return _CONSTANT_MARK
    if depth > _MAX_DEPTH:
        raise _NotDataError(f"it is nested more than {_MAX_DEPTH} deep")
    cls = type(value)
    place: dict[str, Any] = {"within": (*within, id(value)), "depth": depth + 1}
    inner, kind = functools.partial(of_part or _data_of, **place), name_of(cls)
    if hasattr(cls, "state_dict") and hasattr(value, "load_state_dict"):
        return Instance(kind, inner(dict(value.state_dict())))
    if cls in _GENERATORS:
        return Instance(kind, _GENERATORS[cls][0](value))
    if isinstance(value, enum.Enum):
        return Instance(kind, inner(value.value))
    if isinstance(value, deque):
        return Instance(name_of(deque), (list(map(inner, value)), value.maxlen))
    if isinstance(value, dict):
        entries = {inner(key): inner(item) for key, item in value.items()}
        factory = getattr(getattr(value, "default_factory", None), "__name__", None)
        return Instance(kind, (entries, factory)) if kind in _CONTAINERS else entries
    if hasattr(value, "_fields") and isinstance(value, tuple):
        return Instance(kind, tuple(map(inner, value)))
    if isinstance(value, list):
        return list(map(inner, value))
    if isinstance(value, tuple | set | frozenset):
        plain = next(plain for plain in (tuple, set, frozenset) if isinstance(value, plain))
        return plain(map(inner, value))
    if not _is_users(cls) or (callable(value) and hasattr(value, "__name__")):
        return _CONSTANT_MARK
    if not (hasattr(value, "__dict__") or hasattr(cls, "__slots__")):
        raise _NotDataError(f"a {kind} does not show its contents")
    if _is_a_librarys(cls):  # half of a logger's or a client's state would break it
        inner = functools.partial(_data_of, **place)
    return Instance(kind, {name: inner(item) for name, item in _attributes_of(value).items()})


def restored(current: Any, data: Any, device: torch.device, builds: Builds = None) -> Any:
    """Put `data` into `current` where it can go, so that aliases and classes are kept.

    An object that is missing is made anew, if `builds` finds its class by name.
    """
    inner = functools.partial(restored, device=device, builds=builds)
    if isinstance(data, Unreadable):
        return current
    if isinstance(data, Instance) and data.kind in _CONTAINERS:
        return _restored_container(current, _CONTAINERS[data.kind], data.contents, inner)
    if isinstance(data, Instance):
        return _restored_instance(current, data, inner, builds)
    if isinstance(data, Tensor):
        if not isinstance(current, Tensor):
            return data.to(device)
        if current.shape != data.shape or current.requires_grad:
            return _like(current, data)
        return current.copy_(data)
    if isinstance(data, np.ndarray):
        fits = isinstance(current, np.ndarray) and current.flags.writeable
        if not fits or (current.shape, current.dtype) != (data.shape, data.dtype):
            return data
        current[...] = data
        return current
    if isinstance(data, dict):
        target = current if isinstance(current, dict) else {}
        entries, default = {}, getattr(target, "default_factory", None) or type(None)
        for stored_key, item in data.items():
            key = inner(None, stored_key)
            entries[key] = inner(target[key] if key in target else default(), item)
        target.clear()
        for key, item in entries.items():  # a Counter's `update` would add
            target[key] = item
        return target
    if isinstance(data, set | frozenset):
        members = type(data)(inner(None, member) for member in data)
        if not isinstance(current, set):
            return members
        current.clear()
        current.update(members)
        return current
    if isinstance(data, list | tuple):
        before = list(current) if isinstance(current, list | tuple | deque) else []
        items = list(map(inner, (before + [None] * len(data))[: len(data)], data))
        if not isinstance(current, list | deque):
            return type(data)(items)
        current.clear()
        current.extend(items)
        return current
    return data


@torch.no_grad()
def _like(current: Tensor, data: Tensor) -> Tensor:
    """A leaf that an optimizer may hold must stay the same object."""
    if current.is_leaf and current.shape == data.shape:
        return current.copy_(data)
    return data.to(current.device, current.dtype)


def _restored_container(current: Any, cls: type, contents: Any, inner: Any) -> Any:
    """`contents` are the items, and a deque's longest length or a defaultdict's factory by name."""
    items, option = contents
    if not isinstance(current, cls):
        current = deque(maxlen=option) if cls is deque else cls()
        if cls is defaultdict and option is not None:
            if option not in _FACTORIES:
                raise ValueError(_must_be_made(f"defaultdict({option})"))
            current.default_factory = _FACTORIES[option]
    return inner(current, items)


def _restored_instance(current: Any, data: Instance, inner: Any, builds: Builds) -> Any:
    if hasattr(current, "load_state_dict"):
        is_ours = type(current).__module__.startswith("marlcore.")
        is_stored_whole = is_ours or isinstance(current, torch.optim.Optimizer | nn.Module)
        current.load_state_dict(
            data.contents if is_stored_whole else inner(current.state_dict(), data.contents)
        )
        return current
    if type(current) in _GENERATORS:
        _GENERATORS[type(current)][1](current, data.contents)
        return current
    if _bare(name_of(type(current))) != _bare(data.kind):
        current = None
    cls: Any = builds and (builds(data.kind) if current is None else type(current))
    if cls is None:
        raise ValueError(_must_be_made(data.kind))
    if issubclass(cls, enum.Enum):
        return cls(inner(None, data.contents))
    if issubclass(cls, tuple):
        return tuple.__new__(cls, inner(current, data.contents))
    target = object.__new__(cls) if current is None else current
    before, slots = _attributes_of(target), _slots_of(cls)
    for name in before.keys() - data.contents.keys():  # such as a cached property
        object.__delattr__(target, name)
    for name, item in data.contents.items():
        value = inner(before.get(name), item)
        if name in slots:
            object.__setattr__(target, name, value)
        else:
            vars(target)[name] = value
    return target


def _must_be_made(kind: str) -> str:
    return f"the run saved a {kind}, which __init__ must make for it to resume"


def _slots_of(cls: type) -> tuple[str, ...]:
    members = (item for base in cls.__mro__[:-1] for item in vars(base).items())
    slots = (name for name, member in members if isinstance(member, MemberDescriptorType))
    return tuple(name for name in slots if not name.endswith("__"))


def _attributes_of(value: Any) -> dict[str, Any]:
    slots = {name: getattr(value, name) for name in _slots_of(type(value)) if hasattr(value, name)}
    return getattr(value, "__dict__", {}) | slots


def _buildable(kind: str) -> type | None:
    """The class of that name, if it is imported and its objects are mere data.

    A file must not get to make a library's object that acts when it is called or dropped.
    """
    module, _, name = kind.partition(":")
    cls = getattr(sys.modules.get(module), name, None)
    if not isinstance(cls, type):  # it was defined in a function, or its script is now a module
        named = [one for one in _subclasses(object) if one.__qualname__ == name]
        near = [one for one in named if one.__module__ == module]
        near = near or [one for one in named if "__main__" in (module, one.__module__)]
        if not near:
            return None
        cls = near[-1]
    acts = any({"__call__", "__del__"} & vars(base).keys() for base in cls.__mro__)
    if hasattr(cls, "state_dict") or cls in _GENERATORS or (acts and _is_a_librarys(cls)):
        return None
    return cls


def _subclasses(cls: type) -> Iterator[type]:
    subclasses: list[type] = type.__subclasses__(cls)
    for subclass in subclasses:
        if subclass.__base__ is cls:
            yield subclass
            yield from _subclasses(subclass)


def _bare(kind: str) -> str:
    return kind.partition(":")[2]


def _is_a_librarys(cls: type) -> bool:
    """Whether it is Python's or an installed package's, and not from the user's own files."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    return cls.__module__.partition(".")[0] in sys.stdlib_module_names or (
        cls.__module__ != "__main__" and file.startswith(_LIBRARIES)
    )


def _is_users(cls: type) -> bool:
    return cls.__module__.partition(".")[0] not in ("marlcore", "torch")


def _has_attributes(module: nn.Module) -> bool:
    return isinstance(module, Algorithm) or _is_users(type(module))
