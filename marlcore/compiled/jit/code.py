"""Finds the functions that a game runs, and everything that their behaviour depends on."""

from __future__ import annotations

import contextlib
import dis
import enum
import hashlib
import inspect
import linecache
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from marlcore.compiled.jit.base import GameCodeError, JitGame

HOOKS = ("reset", "step", "observe", "scripted")
NAMESPACE_DEPTH = 6  # how many dots of `package.module.name` are followed


def line_of(file: str, line: int | None, function: str) -> str:
    statement = linecache.getline(file, line or 0).strip()
    return f"{file}, line {line}, in {function}:" + f"\n    {statement}" * bool(statement)


def mistake(file: str, line: int | None, function: str, advice: str) -> GameCodeError:
    """An error that leads with the user's own file, line and statement."""
    return GameCodeError(f"{line_of(file, line, function)}\n{advice}")


def frozen(value: Any) -> Any:
    """`value` with read-only arrays, in tuples too. Compiled code keeps them in read-only pages."""
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(frozen, value))
    if isinstance(value, np.ndarray):
        value = np.array(value, order="C")
        value.flags.writeable = False
    return value


def is_library(value: Any) -> bool:
    """Whether Numba has its own form of this module, class or function, if it has one at all."""
    module = (
        value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", ""))
    )
    return module.partition(".")[0] in {*sys.stdlib_module_names, "numpy", "numba"} - {"__main__"}


def plain_function(value: Any) -> FunctionType | None:
    """The user's own function behind `value`, which may be a property or compiled already."""
    if isinstance(value, staticmethod | classmethod):
        value = value.__func__
    value = value.fget if isinstance(value, property) else getattr(value, "py_func", value)
    return value if isinstance(value, FunctionType) and not is_library(value) else None


def is_namespace(value: Any) -> bool:
    """Whether it is a module or a class of the user's, which may hold functions and values."""
    is_class = inspect.isclass(value) and not issubclass(value, enum.Enum | tuple | BaseException)
    return (is_class or isinstance(value, ModuleType)) and not is_library(value)


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of a function, and of the comprehensions and functions within it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


@dataclass(eq=False)
class Function:
    """One of the user's functions, as its bytecode shows it.

    Attributes:
        outside: The globals and the closure's variables that it reads.
        read: The names of the attributes that it reads, of any object, each with its line.
        assigned: Likewise for those that it assigns to its first argument.
        stored: The names of those that it assigns to any object.
        catches: Whether it has an `except` or a `finally`.
        returns: The last line on which it returns more than a constant.
    """

    python: FunctionType
    outside: dict[str, Any] = field(default_factory=dict)
    read: dict[str, int | None] = field(default_factory=dict)
    assigned: dict[str, int | None] = field(default_factory=dict)
    stored: set[str] = field(default_factory=set)
    lines: dict[str, int | None] = field(default_factory=dict)  # where each global is first read
    catches: bool = False
    returns: int | None = None

    def __post_init__(self) -> None:
        code, cells = self.python.__code__, self.python.__closure__ or ()
        for name, cell in zip(code.co_freevars, cells, strict=True):
            with contextlib.suppress(ValueError):  # the variable has no value yet
                self.outside[name] = cell.cell_contents
        first, loaded, previous = code.co_varnames[:1], None, ""
        for instruction in instructions(code):
            kind, name = instruction.opname, instruction.argval
            line = instruction.positions.lineno if instruction.positions else None
            if kind == "LOAD_GLOBAL":
                self.lines.setdefault(name, line)
                if name in self.python.__globals__:
                    self.outside[name] = self.python.__globals__[name]
            elif kind in ("LOAD_ATTR", "LOAD_METHOD"):
                self.read.setdefault(name, line)
                if previous == "COPY" and (loaded,) == first:  # as in `self.count += 1`
                    self.assigned.setdefault(name, line)
                if name == "random" and self.outside.get(loaded or "") is np:
                    self.lines.setdefault("np.random", line)
            elif kind == "PUSH_EXC_INFO":
                self.catches = True
            elif kind == "STORE_ATTR":
                self.stored.add(name)
                if previous != "COPY" and (loaded,) == first:
                    self.assigned.setdefault(name, line)
            elif kind == "RETURN_VALUE" and previous != "LOAD_CONST":
                self.returns = line
            if kind.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "STORE_FAST_LOAD")):
                loaded = name[-1] if isinstance(name, tuple) else name  # newer ones load two
            elif kind not in ("COPY", "EXTENDED_ARG"):
                loaded = None
            previous = kind

    def mistake(self, line: int | None, advice: str) -> GameCodeError:
        code = self.python.__code__
        return mistake(code.co_filename, line or code.co_firstlineno, code.co_qualname, advice)

    def members(self, namespace: Any) -> dict[str, Any]:
        """What it may take from a module or a class of the user's."""
        return {name: getattr(namespace, name) for name in self.read if hasattr(namespace, name)}

    def named_values(self) -> dict[tuple[str, ...], Any]:
        """Every value that it may read from outside, through modules and classes too, by path."""
        found = {}
        waiting: list[Any] = [((name,), value) for name, value in self.outside.items()]
        for path, value in waiting:
            if is_namespace(value) and len(path) <= NAMESPACE_DEPTH:
                waiting += [((*path, name), own) for name, own in self.members(value).items()]
            else:
                found[path] = value
        return found


