"""Writes the source of the methods that `dataclass` generates, which have none of their own."""

from __future__ import annotations

import ast
import dataclasses
import functools
from types import FunctionType
from typing import Any

_SYMBOLS = {"__eq__": "==", "__lt__": "<", "__le__": "<=", "__gt__": ">", "__ge__": ">="}


class _DEFAULT:
    """That of a parameter whose field has a factory."""


@functools.lru_cache(4096)
def readable(cls: Any, name: str) -> FunctionType | None:
    """A twin of the class's own method of that name, if `dataclass` has made that."""
    method = vars(cls)[name]
    if "__dataclass_fields__" not in vars(cls) or not isinstance(method, FunctionType):
        return None
    if (
        method.__code__.co_filename != "<string>"
        or "__create_fn__" not in method.__code__.co_qualname
    ):
        return None
    names: dict[str, Any] = {"__name__": __name__, "_DEFAULT": _DEFAULT}
    compared = [own.name for own in dataclasses.fields(cls) if own.compare]
    if name == "__init__":
        text = _init(cls, method, names)
    elif name == "__hash__":
        hashed = [
            f.name for f in dataclasses.fields(cls) if (f.compare if f.hash is None else f.hash)
        ]
        text = f"def __hash__(self): return hash({_listed('self', hashed)})"
    elif name in _SYMBOLS:
        test = f"{_listed('self', compared)} {_SYMBOLS[name]} {_listed('other', compared)}"
        is_alike = "isinstance(other, type(self)) and type(other) is type(self)"
        text = f"def {name}(self, other): return {test} if {is_alike} else NotImplemented"
    else:
        return None
    exec(compile(tree := ast.parse(text), f"<{cls.__name__}>", "exec"), names)
    names[name].syntax, names[name].is_shared = tree.body[0], name != "__init__"
    return names[name]


def _listed(owner: str, fields: list[str]) -> str:
    return f"({''.join(f'{owner}.{name}, ' for name in fields)})"


def _init(cls: Any, method: FunctionType, names: dict[str, Any]) -> str:
    code, kept = method.__code__, {own.name for own in dataclasses.fields(cls)}
    taken = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    parameters, lines = {}, ["pass"]
    for name, field in cls.__dataclass_fields__.items():
        value, has_factory = name, field.default_factory is not dataclasses.MISSING
        names[default := f"_default_{name}"] = (
            field.default_factory if has_factory else field.default
        )
        if has_factory:
            parameters[name] = f"{name}=_DEFAULT"
            value = (
                f"{default}() if {name} is _DEFAULT else {name}" if field.init else f"{default}()"
            )
        elif field.default is not dataclasses.MISSING:
            parameters[name], value = f"{name}={default}", name if field.init else default
        elif not field.init:
            continue
        if name in kept:
            set_field = "object.__setattr__" if cls.__dataclass_params__.frozen else "setattr"
            lines.append(f"{set_field}(_self, {name!r}, {value})")
    if hasattr(cls, "__post_init__"):
        passed = [name for name in cls.__dataclass_fields__ if name in taken and name not in kept]
        lines.append(f"_self.__post_init__({', '.join(passed)})")
    listed = [parameters.get(name, name) for name in taken]
    listed[code.co_argcount - 1 : code.co_argcount - 1] = ["*"] * bool(code.co_kwonlyargcount)
    return f"def __init__(_self, {', '.join(listed)}): {'; '.join(lines)}"
