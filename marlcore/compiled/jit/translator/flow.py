"""Blocks, jumps, loops and variables of one LLVM function.

A variable has no single kind. Reading it finds the assignments that can reach that point, and
joins their kinds; only then do those assignments get their stores, which LLVM turns into registers.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from marlcore.compiled.jit.kinds import REFUSED, UNBOUND, Inline, Kind, Number, join, parts_of
from marlcore.compiled.jit.translator.values import (
    NOTHING,
    Refusal,
    Size,
    Value,
    convert,
    from_regs,
)

MOST_TRIES = 24  # at a loop's kinds, before they count as growing for ever
MOST_SLOTS = 1024  # of one value
ENDLESS_TYPE = "A tuple here grows, or nests in itself, without end. Use a list or a class."


class Dead(BaseException):
    """Control never gets past the code that was just emitted."""


@dataclass(eq=False)
class Variable:
    """`varies` says that it is assigned in several places, so a loop is likely to change it."""

    name: str = ""
    varies: bool = False


@dataclass(eq=False)
class _Assignment:
    value: Value
    serial: int
    lines: list[str]  # its stores, within the block where it happened
    stored: set[Any] = field(default_factory=set)


@dataclass(eq=False)
class _Loop:
    serial: int
    is_open: bool = True
    keeps_scratch: bool = False  # whether something that one round makes is used after it
    release: list[str] = field(default_factory=list)


@dataclass(eq=False)
class _Meeting:
    """Where paths meet. At a loop's head, `reads` has the kinds that the first round relied on."""

    sources: list[Any]
    loop: _Loop | None = None
    seed: Kind | None = None
    reads: list[tuple[Kind, bool]] = field(default_factory=list)


@dataclass(eq=False)
class Target:
    """A block that is yet to be emitted, with the variables on each jump to it."""

    label: str
    arrivals: list[dict[Variable, Any]] = field(default_factory=list)


