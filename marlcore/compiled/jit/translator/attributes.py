"""Reads and assigns attributes, of `self` and of everything else."""

from __future__ import annotations

import collections.abc
import functools
import inspect
import logging
import operator
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from marlcore.compiled.jit import rules
from marlcore.compiled.jit.code import is_library
from marlcore.compiled.jit.kinds import (
    FOREIGN,
    WORD,
    Array,
    Container,
    Inline,
    Instance,
    Member,
    Number,
    Static,
    Tuple,
)
from marlcore.compiled.jit.objects import anatomy
from marlcore.compiled.jit.ports import STREAM, Field, Record
from marlcore.compiled.jit.stream import UNSEEDED, Stream
from marlcore.compiled.jit.translator import containers, dataclass_methods, entries, host, instances
from marlcore.compiled.jit.translator.emitter import METHODS, Emitter, emits
from marlcore.compiled.jit.translator.values import (
    Breach,
    Mismatch,
    Refusal,
    Value,
    items_of,
    static,
    tuple_of,
)
from marlcore.validation import unknown_name

_MISSING: Any = object()
_STATE = Field(STREAM, 0, np.dtype(np.uint64), (4,))
_GENERATORS_NAMES = {
    "randint": "integers", "randrange": "integers", "rand": "random", "randn": "standard_normal",
    "gauss": "normal", "sample": "choice", "choices": "choice",
}  # fmt: skip
_ONLY_FIELDS = "a name that is chosen in play must be that of a field which the object has"
_READING = ("__len__", "__iter__", "__contains__", "__getitem__", "get", "keys", "values", "items")
_PART_NAMES = {
    range: ("start", "stop", "step"),
    slice: ("start", "stop", "step"),
    complex: ("real", "imag"),
}


def require_seeded(value: Any) -> None:
    if rules.is_unseeded(value):
        raise Breach(rules.CHANCE)


def class_of(kind: Any) -> Any:
    if isinstance(kind, Number):
        return float if kind.is_float else int
    if isinstance(kind, Static):
        return type(kind.value)
    if isinstance(kind, Inline):
        return FunctionType if hasattr(kind, "routine") else collections.abc.Iterator
    cls = (
        str
        if kind == WORD
        else np.ndarray
        if isinstance(kind, Array)
        else getattr(kind, "cls", object)
    )
    return cls if isinstance(cls, type) else object


def class_member(cls: type, name: str, after: type | None = None) -> Any:
    """What the class or a base of it defines. With `after`, it is what `super` finds."""
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    for base in bases:
        if name in vars(base):
            return dataclass_methods.readable(base, name) or vars(base)[name]
    return _MISSING


def _method(function: Any, owner: Value) -> Value:
    return tuple_of([static(function), owner], MethodType)


def users_special(value: Value, name: str) -> Any:
    """The function that the user's own class has for an operator, if any."""
    if isinstance(value.kind, Instance | Member | Tuple):
        member = class_member(class_of(value.kind), name)
        if isinstance(member, FunctionType) and (
            not is_library(member) or "_from_" in member.__code__.co_name
        ):
            return member
    return None


def _library_member(cls: type, name: str) -> Any:
    return next((METHODS[own][name] for own in cls.__mro__ if name in METHODS.get(own, ())), None)


def special(b: Emitter, value: Value, name: str) -> Value | None:
    """The bound method behind an operator."""
    if name in _READING:
        value = _as_dict(b, value)
    if value.kind == FOREIGN and value.is_known:
        value = _as_built_in(b, value)
    function = users_special(value, name) or _library_member(class_of(value.kind), name)
    return (
        _method(function, value)
        if (function and not isinstance(value.kind, Member)) or users_special(value, name)
        else None
    )


def _as_dict(b: Emitter, value: Value) -> Value:
    """`**keywords` as a dict that can be read. Any other value stays as it is."""
    names = getattr(getattr(value.kind, "cls", None), "names", None)
    if not isinstance(value.kind, Tuple) or not isinstance(names, tuple):
        return value
    return b.call(dict, **dict(zip(names, items_of(value), strict=True)))


