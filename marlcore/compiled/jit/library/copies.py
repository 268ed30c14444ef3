"""`copy.copy`, `copy.deepcopy`, and the copies of a dataclass as a tuple or a dict."""

import copy
import dataclasses
from collections import defaultdict, deque

import numpy as np

from marlcore.compiled.jit.translator.containers import address, at_address, grown, new_like
from marlcore.compiled.jit.translator.emitter import shared, stands_for
from marlcore.compiled.jit.translator.instances import (
    blank_like,
    copy_fields,
    field_names,
    is_instance,
)
from marlcore.compiled.jit.translator.operators import is_game, per_kind, refuse
from marlcore.compiled.jit.translator.tuples import is_flat_tuple, made_of

_CHANGING = (list, deque, set, dict, np.ndarray)


@stands_for(copy.copy)
def _copy(value):
    return per_kind(_shallow, value)


def _require_plain(value):
    if is_game(value) or (
        hasattr(value, "__getstate__")
        and is_instance(value)
        and type(value).__getstate__ is not object.__getstate__
    ):
        refuse("A {} cannot be copied in compiled code.", value)


def _shallow(value):
    _require_plain(value)
    if is_instance(value):
        if hasattr(type(value), "__copy__"):
            return value.__copy__()
        return copy_fields(blank_like(value), value, lambda field: field)
    return value.copy() if isinstance(value, _CHANGING) else value


@stands_for(copy.deepcopy)
def _deepcopy(value):
    return _deep(value, {})


@shared
def _deep(value, made):
    """`made` leads from the address of each object that has been copied to that of its copy."""
    return per_kind(_deep_one, value, made)


def _deep_one(value, made):
    _require_plain(value)
    if is_flat_tuple(value):
        return made_of(type(value), *(_deep(item, made) for item in value))
    if isinstance(value, np.ndarray):
        return value.copy()
    if not (is_instance(value) or isinstance(value, (*_CHANGING, tuple))):
        return value
    if is_instance(value) and hasattr(type(value), "__deepcopy__"):
        refuse("A {} has a __deepcopy__, which cannot be compiled.", value)
    if address(value) in made:
        return at_address(made[address(value)], value)
    twin = blank_like(value) if is_instance(value) else new_like(value)
    made[address(value)] = address(twin)
    if is_instance(value):
        return copy_fields(twin, value, _deep, made)
    if isinstance(value, deque):
        twin._limit = value._limit
    elif isinstance(value, set):
        twin._empty(8)
    elif isinstance(value, defaultdict):
        twin._factory = grown(value._factory, 1, 1)
    if isinstance(value, dict):
        for key, item in value.items():
            twin._put(_deep(key, made), _deep(item, made))
    else:
        for item in value:
            twin._put(_deep(item, made))
    return twin


@stands_for(dataclasses.astuple)
def _astuple(obj):
    return per_kind(lambda own: _taken_apart(_dataclass(own), False), obj)


@stands_for(dataclasses.asdict)
def _asdict(obj):
    return per_kind(lambda own: _taken_apart(_dataclass(own), True), obj)


def _dataclass(value):
    if field_names(value) is None:
        refuse("A {} is no dataclass.", value)
    return value


def _taken_apart(value, has_names):
    inner = lambda item: per_kind(_taken_apart, item, has_names)
    names = field_names(value)
    if names is not None:
        items = made_of(tuple, *(inner(getattr(value, name)) for name in names))
        return dict(zip(names, items, strict=True)) if has_names else items
    if is_flat_tuple(value):
        return made_of(type(value), *(inner(item) for item in value))
    if isinstance(value, list):
        return [inner(item) for item in value]
    if isinstance(value, tuple):
        return tuple(inner(item) for item in value)
    if isinstance(value, dict):
        twin = copy.copy(value)
        twin.clear()
        for key, item in value.items():
            twin[inner(key)] = inner(item)
        return twin
    return copy.deepcopy(value)