class Flow:
    """Attributes:
    logs: Lists that are cut back with the code, when an attempt is undone.
    allocations, pointer_stores: How many have been emitted. A loop that makes the first but
        none of the second can use the same scratch memory in every round.
    """

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self.allocas: list[str] = []
        self.lines: list[Any] = []
        self.env: dict[Variable, Any] = {}
        self._homes: dict[Any, list[str]] = {}
        self._jumps: list[Target] = []
        self.logs: list[list[Any]] = [self.lines]
        self.allocations = self.pointer_stores = self.open_loops = 0

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def op(self, text: str, lines: list[Any] | None = None) -> str:
        reg = f"%v{next(self._numbers)}"
        (self.lines if lines is None else lines).append(f"{reg} = {text}")
        return reg

    def do(self, text: str) -> None:
        self.lines.append(text)

    def alloca(self, slot: str) -> str:
        return self.op(f"alloca {slot}", self.allocas)

    def text(self) -> str:
        lines = [*self.allocas, *self.lines]
        return "\n".join(own if isinstance(own, str) else "\n".join(own) for own in lines if own)

    def add(self, a: Size, b: Size) -> Size:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return b if a == 0 else a if b == 0 else self.op(f"add i64 {a}, {b}")

    def mul(self, a: Size, b: Size) -> Size:
        if isinstance(a, int) and isinstance(b, int):
            return a * b
        return 0 if 0 in (a, b) else b if a == 1 else a if b == 1 else self.op(f"mul i64 {a}, {b}")

    def sub(self, a: Size, b: Size) -> Size:
        return self.add(a, -b) if isinstance(b, int) else self.op(f"sub i64 {a}, {b}")

    def both(self, a: str, b: str) -> str:
        if "false" in (a, b):
            return "false"
        return b if a == "true" else a if b == "true" else self.op(f"and i1 {a}, {b}")

    def either(self, a: str, b: str) -> str:
        if "true" in (a, b):
            return "true"
        return b if a == "false" else a if b == "false" else self.op(f"or i1 {a}, {b}")

    def equal(self, a: Size, b: Size) -> str:
        if a == b or (isinstance(a, int) and isinstance(b, int)):
            return "true" if a == b else "false"
        return self.op(f"icmp eq i64 {a}, {b}")

    def negate(self, test: str) -> str:
        return {"true": "false", "false": "true"}.get(test) or self.op(f"xor i1 {test}, true")

    def select(self, test: str, yes: Size, no: Size) -> Size:
        if test in ("true", "false") or yes == no:
            return yes if test == "true" else no
        return self.op(f"select i1 {test}, i64 {yes}, i64 {no}")

    # Jumps

    def target(self) -> Target:
        return Target(self.label())

    def _arrive(self, *targets: Target) -> None:
        for target in targets:
            target.arrivals.append(dict(self.env))
            self._jumps.append(target)

    def jump(self, target: Target) -> None:
        self.do(f"br label %{target.label}")
        self._arrive(target)

    def leave(self, target: Target) -> Any:
        self.jump(target)
        raise Dead

    def branch(self, test: str, yes: Target, no: Target) -> None:
        if test in ("true", "false"):
            return self.jump(yes if test == "true" else no)
        self.do(f"br i1 {test}, label %{yes.label}, label %{no.label}")
        self._arrive(yes, no)

    def switch(self, reg: str, count: int) -> list[Target]:
        """A target for each value from 0 up to `count`."""
        targets = [self.target() for _ in range(count)]
        self.switch_to(reg, dict(enumerate(targets)))
        return targets

    def switch_to(self, reg: str, targets: dict[int, Target]) -> None:
        (_, first), *others = targets.items()
        cases = " ".join(f"i64 {number}, label %{target.label}" for number, target in others)
        self.do(f"switch i64 {reg}, label %{first.label} [{cases}]")
        self._arrive(*targets.values())

    def enter(self, target: Target) -> None:
        if not target.arrivals:
            raise Dead
        self.do(f"{target.label}:")
        first, *others = target.arrivals
        self.env = dict(first)
        for other in others:
            for variable, ours in list(self.env.items()):
                if (theirs := other.get(variable)) is None:
                    del self.env[variable]
                elif theirs is not ours and _plain(theirs) is not _plain(ours):
                    self.env[variable] = _Meeting([ours, theirs])

    def merge(self, cases: Sequence[tuple[Target, Callable[[], Any]]]) -> Value:
        """Emit each case at its target, and go on with the value of whichever ran."""
        result, end = Variable(), self.target()
        for target, emit in cases:
            with contextlib.suppress(Dead):
                self.enter(target)
                self.assign(result, emit() or NOTHING)
                self.jump(end)
        self.enter(end)
        return self.take(result)

    def choose(
        self, test: str, yes: Callable[[], Any], no: Callable[[], Any] = lambda: None
    ) -> Any:
        if test in ("true", "false"):
            return yes() if test == "true" else no()
        targets = self.target(), self.target()
        self.branch(test, *targets)
        return self.merge(list(zip(targets, (yes, no), strict=True)))

    def mark(self) -> Callable[[], None]:
        """Return a function that undoes all that is emitted from now on."""
        env, jumps = dict(self.env), len(self._jumps)
        lengths = [(log, len(log)) for log in self.logs]

        def undo() -> None:
            for log, length in lengths:
                del log[length:]
            while len(self._jumps) > jumps:
                self._jumps.pop().arrivals.pop()
            self.env = dict(env)

        return undo

    # Variables

    def assign(self, variable: Variable, value: Value) -> None:
        self.env[variable] = made = _Assignment(value, next(self._numbers), [])
        self.lines.append(made.lines)

    def declare(self, variables: Sequence[Variable]) -> None:
        for variable in variables:
            self.assign(variable, Value(UNBOUND))

    def take(self, variable: Variable) -> Value:
        value = self.read(variable)
        del self.env[variable]
        return value

    def read(self, variable: Variable) -> Value:
        if variable not in self.env:
            raise Refusal("This inner function or generator has outlived the variables it uses.")
        if isinstance(last := self.env[variable], _Assignment) and last.value.kind is not REFUSED:
            return last.value
        found, heads = _reaching(last)
        kinds = [made.value.kind for made in found] + [head.seed for head in heads]
        kind = functools.reduce(join, kinds)
        if kind is REFUSED:
            raise Refusal
        open_heads = [head for head in heads if head.loop and head.loop.is_open]
        may_change = any(variable.varies or head.seed for head in open_heads)
        is_direct = (
            len(found) == 1 or (not open_heads and _are_one_number(found))
        ) and not may_change
        for head in open_heads:
            head.reads.append((kind, is_direct))
        _keep_scratch(found, heads)
        if is_direct:
            return found[0].value
        if any(isinstance(part, Inline) for part in parts_of(kind)) and kind.slots:
            raise Refusal(
                "A generator or an inner function must come from one place in the code. Use a "
                "list, or a plain function."
            )
        homes = self._store(variable, found, kind)
        pairs = zip(kind.slots, homes, strict=True)
        return from_regs(kind, [self.op(f"load {slot}, ptr {home}") for slot, home in pairs])

    def _store(self, variable: Variable, found: list[_Assignment], kind: Kind) -> list[str]:
        key = _representation(kind)
        if (variable, key) not in self._homes:
            self._homes[variable, key] = [self.alloca(slot) for slot in kind.slots]
        homes = self._homes[variable, key]
        for made in found:
            if key not in made.stored:
                made.stored.add(key)
                value = convert(functools.partial(self.op, lines=made.lines), made.value, kind)
                for slot, reg, home in zip(kind.slots, value.regs, homes, strict=True):
                    made.lines.append(f"store {slot} {reg}, ptr {home}")
        return homes

    # Loops

    def loop(self, one_round: Callable[[], Any]) -> None:
        """Emit `one_round` in an endless loop, which it leaves by jumping."""
        undo, seeds = self.mark(), dict[Variable, Kind]()
        for _ in range(MOST_TRIES):
            loop, head = _Loop(next(self._numbers)), self.target()
            meetings = {v: _Meeting([own], loop, seeds.get(v)) for v, own in self.env.items()}
            self.env = dict(meetings)
            self.jump(head)
            self.enter(head)
            top, before = self.scratch_top(), (self.allocations, self.pointer_stores)
            is_settled = True
            self.open_loops += 1
            try:
                one_round()
                self.lines.append(loop.release)
                self.do(f"br label %{head.label}")
                is_settled = all([self._close(v, own, seeds) for v, own in meetings.items()])
            except Dead:
                pass
            finally:
                loop.is_open, self.open_loops = False, self.open_loops - 1
            if is_settled:
                is_free = self.pointer_stores == before[1] and not loop.keeps_scratch
                if self.allocations > before[0] and is_free:
                    loop.release += self.scratch_release(top)
                return
            undo()
        raise Refusal(ENDLESS_TYPE)

    def _close(self, variable: Variable, head: _Meeting, seeds: dict[Variable, Kind]) -> bool:
        """Add the way back to a loop's head. Return whether what was read there still holds."""
        last = self.env.get(variable, head)
        if _plain(last) is head:
            return True
        before, _ = _reaching(head)
        head.sources.append(last)
        found, heads = _reaching(head)
        if not head.reads or len(found) == len(before):
            return True
        kinds: list[Any] = [head.seed, *(made.value.kind for made in found)]
        kind = functools.reduce(join, kinds)
        if kind is REFUSED:
            return True
        if len(kind.slots) > MOST_SLOTS:
            raise Refusal(ENDLESS_TYPE)
        if any(direct or join(read, kind).key != read.key for read, direct in head.reads):
            seeds[variable] = kind
            return False
        _keep_scratch(found, heads)
        for read, _ in head.reads:
            self._store(variable, found, read)
        return True

    def scratch_top(self) -> str:
        raise NotImplementedError

    def scratch_release(self, top: str) -> list[str]:
        raise NotImplementedError

    def count(self, stop: Size, one_round: Callable[[Size], Any], assigns: bool = False) -> None:
        """A loop from 0 up to `stop`. Only if `assigns` may it change the variables outside it."""
        if isinstance(stop, int) and stop <= 1:
            if stop == 1:
                one_round(0)
            return
        home, end = self.alloca("i64"), self.target()
        self.do(f"store i64 0, ptr {home}")

        def counted() -> None:
            at, body = self.op(f"load i64, ptr {home}"), self.target()
            self.branch(self.op(f"icmp slt i64 {at}, {stop}"), body, end)
            self.enter(body)
            self.do(f"store i64 {self.op(f'add nsw nuw i64 {at}, 1')}, ptr {home}")
            one_round(at)

        if assigns:
            self.loop(counted)
        else:
            self.jump(head := self.target())
            self.enter(head)
            with contextlib.suppress(Dead):
                counted()
                self.do(f"br label %{head.label}")
        self.enter(end)

    @contextlib.contextmanager
    def until(self, end: Target) -> Iterator[None]:
        """What is emitted within may jump to `end`, and otherwise arrives there by itself."""
        with contextlib.suppress(Dead):
            yield
            self.jump(end)
        self.enter(end)


