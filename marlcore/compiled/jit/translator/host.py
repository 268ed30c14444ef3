"""Calls that compiled code leaves to Python: `print`, formatting, and the rarer parts of NumPy.

They take the GIL. The kind of a result comes from trying the call on made-up arguments.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import logging
import operator
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import MethodType
from typing import Any

import numpy as np

from marlcore._ext.callback_game import SLOTS
from marlcore.compiled.jit import kinds
from marlcore.compiled.jit.kinds import NONE, WORD, Array, Container, Either, Inline, Number, Tuple
from marlcore.compiled.jit.objects import anatomy
from marlcore.compiled.jit.objects.hashing import SetTables
from marlcore.compiled.jit.objects.heap import Heap, Reader, Writer, words_at
from marlcore.compiled.jit.translator import arrays
from marlcore.compiled.jit.translator.emitter import Emitter, emits
from marlcore.compiled.jit.translator.values import (
    Refusal,
    Value,
    from_regs,
    items_of,
    static,
    tuple_of,
)

#: An `except` can tell these among the errors that Python raises. The first that fits counts.
ERRORS = (
    np.linalg.LinAlgError, ZeroDivisionError, OverflowError, IndexError, KeyError, ValueError,
    TypeError, MemoryError, Exception, BaseException,
)  # fmt: skip
LOGGING = ("debug", "info", "warning", "error")
_MODULES = ("math", "cmath", "statistics")
_UNSAFE = (
    "as_strided", "ctypes", "data", "base", "resize", "setflags", "flags", "setfield", "byteswap",
    "save", "savez", "savetxt", "load", "loadtxt", "tofile", "fromfile", "dump", "seterr", "nditer",
)  # fmt: skip
_READ_ONLY_VIEWS = (np.broadcast_to, np.lib.stride_tricks.sliding_window_view, np.diagonal)
#: The length of every unknown axis, and every unknown integer, in each try.
_TRIALS = ((2, 1), (3, 0), (4, 2), (1, 0))


def is_numpys(python: Any) -> bool:
    owner = getattr(python, "__self__", None)
    module = (
        getattr(python, "__module__", None)
        or getattr(python, "__objclass__", type(python)).__module__
    )
    return isinstance(owner, np.ufunc) or (
        str(module).startswith("numpy") and "random" not in module
    )


def may_answer(python: Any) -> bool:
    if getattr(python, "__name__", "") in _UNSAFE or (
        isinstance(python, type) and issubclass(python, BaseException)
    ):
        return False
    is_method = getattr(python, "__objclass__", None) in (str, int, float)
    is_text = any(
        python is own for own in (str, repr, ascii, format, int, float, bin, hex, oct, pow)
    )
    return (
        is_text or is_method or is_numpys(python) or getattr(python, "__module__", None) in _MODULES
    )


def formatted(*pieces: Any) -> str:
    """An f-string, from each piece's value, conversion and format."""
    convert: Any = {ord("s"): str, ord("r"): repr, ord("a"): ascii, -1: lambda value: value}
    return "".join(
        format(convert[how](value), spec)
        for value, how, spec in zip(*[iter(pieces)] * 3, strict=True)
    )


def attribute(b: Emitter, owner: Value, cls: type, name: str) -> Value | None:
    if name in _UNSAFE:
        return None
    if callable(member := getattr(cls, name)):
        return tuple_of([static(member), owner], MethodType)
    return ask(b, operator.attrgetter(name), [owner], {})


def _register_output(function: Any) -> None:
    @emits(function, whole=True)
    def emit(b: Emitter, *values: Value, **options: Value) -> Value:
        return ask(b, function, values, options, NONE)


for _name in LOGGING:
    _register_output(getattr(logging, _name))
    _register_output(getattr(logging.Logger, _name))
_register_output(print)
_register_output(warnings.warn)


@emits(whole=True)
def python_text(b: Emitter, function: Value, *values: Value) -> Value:
    """The word that Python's function makes of the values."""
    return ask(b, function.known, values, {}, WORD)


@emits(whole=True)
def in_python(b: Emitter, function: Value, *values: Value) -> Value:
    return ask(b, function.known, values, {})


