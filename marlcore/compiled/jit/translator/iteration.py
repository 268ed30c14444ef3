"""Loops over anything. A generator is emitted where it is consumed, with the loop's body within."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from marlcore.compiled.jit.kinds import (
    LONGEST_FLAT_TUPLE,
    Array,
    Either,
    Inline,
    Number,
    Tuple,
    parts_of,
)
from marlcore.compiled.jit.translator import attributes, containers, elementwise, tuples
from marlcore.compiled.jit.translator.calls import Calls
from marlcore.compiled.jit.translator.flow import Variable
from marlcore.compiled.jit.translator.values import (
    NOTHING,
    Refusal,
    Size,
    Value,
    integer,
    items_of,
    static,
    tuple_of,
)

Body = Callable[[Value], Any]
_ROUNDS_BETWEEN_POLLS = 1 << 16


@dataclass(frozen=True, eq=False)
class Generator(Inline):
    """`state` is None until it has been consumed."""

    run: Callable[[Body], Any]
    state: Variable
    is_users: bool


class NotFixed(BaseException):
    """The number of items is not known while compiling."""


class Iteration(Calls):
    def generator(self, node: Any, run: Callable[[Body], Any], is_users: bool) -> Value:
        self.assign(state := Variable(), NOTHING)
        return Value(Generator(node, run, state, is_users))

    def settled(self, value: Value) -> Value:
        if isinstance(value.kind, elementwise.Expression):
            return elementwise.computed(self, value)
        if isinstance(value.kind, Tuple) and value.kind.cls is list:
            return containers.list_of(
                self, [self.settled(item) for item in items_of(value)], value.origin
            )
        return value

    def each(self, iterable: Value, body: Body) -> None:
        kind = iterable.kind
        if isinstance(kind, Either):
            self.dispatch(iterable, lambda own: self.each(own, body))
        elif isinstance(kind, Generator):
            self._consume(kind, body)
        elif isinstance(kind, Tuple) and kind.cls is range:
            self._each_number(iterable, body)
        elif tuples.is_flat(kind):
            self._each_item(iterable, body)
        elif isinstance(iterable.known, enum.EnumType):
            members = iterable.known
            self.each(self.constant(self.program.remembered(members, lambda: tuple(members))), body)
        elif isinstance(kind, elementwise.Expression):
            self.each(self.settled(iterable), body)
        elif method := attributes.special(self, iterable, "__iter__"):
            self.each(self.call(method), body)
        elif all(attributes.users_special(iterable, name) for name in ("__len__", "__getitem__")):
            self.each(self.call(containers.LOOKUP[2], iterable), body)
        elif isinstance(kind, Number):
            self.mismatch("This is one number, which has no items. Did you mean range() of it?")
        else:
            self.mismatch(f"A {kind} has no items to go through.", iterable)

    def _consume(self, generator: Generator, body: Body) -> None:
        if not self.read(generator.state).is_none:
            raise Refusal("This generator or iterator is used a second time. Make it a list.")
        self.assign(generator.state, static(...))
        consumer = {"frame": self.frame, "place": self.place, "handler": self.handler}

        def on_yield(item: Value) -> None:
            with self.changed(**consumer):
                body(item)

        generator.run(on_yield)

    def _each_item(self, flat: Value, body: Body) -> None:
        items = items_of(flat)
        is_numbers = all(isinstance(part, Number) for item in items for part in parts_of(item.kind))
        is_alike = is_numbers and len({item.kind.sketch for item in items}) == 1
        if is_alike and len(items) > 2 and not (self.unrolls or self.frame.routine.is_library):
            self.count(len(items), lambda at: body(tuples.item_at(self, items, at)), assigns=True)
            return
        for item in items:
            body(item)

    def _each_number(self, numbers: Value, body: Body) -> None:
        start, stop, step = (part.size for part in items_of(numbers))
        count = self.sub(stop, start) if step == 1 else self.call(len, numbers).size
        is_short = isinstance(count, int) and count <= LONGEST_FLAT_TUPLE
        may_be_long = not (isinstance(count, int) and count < _ROUNDS_BETWEEN_POLLS)

        def one_round(at: Size) -> None:
            if may_be_long and not self.frame.routine.is_library:
                self.poll(at, _ROUNDS_BETWEEN_POLLS)
            body(integer(self.add(start, self.mul(at, step))))

        if is_short and self.unrolls:
            for at in range(int(count)):
                one_round(at)
        else:
            self.count(count, one_round, assigns=True)

    def items(self, iterable: Value) -> Sequence[Value] | None:
        kind = iterable.kind
        if tuples.is_flat(kind):
            return items_of(iterable)
        if isinstance(iterable.known, list | tuple) and len(iterable.known) <= LONGEST_FLAT_TUPLE:
            return [self.constant(item) for item in iterable.known]
        if not isinstance(kind, Generator | Array | Tuple):
            return None
        undo, found, depth = self.mark(), Variable(), self.open_loops

        def so_far() -> Sequence[Value]:
            if self.open_loops > depth or not isinstance((own := self.read(found)).kind, Tuple):
                raise NotFixed
            if len(own.kind.items) > LONGEST_FLAT_TUPLE:
                raise NotFixed
            return items_of(own)

        with contextlib.suppress(NotFixed), self.changed(unrolls=True):
            self.assign(found, tuple_of([]))
            self.each(iterable, lambda item: self.assign(found, tuple_of([*so_far(), item])))
            items = so_far()
            del self.env[found]
            return items
        undo()
        return None