def _are_one_number(found: list[_Assignment]) -> bool:
    values = [made.value for made in found]
    is_literal = all(isinstance(own.kind, Number) and own.is_known for own in values)
    return is_literal and len({(own.kind, own.regs) for own in values}) == 1


def _representation(kind: Kind) -> Any:
    """Like its key, which however changes when two containers are united."""
    inner = getattr(kind, "members", None) or (hasattr(kind, "cls") and getattr(kind, "items", 0))
    if isinstance(inner, tuple):
        return kind.family if hasattr(kind, "cls") else None, *map(_representation, inner)
    return kind.family if hasattr(kind, "root") else kind.key


def _plain(node: Any) -> Any:
    """Skip the heads of finished loops that left the variable alone."""
    while isinstance(node, _Meeting) and len(node.sources) == 1 and not node.loop.is_open:  # type: ignore[union-attr]
        node = node.sources[0]
    return node


def _reaching(node: Any) -> tuple[list[_Assignment], list[_Meeting]]:
    """The assignments behind a variable, and the heads of the loops on the way to them."""
    found, heads, seen, waiting = [], [], set(), [node]
    while waiting:
        if (node := _plain(waiting.pop())) in seen:
            continue
        seen.add(node)
        if isinstance(node, _Assignment):
            found.append(node)
        else:
            waiting += node.sources[::-1]
            heads += [node] * (node.loop is not None)
    return found, heads


def _keep_scratch(found: list[_Assignment], heads: list[_Meeting]) -> None:
    for loop in (head.loop for head in heads if head.loop and len(head.sources) > 1):
        for made in found:
            kind = made.value.kind
            if made.serial > loop.serial and ("ptr" in kind.slots or isinstance(kind, Inline)):
                loop.keeps_scratch = True
                loop.release.clear()