def _as_built_in(b: Emitter, value: Value) -> Value:
    """Another library's constant mapping or sequence serves as a dict or a list."""
    for abstract, cls in ((collections.abc.Mapping, dict), (collections.abc.Sequence, list)):
        if isinstance(value.known, abstract):
            return b.constant(
                b.program.remembered(
                    ("plain", id(value.known)), functools.partial(cls, value.known)
                )
            )
    return value


def _bound(b: Emitter, owner: Value, cls: type, name: str, member: Any) -> Value:
    """What Python makes of a class's member, when it is read from an object."""
    if isinstance(member, property):
        return b.call(member.fget, owner)
    if isinstance(member, functools.cached_property):
        raise Refusal(f"{name} is a cached_property. Make it a property, or set it in __init__.")
    if isinstance(member, staticmethod):
        return static(member.__func__)
    if isinstance(member, classmethod):
        return _method(member.__func__, static(cls))
    if anatomy.is_static(member) and hasattr(type(member), "__get__"):
        return _method(member, owner)
    return b.constant(member, f"{cls.__qualname__}.{name}")  # type: ignore[call-arg]


def get(b: Emitter, owners: Value, name: str) -> Value:
    def emit(owner: Value) -> Value:
        if (found := _find(b, owner, name)) is None:
            b.mismatch(_lacks(b, owner, name), owner, python=AttributeError)
        return found

    return b.dispatch(owners, emit)


def _lacks(b: Emitter, owner: Value, name: str) -> str:
    kind, memory = owner.kind, b.program.memory
    if owner.known is memory.game:
        known = [*memory.given, *b.program.code.members]
        problem = unknown_name("attribute", name, known)
        return f"Every attribute needs a first value in setup: {problem}."
    if owner.known is UNSEEDED and name in _GENERATORS_NAMES:
        return f"self.rng is like NumPy's Generator, where {name!r} is {_GENERATORS_NAMES[name]!r}."
    if isinstance(kind, Instance) or owner.known is UNSEEDED:
        fields = [own for own, cell in getattr(kind, "fields", {}).items() if cell.kind]
        known = [own for own in (*fields, *dir(class_of(kind))) if own[0] != "_"]
        holder = "self.rng" if owner.known is UNSEEDED else kind
        return f"In {holder}: {unknown_name('attribute', name, known)}."
    if kind == FOREIGN:
        return f"Compiled code cannot use the {name} of an object of another library's."
    return f"Compiled code knows no {name} on a {kind}."


def _find(b: Emitter, owner: Value, name: str) -> Value | None:
    owner = _as_dict(b, owner) if name in _READING else owner
    kind, cls = owner.kind, class_of(owner.kind)
    if name == "__class__":
        return b.call(type, owner)
    if isinstance(kind, Static) or (kind == FOREIGN and owner.is_known):
        return _of_constant(b, owner, name)
    if cls is super:
        after, inner = items_of(owner)
        return b.dispatch(inner, lambda own: _of_parent(b, own, name, after.known))
    if isinstance(kind, Instance):
        return _of_instance(b, owner, name)
    if isinstance(kind, Container) and name in kind.header and b.frame.routine.is_library:
        return containers.header(b, owner, name)
    if isinstance(kind, Tuple) and name in (
        names := getattr(cls, "_fields", None) or _PART_NAMES.get(cls, ())
    ):
        return items_of(owner)[names.index(name)]
    if isinstance(kind, Member) or anatomy.is_named_tuple(cls):
        member = class_member(cls, name)
        if name == "_replace":
            return _method(instances.replaced, owner)
        if name == "_asdict":
            return _method(instances.named_parts, owner)
        if isinstance(member, FunctionType | property | staticmethod | classmethod):
            return _bound(b, owner, cls, name, member)
        if isinstance(kind, Member) and hasattr(next(iter(cls)), name):
            return instances.member_table(b, owner, lambda own: getattr(own, name))
    if member := _library_member(cls, name):
        return _bound(b, owner, cls, name, member)
    if cls in (str, np.ndarray, int, float) and hasattr(cls, name):
        return host.attribute(b, owner, cls, name)
    return None


