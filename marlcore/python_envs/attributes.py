"""Reaching an env's attributes through its wrappers, whichever library's they are."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

_MISSING = object()


def layers(env: Any) -> list[Any]:
    """`env` and what it wraps, outermost first. A wrapper is whatever has another `unwrapped`."""
    found = [env]
    innermost = getattr(env, "unwrapped", env)
    while found[-1] is not innermost:
        own = getattr(found[-1], "__dict__", {})
        inner = own.get("env", own.get("aec_env", innermost))
        found.append(innermost if any(inner is layer for layer in found) else inner)
    return found


def owner_of(env: Any, name: str) -> Any:
    """The layer that holds the attribute itself, rather than forwarding it; None if none has it."""
    chain = layers(env)
    for layer in chain:
        if name in getattr(layer, "__dict__", {}) or hasattr(type(layer), name):
            return layer
    return chain[-1] if hasattr(chain[-1], name) else None


def find_attribute(env: Any, name: str, default: Any = _MISSING) -> Any:
    owner = owner_of(env, name)
    value = default if owner is None else getattr(owner, name, default)
    if value is _MISSING:
        raise AttributeError(f"{type(layers(env)[-1]).__name__} has no attribute {name!r}")
    return value


def own_method(layer: Any, name: str) -> Callable[..., Any] | None:
    """The method that this very layer has under that name. A property is not evaluated."""
    found = inspect.getattr_static(layer, name, None)
    is_method = callable(found) or isinstance(found, classmethod | functools.partialmethod)
    return getattr(layer, name) if is_method else None


def find_method(env: Any, name: str) -> Callable[..., Any] | None:
    """The method of the outermost layer that has the name, or None if that is no method."""
    for layer in layers(env):
        if inspect.getattr_static(layer, name, _MISSING) is not _MISSING:
            return own_method(layer, name)
    hidden = vars(layer).get("env", vars(layer).get("_env")) if hasattr(layer, "__dict__") else None
    if not hasattr(type(layer), "__getattr__"):
        return None
    if hidden is not None and hidden is not layer:  # a wrapper of no library, which forwards
        return find_method(hidden, name) and getattr(layer, name, None)
    return found if callable(found := getattr(layer, name, None)) else None


def set_attribute(env: Any, name: str, value: Any) -> None:
    owner = owner_of(env, name)
    setattr(layers(env)[-1] if owner is None else owner, name, value)
