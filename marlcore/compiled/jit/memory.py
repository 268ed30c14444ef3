"""Sorts what `setup` left on `self` into each env's memory and the constants that all share."""

from __future__ import annotations

import enum
import inspect
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from marlcore.compiled.jit.base import GameCodeError, JitGame
from marlcore.compiled.jit.code import HOOKS, Function, GameCode, frozen
from marlcore.compiled.jit.ports import CONSTANTS, MEMORY, STREAM, Constant, Field, Record
from marlcore.compiled.jit.rules import check_code
from marlcore.compiled.jit.stream import Stream
from marlcore.compiled.jit.writes import check_aliases, may_write
from marlcore.validation import unknown_name

_PLAIN_KINDS = "biuf"
STREAM_RECORD = Record(
    "self.rng",
    {"state": Field(STREAM, 0, np.dtype(np.uint64), (4,))},
    {name: member for name, member in vars(Stream).items() if not name.startswith("__")},
)


class Memory:
    """One env's memory is a record, so that all of it lies together.

    Attributes:
        first: The record as `setup` left it. `option.NAME` holds a reset option's default.
        constants: A record of the arrays that no method writes to.
        self_record: What compiled methods find on `self`.
        options: What they find on the object that holds the reset options.
        shared: The attributes that are the same in every env, as Python values.
    """

    def __init__(self, game: JitGame, code: GameCode) -> None:
        given = vars(game)
        self._setup = code.methods["setup"]
        for name, value in given.items():
            self._require_plain(name, value)
        check_code(code, given)
        for name in game.settable:
            if name not in given:
                raise GameCodeError(f"in settable: {unknown_name('attribute', name, given)}")
        writers = _writers(code)
        arrays = [name for name, value in given.items() if isinstance(value, np.ndarray)]
        check_aliases(code.reachable(HOOKS), arrays)
        own = {
            name: self._as_memory(name, value)
            for name, value in given.items()
            if name in game.settable
            or any(name in function.stored for function in writers)
            or (name in arrays and may_write(code, writers, name, value.ndim))
        }
        for first, second in itertools.combinations(arrays, 2):
            if own.keys() & {first, second} and np.shares_memory(given[first], given[second]):
                raise self._setup.mistake(
                    self._setup.assigned.get(second),
                    f"self.{second} and self.{first} share memory here, but each env would get two "
                    "separate arrays. Keep one and take views in the methods, or use .copy().",
                )
        defaults = _option_defaults(code.methods["reset"])
        self.first, fields = _record(own | {f"option.{n}": v for n, v in defaults.items()}, MEMORY)
        self.options = Record("options", {n: fields.pop(f"option.{n}") for n in defaults})

        self.shared: dict[str, Any] = {
            n: v for n, v in (code.class_values | given).items() if n not in own
        }
        read = {name for function in code.reachable(HOOKS) for name in function.read}
        tables = {n: v for n, v in self.shared.items() if n in read and _is_plain_array(v)}
        self.constants, constant_fields = _record(tables, CONSTANTS)
        self.constants.flags.writeable = False
        self.shared |= {name: self.constants[name] for name in tables}
        self.shared |= {n: frozen(v) for n, v in self.shared.items() if isinstance(v, tuple)}
        literals = {n: Constant(v) for n, v in self.shared.items() if n in read and _is_literal(v)}
        self.self_record = Record(
            "self",
            {**fields, **constant_fields, **literals, "rng": STREAM_RECORD},
            {name: code.members[name] for name in code.methods},
            tuple(name for name in self.shared if name not in tables | literals),
        )

    def _require_plain(self, name: str, value: Any) -> None:
        if isinstance(value, list | dict | set):
            raise self._setup.mistake(
                self._setup.assigned.get(name),
                f"self.{name} is a {type(value).__name__}, which compiled code cannot keep. Use a "
                "NumPy array of a fixed size, with a count if it fills, or a tuple of constants.",
            )

    def _as_memory(self, name: str, value: Any) -> np.ndarray:
        if not (_is_plain_array(value) or _is_plain_number(value)):
            kind = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else repr(value)
            raise self._setup.mistake(
                self._setup.assigned.get(name),
                f"self.{name} changes during play, so it must start as a number or an array of "
                f"numbers, not as {kind:.60}. Use -1 for 'nothing yet', and numbers for words.",
            )
        return np.asarray(value)


def _writers(code: GameCode) -> list[Function]:
    """The functions that may change an env: the hooks', and those that only `call` can reach."""
    others = code.reachable(["setup", "draw", "migrate"])
    public = [name for name, method in code.methods.items() if method not in others]
    return code.reachable([*HOOKS, *public])


def _is_plain_array(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) and value.dtype.isnative
    return is_array and value.dtype.kind in _PLAIN_KINDS and value.dtype != np.float16


def _is_plain_number(value: Any) -> bool:
    return isinstance(value, int | float | np.generic) and _is_plain_array(np.asarray(value))


def _is_literal(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(_is_literal(own) or _is_plain_array(own) for own in value)
    return value is None or isinstance(value, int | float | str | np.number | np.bool_ | enum.Enum)


def _option_defaults(reset: Function) -> dict[str, np.ndarray]:
    defaults = {}
    for parameter in list(inspect.signature(reset.python).parameters.values())[1:]:
        defaults[parameter.name] = default = np.asarray(parameter.default)
        if not _is_plain_array(default):
            raise reset.mistake(
                None,
                f"The default of the reset option {parameter.name} gives its type and shape, so it "
                "must be a number or an array of numbers. Use -1 for 'not given'.",
            )
    return defaults


def _record(values: Mapping[str, np.ndarray], pointer: int) -> tuple[np.ndarray, dict[str, Any]]:
    """Pack arrays into one aligned record. Return it, and the Field of each."""
    dtype = np.dtype([(name, own.dtype, own.shape) for name, own in values.items()], align=True)
    record, fields = np.zeros((), dtype), {}
    for name, own in values.items():
        record[name] = own
        offset = dtype.fields[name][1]  # type: ignore[index]
        fields[name] = Field(pointer, offset, own.dtype, own.shape, writable=pointer == MEMORY)
    return record, fields


def refusal_to_store(record: Record, name: str, is_float: bool, is_number: bool) -> str | None:
    """Why `record.name = value` is refused, if it is, for a value of that kind."""
    target, full = record.fields.get(name), f"{record.name}.{name}"
    if target is None:
        return record.lacks(name)
    if not isinstance(target, Field) or not target.writable:
        return f"{full} cannot be assigned. Assign its parts, or work on a copy."
    if target.shape == () and not is_number:
        return f"{full} is one number, as in setup, so it cannot take an array or a tuple."
    if is_float and target.dtype.kind != "f" and record.members:
        return (
            f"{full} holds whole numbers, as in setup, and would lose this value's fraction. "
            "Start it as a float there (0.0), or round the value with int()."
        )
    return None
