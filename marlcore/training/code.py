"""Settings that name code: how a class or function is named, and how a name finds it again."""

from __future__ import annotations

import dis
import functools
import hashlib
import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from marlcore.compiled.settings import Setting
from marlcore.validation import unknown_name

_LONGEST_DETAILS = 60
_SCALARS = (bool, int, float, str)


@dataclass(frozen=True)
class CodeSetting(Setting):
    """Takes one of the names in `built_in`, a class or function, or `file:name`."""

    built_in: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    def check(self, name: str, value: Any) -> Any:
        """Nothing is imported. What is built in is returned by its name."""
        if value is None and self.default is None:
            return None
        if callable(value):
            return next((key for key, known in self.built_in.items() if known is value), value)
        if not isinstance(value, str):
            known = "".join(f"{key!r}, " for key in self.built_in)
            raise TypeError(
                f"{name} must be {known}a class, a function or 'file:name', not {value!r:.80}"
            )
        if ":" in value:
            file, _, attribute = value.rpartition(":")
            return f"{Path(file).resolve()}:{attribute}" if file.endswith(".py") else value
        if value.lower() not in self.built_in:
            hint = "For your own, write file:name"
            raise ValueError(f"{unknown_name(name, value, self.built_in)}. {hint}")
        return value.lower()

    def resolve(self, name: str, value: Any) -> Any:
        """The class or function itself. A file is imported."""
        if not isinstance(value, str):
            return value
        return self.built_in[value] if value in self.built_in else find(name, value)


def name_of(code: Any) -> str:
    """`module:name`, by which `find` gets it back if it is at the top of an importable module."""
    if isinstance(code, str):
        return code
    if isinstance(code, functools.partial):
        given = [*map(repr, code.args), *(f"{k}={v!r}" for k, v in sorted(code.keywords.items()))]
        return f"{name_of(code.func)}({without_addresses(', '.join(given))})"
    if isinstance(code, FunctionType) and "<" in code.__qualname__:
        return _exported_name(code) or f"{code.__module__}:{code.__qualname__}{_details(code)}"
    if hasattr(code, "__qualname__"):
        return f"{getattr(code, '__module__', None) or type(code).__module__}:{code.__qualname__}"
    return f"{name_of(type(code))}(...)"


def _exported_name(function: FunctionType) -> str | None:
    """Where a package offers a function that another made, as PettingZoo's `parallel_env` is."""
    if function.__name__ == "<lambda>":
        return None
    names = [
        f"{module_name}:{name}"
        for module_name, module in list(sys.modules.items())
        if "." in module_name and type(module) is ModuleType
        for name, value in list(vars(module).items())
        if value is function
    ]
    return min(names, key=lambda name: (name.count("."), name), default=None)


def _details(function: FunctionType) -> str:
    """What sets it apart from its namesakes: the values that it took in, and a lambda's words."""
    code, is_lambda = function.__code__, function.__name__ == "<lambda>"
    assigned = {one.argval for one in dis.get_instructions(code) if one.opname == "STORE_DEREF"}
    taken = inspect.getclosurevars(function)
    parameters = inspect.signature(function, follow_wrapped=False).parameters.items()
    values = {name: one.default for name, one in parameters} | dict(taken.nonlocals)
    words = []
    if is_lambda:
        values |= taken.globals
        constants = [one for one in code.co_consts if not isinstance(one, CodeType | None)]
        words = [*(name for name in code.co_names if name not in values), *map(repr, constants)]
    for name, value in values.items():
        if isinstance(value, type | FunctionType) and value is not inspect.Parameter.empty:
            words.append(value.__name__)
        elif name not in assigned and _is_constant(value, is_lambda):
            words.append(repr(value.item() if isinstance(value, np.generic) else value))
    text = ", ".join(sorted(words))
    if len(text) > _LONGEST_DETAILS or ":" in text:
        text = hashlib.sha256(text.encode()).hexdigest()[:8]
    return f"({text})" if text else ""


def _is_constant(value: Any, tables_too: bool) -> bool:
    """A function of several lines may write to a dict, so only a lambda's count."""
    if isinstance(value, tuple) or (tables_too and isinstance(value, dict)):
        items = value.values() if isinstance(value, dict) else value
        return all(isinstance(item, (*_SCALARS, np.number, tuple, type(None))) for item in items)
    return isinstance(value, (*_SCALARS, np.number))


def imported(name: str) -> Any:
    """What `module:name` is if that module has been imported, or else None."""
    module, _, attributes = spelling(name).partition(":")
    found: Any = sys.modules.get(module)
    for attribute in attributes.split("."):
        found = inspect.getattr_static(found, attribute, None)
    return found


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-f]+", "", text)


def spelling(name: str) -> str:
    """One form for `mine:Net`, `mine.py:Net` and `src/mine.py:Net`."""
    file, colon, attribute = name.partition(":")
    return f"{Path(file).stem}:{attribute}" if colon and file.endswith(".py") else name


def is_findable(name: str) -> bool:
    """Whether another program could import it."""
    return not name.startswith("__main__:") and not re.search(r"[<(]", name.partition(":")[2])


def importable(name: str) -> str:
    """Turn `folder/file.py:name` into `file:name`, and let imports look in that folder."""
    file, _, attribute = name.rpartition(":")
    if not file.endswith(".py"):
        return name
    path = Path(file).resolve()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
        importlib.invalidate_caches()
    found = getattr(importlib.import_module(path.stem), "__file__", None)
    if found is None or not path.samefile(found):
        raise ImportError(f"{path} cannot be imported, as {path.stem} means {found}; rename it")
    return f"{path.stem}:{attribute}"


def find(setting: str, name: str) -> Any:
    """Import what that setting names."""
    try:
        found = pkgutil.resolve_name(importable(name))
    except (AttributeError, ValueError, ModuleNotFoundError) as error:
        if is_findable(name):
            raise ImportError(f"{setting} = {name} cannot be imported: {error}") from error
        raise ImportError(
            f"the run's {setting} was {name}, which no other program can import. Give it again: "
            f"{setting}=... in Python, or --with {setting}=file:name"
        ) from None
    if not callable(found):
        raise TypeError(f"{setting} = {name} is {found!r:.80}, not a class or a function")
    return found