def _of_parent(b: Emitter, owner: Value, name: str, after: type) -> Value:
    cls = owner.known if inspect.isclass(owner.known) else class_of(owner.kind)
    if (member := class_member(cls, name, after)) is _MISSING:
        raise Mismatch(f"No parent of {after.__name__} has {name}.", AttributeError)
    return _bound(b, owner, cls, name, member)


def _of_constant(b: Emitter, owner: Value, name: str) -> Value | None:
    python = owner.known
    if python is b.program.memory.game:
        return _of_game(b, owner, name)
    if python is UNSEEDED:
        if name == "state":
            return entries.described(b, _STATE, "stream")
        if b.is_observing:
            raise Breach(rules.DRAW_IN_OBSERVE)
        return _method(vars(Stream)[name], owner) if name in vars(Stream) else None
    if isinstance(python, Record):
        return entries.port_entry(b, python, name)
    if isinstance(python, logging.Logger) and name in host.LOGGING:
        return _method(getattr(logging.Logger, name), owner)
    if python is None or not hasattr(python, name):
        return None
    if python is np.random or (python is np and name == "random"):
        raise Breach(rules.CHANCE)
    if inspect.isclass(python) and isinstance(member := class_member(python, name), FunctionType):
        return static(member)
    if owner.kind == FOREIGN and callable(getattr(python, name)):
        if (plain := _as_built_in(b, owner)) is not owner and (found := _find(b, plain, name)):
            return found
        require_seeded(python)
        refusal = Refusal if is_library(type(python)) else Breach
        raise refusal(rules.cannot_use(type(python)))
    value = b.program.remembered(
        ("attribute", id(python), name), lambda: (python, getattr(python, name))
    )[1]
    is_global = isinstance(owner.kind, Static)
    return b.constant(value, f"{owner.kind}.{name}" * is_global)  # type: ignore[call-arg]


def _of_game(b: Emitter, game: Value, name: str) -> Value | None:
    if name == "rng":
        return static(UNSEEDED)
    if found := entries.game_attribute(b, name):
        return found
    member = class_member(cls := type(game.known), name)
    if member is _MISSING and b.program.memory.may_assign(name):
        b.program.memory.make_object(name)
        return entries.game_attribute(b, name)
    return None if member is _MISSING else _bound(b, game, cls, name, member)


def _of_instance(b: Emitter, owner: Value, name: str) -> Value | None:
    cls = owner.kind.cls
    member = class_member(cls, name)
    if isinstance(member, property):
        return _bound(b, owner, cls, name, member)
    is_absent = isinstance(member, MemberDescriptorType) or (
        name in getattr(cls, "__dataclass_fields__", ()) and not instances.is_class_value(cls, name)
    )
    fallback = (
        None if member is _MISSING or is_absent else lambda: _bound(b, owner, cls, name, member)
    )
    if (
        owner.kind.cell(name).read()
        or is_absent
        or (not fallback and name in b.program.assigned_names(cls))
    ):
        return instances.load_field(b, owner, name, fallback)
    return fallback() if fallback else None


def put(b: Emitter, owners: Value, name: str, value: Value) -> None:
    def emit(owner: Value) -> None:
        kind, is_game = owner.kind, owner.known is b.program.memory.game
        if isinstance(owner.known, Record):
            return b.dispatch(value, lambda own: entries.set_port_entry(b, owner.known, name, own))
        if isinstance(kind, Container) and name in kind.header and b.frame.routine.is_library:
            return containers.set_header(b, owner, name, value)
        if not is_game and not isinstance(kind, Instance):
            if isinstance(kind, Static) and not owner.is_none:
                raise Breach(
                    "All envs share a class or a module, so it cannot change. Keep it on self."
                )
            b.mismatch(
                f"The attribute {name} of a {kind} cannot be assigned.",
                owner,
                python=AttributeError,
            )
        if isinstance(member := class_member(cls := class_of(kind), name), property):
            if name == "rng" and is_game:
                raise Breach("Every env has its own self.rng, seeded by reset: do not assign it.")
            if not member.fset:
                raise Mismatch(f"The property {name} has no setter.", AttributeError)
            b.call(member.fset, owner, value)
        elif is_game:
            entries.set_game_attribute(b, name, value)
        elif getattr(getattr(cls, "__dataclass_params__", None), "frozen", False):
            raise Mismatch(f"{kind} is frozen, so its {name} cannot be assigned.", AttributeError)
        else:
            instances.store_field(b, owner, name, b.settled(value))
        return None

    b.dispatch(owners, emit)


