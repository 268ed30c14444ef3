"""Finds the functions that a game runs, and everything that their behaviour depends on."""

from __future__ import annotations

import contextlib
import dis
import enum
import inspect
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from marlcore.compiled.jit.base import JitGame
from marlcore.compiled.jit.errors import GameCodeError, mistake

HOOKS = ("reset", "step", "observe", "scripted")
NAMESPACE_DEPTH = 6  # how many dots of `package.module.name` are followed


def is_library(value: Any) -> bool:
    """Whether this module, class or function is Python's or NumPy's, and so not the user's code."""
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
        stored: Likewise for those that it assigns to any object.
        returns: The last line on which it returns more than a constant.
    """

    python: FunctionType
    outside: dict[str, Any] = field(default_factory=dict)
    read: dict[str, int | None] = field(default_factory=dict)
    assigned: dict[str, int | None] = field(default_factory=dict)
    stored: dict[str, int | None] = field(default_factory=dict)
    lines: dict[str, int | None] = field(default_factory=dict)  # where each global is first read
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
            elif kind in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
                self.read.setdefault(name, line)
                if previous == "COPY" and (loaded,) == first:  # as in `self.count += 1`
                    self.assigned.setdefault(name, line)
                if name == "random" and self.outside.get(loaded or "") is np:
                    self.lines.setdefault("np.random", line)
            elif kind == "STORE_ATTR":
                self.stored.setdefault(name, line)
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
        self._cls, self._functions = cls, dict[FunctionType, Function]()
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
        setters = [getattr(self.members.get(name), "fset", None) for name in function.stored]
        bases = self._cls.__mro__[1:-2] if "super" in function.lines else ()
        parents = [vars(base).get(name) for base in bases for name in function.read]
        plain += [self.function(own) for own in map(plain_function, setters + parents) if own]
        return plain + [self.methods[name] for name in function.read if name in self.methods]

    def reachable(self, names: Iterable[str]) -> list[Function]:
        """Those methods and all that they may call, in an order that is the same on every run."""
        found = [self.methods[name] for name in names if name in self.methods]
        for function in found:
            found += [own for own in dict.fromkeys(self.callees(function)) if own not in found]
        return found