class GameCode:
    """The methods of a class, and the plain functions that they call.

    Attributes:
        methods: By name, properties and static methods included.
        class_values: The class's other attributes, which are constants.
    """

    def __init__(self, cls: type) -> None:
        self._functions: dict[FunctionType, Function] = {}
        self.members: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            if base not in (object, JitGame):
                self.members |= {n: v for n, v in vars(base).items() if not n.startswith("__")}
        found = {name: plain_function(member) for name, member in self.members.items()}
        self.methods = {name: self.function(own) for name, own in found.items() if own}
        self.class_values = {n: v for n, v in self.members.items() if n not in self.methods}

    def function(self, python: FunctionType) -> Function:
        if python not in self._functions:
            self._functions[python] = Function(python)
        return self._functions[python]

    def callees(self, function: Function) -> list[Function]:
        """A method counts as called wherever an attribute of its name is read."""
        values = function.named_values().values()
        plain = [self.function(own) for own in map(plain_function, values) if own]
        return plain + [self.methods[name] for name in function.read if name in self.methods]

    def reachable(self, names: Iterable[str]) -> list[Function]:
        """Those methods and all that they may call, in an order that is the same on every run."""
        found = [self.methods[name] for name in names if name in self.methods]
        for function in found:
            found += [own for own in dict.fromkeys(self.callees(function)) if own not in found]
        return found

    def fingerprint(self, names: Iterable[str], *more: Any) -> str:
        """A digest of the code that those methods run, of every value it reads, and of `more`."""
        digest = hashlib.sha256()
        reached = self.reachable(names)
        described = [
            (f.python.__code__, f.python.__defaults__, f.python.__kwdefaults__, f.named_values())
            for f in reached
        ]
        kinds = [
            (n, type(self.members[n]), f.python) for n, f in self.methods.items() if f in reached
        ]
        for piece in _pieces((described, kinds, more), reached):
            digest.update(piece if isinstance(piece, bytes) else repr(piece).encode())
            digest.update(b"\0")
        return digest.hexdigest()[:32]


def _pieces(value: Any, functions: list[Function]) -> Iterator[Any]:
    """Text and bytes that tell `value` from any other, and do not depend on the process."""
    yield type(value).__qualname__
    if isinstance(value, CodeType):
        parts = value.co_consts, value.co_names, value.co_varnames, value.co_freevars
        yield from (value.co_code, value.co_exceptiontable, value.co_argcount, value.co_flags)
        yield value.co_linetable  # from its first line, so a function may move within its file
        yield from _pieces(parts, functions)
    elif isinstance(value, np.ndarray | np.generic):
        yield from (value.dtype.descr, value.shape, value.tobytes())
    elif isinstance(value, tuple | list | dict):
        yield len(value), getattr(value, "_fields", ())
        for item in value.items() if isinstance(value, dict) else value:
            yield from _pieces(item, functions)
    elif isinstance(value, frozenset | set):
        yield sorted(map(repr, value))
    elif isinstance(value, enum.EnumType):
        yield list(value.__members__.items())
    elif own := plain_function(value):
        yield [function.python is own for function in functions]
    elif isinstance(value, ModuleType) or callable(value):
        names = "__module__", "__name__", "_fields", "_field_defaults"
        yield [getattr(value, name, None) for name in names]
    else:
        yield value
