"""All that a torch module holds, its plain attributes included: taken out, and put back."""

from __future__ import annotations

import enum
import functools
import random
import sys
from collections import deque
from collections.abc import Collection, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from marlcore.training.algorithms import Algorithm
from marlcore.training.code import name_of
from marlcore.training.runs.encoding import Instance, Unreadable

_MAX_DEPTH = 16
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
#: What the run itself builds, sets or saves.
_OF_THE_RUN = frozenset(("env", "settings", "peers", "rng", "device", "policy", "steps"))
_AS_THEY_ARE = (type(None), bool, int, float, str, bytes)
#: These are made again by `__init__`, and hold nothing that changes.
_CONSTANT = (np.dtype, torch.dtype, torch.device, PurePath, enum.Enum, Space, range, slice)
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
    """An object holds something of the system's, such as a file or a connection."""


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
                try:
                    data = data_of(value, within)
                except _NotDataError:
                    continue
                if data is not _CONSTANT_MARK:
                    state[name] = data
    return {name: value for name, value in state.items() if name not in without}


def load_state(module: nn.Module, state: Mapping[str, Any], device: torch.device) -> None:
    """The inverse of `state_of`. A tensor that the module has and the state lacks is an error."""
    tensors = module.state_dict()
    for name, tensor in tensors.items():
        if isinstance(tensor, Tensor) and getattr(state.get(name), "shape", None) != tensor.shape:
            found = f"is {tuple(state[name].shape)}" if name in state else "is missing"
            raise ValueError(
                f"the stored weights do not fit: {name} {found}, and must be {tuple(tensor.shape)}"
            )
    module.load_state_dict({name: state[name] for name in tensors})
    children = dict(module.named_modules())
    for name in [name for name in state if name not in tensors]:
        prefix, _, attribute = name.rpartition(".")
        child = children.get(prefix)
        if child is None or not _has_attributes(child) or attribute in _OF_EVERY_MODULE:
            raise ValueError(f"the stored weights do not fit: there is no place for {name}")
        if _is_users(type(child)) or (attribute in vars(child) and attribute not in _OF_THE_RUN):
            value = restored(
                vars(child).get(attribute), state[name], device, _is_users(type(child))
            )
            vars(child)[attribute] = value


def data_of(value: Any, within: tuple[int, ...] = (), depth: int = 0) -> Any:
    """What `encode` takes. `within` has the ids of what is stored elsewhere."""
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return value
    if isinstance(value, Tensor):
        return _CONSTANT_MARK if isinstance(value, nn.Parameter) else value
    if id(value) in within or isinstance(value, (type, *_CONSTANT)):
        return _CONSTANT_MARK
    if depth > _MAX_DEPTH:
        raise _NotDataError
    inner = functools.partial(data_of, within=(*within, id(value)), depth=depth + 1)
    kind = name_of(type(value))
    if hasattr(type(value), "state_dict") and hasattr(value, "load_state_dict"):
        return Instance(kind, inner(dict(value.state_dict())))
    if type(value) in _GENERATORS:
        return Instance(kind, _GENERATORS[type(value)][0](value))
    if isinstance(value, dict):
        return {inner(key): inner(item) for key, item in value.items()}
    if hasattr(value, "_fields") and isinstance(value, tuple):
        return Instance(kind, tuple(map(inner, value)))
    if isinstance(value, list | deque):
        return list(map(inner, value))
    if isinstance(value, tuple | set | frozenset):
        return (tuple if isinstance(value, tuple) else frozenset)(map(inner, value))
    if not _is_users(type(value)) or (callable(value) and hasattr(value, "__name__")):
        return _CONSTANT_MARK
    if not hasattr(value, "__dict__") or isinstance(value, type(sys)):
        raise _NotDataError
    return Instance(kind, inner(vars(value)))


def restored(current: Any, data: Any, device: torch.device, builds: bool = False) -> Any:
    """Put `data` into `current` where it can go, so that aliases and classes are kept.

    With `builds`, an object that is missing is made anew, from a class that is already imported.
    """
    inner = functools.partial(restored, device=device, builds=builds)
    if isinstance(data, Unreadable):
        return current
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
        entries = {key: inner(target.get(key), item) for key, item in data.items()}
        target.clear()
        for key, item in entries.items():  # a Counter's `update` would add
            target[key] = item
        return target
    if isinstance(data, frozenset):
        return data if isinstance(current, frozenset) else set(data)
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


def _restored_instance(current: Any, data: Instance, inner: Any, builds: bool) -> Any:
    if hasattr(current, "load_state_dict"):
        is_stored_whole = isinstance(current, torch.optim.Optimizer | nn.Module) or not _is_users(
            type(current)
        )
        current.load_state_dict(
            data.contents if is_stored_whole else inner(current.state_dict(), data.contents)
        )
        return current
    if type(current) in _GENERATORS:
        _GENERATORS[type(current)][1](current, data.contents)
        return current
    module, _, name = data.kind.partition(":")
    cls = getattr(sys.modules.get(module), name, None) if current is None else type(current)
    is_plain = isinstance(cls, type) and not hasattr(cls, "state_dict") and cls not in _GENERATORS
    if not (builds and is_plain):
        raise ValueError(f"the run saved a {data.kind}, which __init__ must make for it to resume")
    if isinstance(data.contents, tuple):
        return tuple.__new__(cls, inner(None, data.contents))  # type: ignore[arg-type]
    target = object.__new__(cls) if current is None else current  # type: ignore[arg-type]
    inner(vars(target), data.contents)
    return target


def _is_users(cls: type) -> bool:
    return cls.__module__.partition(".")[0] not in ("marlcore", "torch")


def _has_attributes(module: nn.Module) -> bool:
    return isinstance(module, Algorithm) or _is_users(type(module))