@dataclass(eq=False)
class Question:
    """`given` is the kind of all arguments, of which the last have the `names`."""

    function: Any
    given: Tuple
    names: Sequence[str]
    result: Any = None
    changes_first: bool = False

    def call(self, values: Sequence[Any]) -> Any:
        count = len(values) - len(self.names)
        return self.function(*values[:count], **dict(zip(self.names, values[count:], strict=True)))

    def answer(self, heap: Heap, table: int, address: int) -> None:
        """The arguments' words lie at `address`, and are replaced by the result's."""
        reader = Reader(heap, SetTables(), is_live=True)
        values = reader.finish(reader.value(words_at(address, len(self.given.slots)), self.given))
        for at, (array, _) in enumerate(reader.lent):
            array.flags.writeable = self.changes_first and not at
        with np.errstate(all="ignore"):
            result = self.call(values)
        words: Any = _Reply(heap, table, reader.lent).words(result, self.result)
        (ctypes.c_int64 * len(words)).from_address(address)[:] = words


class _Reply:
    """Puts a result into the scratch. A view of an argument stays one."""

    def __init__(
        self, heap: Heap, table: int, lent: list[tuple[np.ndarray, Sequence[int]]]
    ) -> None:
        self._heap, self._lent = heap, lent
        self._slots = (ctypes.c_int64 * len(SLOTS)).from_address(table)

    def words(self, value: Any, kind: Any) -> list[int]:
        if isinstance(kind, Tuple):
            return [
                word for pair in zip(value, kind.items, strict=True) for word in self.words(*pair)
            ]
        if (
            isinstance(kind, Array)
            and isinstance(value, np.ndarray)
            and (value.dtype, value.ndim) == (kind.dtype, len(kind.shape))
        ):
            for array, (base, offset) in self._lent:
                if np.may_share_memory(array, value):
                    offset += anatomy.address_of(value) - anatomy.address_of(array)
                    return [base, offset, *value.shape, *value.strides]
            value = np.array(value, order="C")
        writer = Writer(self._heap, SetTables(), len(kind.slots))
        writer.put(
            range(len(kind.slots)),
            value[()] if isinstance(value, np.ndarray) and not value.ndim else value,
            kind,
        )
        top, size = self._slots[SLOTS["top"]], writer.finish()
        if size == len(kind.slots):
            return writer.words
        if top + 8 * size > self._slots[SLOTS["scratch end"]]:
            raise MemoryError("this result is too large")
        writer.copy_to(np.ctypeslib.as_array((ctypes.c_int64 * size).from_address(top)))
        self._slots[SLOTS["top"]] = top + 8 * size
        return words_at(top, len(kind.slots))


def ask(
    b: Emitter,
    function: Any,
    arguments: Sequence[Value],
    keywords: dict[str, Value],
    result: Any = None,
) -> Value:
    values = [_plain(b, own) for own in (*arguments, *keywords.values())]
    if result is None and any(isinstance(own.kind, Either) for own in values):
        count = len(arguments)
        return b.dispatch_all(
            values,
            lambda *own: ask(
                b, function, own[:count], dict(zip(keywords, own[count:], strict=True))
            ),
        )
    given = tuple_of(values)
    question = Question(function, given.kind, list(keywords), result)
    if given.is_known and result is not NONE:
        with contextlib.suppress(Exception):
            if is_plain(found := question.call(given.known)):
                return b.constant(found)
    if result is None:
        _try_out(b, question, values)
    slots = given.kind.slots
    home = b.alloca(f"[{max(len(slots), len(question.result.slots), 1)} x i64]")
    for at, (slot, reg) in enumerate(zip(slots, given.regs, strict=True)):
        b.do(f"store {slot} {reg}, ptr {b.offset(home, 8 * at)}")
    b.allocations += 1
    b.program.needs_scratch = True
    for python in ERRORS:
        b.program.error_number(python, None, NONE)
    site = b.program.questions.number(question)
    error = b.op(f"call i64 @marlcore_ask_python(ptr %table, i64 {site}, ptr {home})")

    def failed() -> None:
        b.set_slot("error", error, "i64")
        b.set_slot("place", 0, "i64")
        b.pass_on()

    b.unless(b.equal(error, 0), failed)
    regs = [
        b.op(f"load {slot}, ptr {b.offset(home, 8 * at)}")
        for at, slot in enumerate(question.result.slots)
    ]
    return b.settled(from_regs(question.result, regs))


def is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(is_plain, value))
    return anatomy.is_number(value) or anatomy.is_word(value) or isinstance(value, np.dtype)