def _name(value: Value) -> str:
    if not isinstance(value.known, str):
        raise Refusal("The name of this attribute is not known while compiling. Use a dict.")
    return value.known


def _by_name(
    b: Emitter, owner: Value, name: Value, emit: Callable[[Value], Any], other: Callable[[], Any]
) -> Any:
    """For a name that only play tells: `emit` it for each field that the object may have."""
    owner.kind.layout()  # so that a field which is found later brings another walk
    fields = [own for own, cell in list(owner.kind.fields.items()) if cell.read()]

    def among(names: list[str]) -> Any:
        if not names:
            return other()
        is_it = b.truth(b.call(operator.eq, name, known := b.constant(names[0])))
        return b.choose(is_it, lambda: emit(known), lambda: among(names[1:]))

    return among(fields)


def _is_chosen_in_play(owner: Value, name: Value) -> bool:
    return isinstance(owner.kind, Instance) and name.kind == WORD and not name.is_known


def _no_field(b: Emitter, owner: Value, name: Value, default: Value | None = None) -> Value:
    cls = owner.kind.cls
    members = b.program.remembered(("members of", cls), lambda: frozenset(dir(cls)))
    is_member = b.call(operator.contains, b.constant(members), name).reg
    b.require(b.negate(is_member), RuntimeError, _ONLY_FIELDS)
    return default or b.fail(AttributeError, f"this {owner.kind} has no attribute of that name")


@emits(getattr)
def _getattr(b: Emitter, owner: Value, name: Value, default: Value | None = None) -> Value:
    if _is_chosen_in_play(owner, name):
        read = lambda known: _getattr(b, owner, known, default)
        return _by_name(b, owner, name, read, lambda: _no_field(b, owner, name, default))
    if default is None:
        return get(b, owner, _name(name))
    return b.choose(
        _hasattr(b, owner, name).reg, lambda: get(b, owner, _name(name)), lambda: default
    )


@emits(hasattr)
def _hasattr(b: Emitter, owner: Value, name: Value) -> Value:
    memory, cls, text = b.program.memory, class_of(owner.kind), _name(name)
    if isinstance(owner.known, Record):
        return b.constant(text in owner.known.fields)
    if owner.known is memory.game and not hasattr(owner.known, text):
        return instances.has_field(b, Value(memory.root, (b.slot("objects"),)), text)
    if owner.is_known:
        return b.constant(hasattr(owner.known, text))
    if isinstance(owner.kind, Instance) and (
        not hasattr(cls, text) or isinstance(getattr(cls, text), MemberDescriptorType)
    ):
        return instances.has_field(b, owner, text)
    return b.constant(hasattr(next(iter(cls)) if isinstance(owner.kind, Member) else cls, text))


@emits(setattr, whole=True)
def _setattr(b: Emitter, owners: Value, names: Value, value: Value) -> None:
    def emit(owner: Value, name: Value) -> None:
        if not _is_chosen_in_play(owner, name):
            return put(b, owner, _name(name), value)
        write = lambda known: put(b, owner, known.known, value)
        return _by_name(b, owner, name, write, lambda: b.fail(RuntimeError, _ONLY_FIELDS))

    b.dispatch_all([owners, names], emit)


@emits(object.__setattr__, whole=True)
def set_field(b: Emitter, owners: Value, name: Value, value: Value) -> None:
    def emit(owner: Value) -> None:
        if not isinstance(owner.kind, Instance):
            return put(b, owner, _name(name), value)
        return instances.store_field(b, owner, _name(name), b.settled(value))

    b.dispatch(owners, emit)


@emits(object.__init__, whole=True)
def _init_nothing(b: Emitter, owner: Value) -> None:
    pass