def _plain(b: Emitter, value: Value) -> Value:
    if isinstance(value.kind, Inline):
        if hasattr(value.kind, "routine"):
            raise Refusal(
                "An inner function that uses the variables around it cannot go to this call."
            )
        return b.settled(value) if hasattr(value.kind, "dtype") else b.call(list, value)
    return value


def _try_out(b: Emitter, question: Question, values: Sequence[Value]) -> None:
    problem: Exception | None = None
    for changes_first in (False, True):
        for length, integer in _TRIALS:
            samples: list[tuple[np.ndarray, Array]] = []
            made = [_sample(own.kind, own, length, integer, samples) for own in values]
            for at, (array, _) in enumerate(samples):
                array.flags.writeable = changes_first and not at
            try:
                with warnings.catch_warnings(action="ignore"):
                    found = question.call(made)
            except Exception as error:
                problem = problem or error
                continue
            if changes_first and not isinstance(values[0].kind, Array):
                break
            if changes_first:
                arrays.note_write(b, values[0])
            question.result, question.changes_first = _kind_of(b, found, samples), changes_first
            if question.function in _READ_ONLY_VIEWS and isinstance(view := question.result, Array):
                question.result = replace(view, origins=view.origins | {"read-only"})
            return
    name = getattr(question.function, "__name__", "this call")
    raise Refusal(f"{name} does not compile for these arguments: {problem}"[:300])


def _sample(kind: Any, value: Value | None, length: int, integer: int, samples: list[Any]) -> Any:
    more = functools.partial(_sample, length=length, integer=integer, samples=samples)
    if isinstance(kind, Array):
        shape = [length if size is None else size for size in kind.shape]
        numbers = (
            np.random.default_rng(0).uniform(0.1, 0.9, shape)
            if kind.dtype.kind == "f"
            else np.full(shape, integer)
        )
        if kind.dtype.kind == "f" and len(shape) == 2 and shape[0] == shape[1]:
            numbers = numbers @ numbers.T + np.eye(shape[0])  # as some of np.linalg needs
        known = value.known if value and value.is_known else numbers
        samples.append((np.array(known, kind.dtype), kind))
        return samples[-1][0]
    if value and value.is_known:
        return value.known
    if isinstance(kind, Tuple):
        parts = items_of(value) if value else [None] * len(kind.items)
        return anatomy.from_parts(
            kind.cls, [more(*pair) for pair in zip(kind.items, parts, strict=True)]
        )
    if isinstance(kind, Number):
        number = kind.dtype.type(0.5 if kind.is_float else integer)
        return number if kind.numpy else number.item()
    if isinstance(kind, Container) and kind.cls in kinds.SEQUENCES:
        item = kind.root.items.read()
        return kind.cls(more(item, None) for _ in range(length * bool(item)))
    if isinstance(kind, Either | kinds.Member | kinds.Static) or kind == WORD:
        return (
            "1"
            if kind == WORD
            else more(kind.members[-1], None)
            if isinstance(kind, Either)
            else kind.value
            if isinstance(kind, kinds.Static)
            else next(iter(kind.cls))
        )
    raise Refusal(f"A {kind} cannot go to this call in compiled code. Make it a list.")


def _kind_of(b: Emitter, value: Any, samples: list[tuple[np.ndarray, Array]]) -> Any:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, np.ndarray) and (
        anatomy.is_plain_dtype(value.dtype) or value.dtype == anatomy.LETTER
    ):
        viewed = [kind.origins for array, kind in samples if np.may_share_memory(array, value)]
        unknown = (None,) * value.ndim
        return Array(
            value.dtype,
            unknown,
            unknown,
            frozenset({"temporary"} if not viewed else ()).union(*viewed),
        )
    if value is None or anatomy.is_number(value) or anatomy.is_word(value):
        return NONE if value is None else b.program.census.kind_of(value)
    if isinstance(value, tuple) or (
        isinstance(value, list) and value and isinstance(value[0], np.ndarray)
    ):
        return Tuple(tuple(_kind_of(b, own, samples) for own in value), type(value))
    if isinstance(value, complex):
        return Tuple((kinds.FLOAT, kinds.FLOAT), complex)
    if isinstance(value, list):
        kind = b.program.container((b.frame.path, b.frame.node), list)
        kind.root.items.widen(_kind_of(b, value[0], samples) if value else WORD)
        if b.is_observing:
            kind.root.is_observes.set()
        return kind
    raise Refusal(f"This call gives a {type(value).__name__}, which compiled code cannot use.")
