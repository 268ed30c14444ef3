"""One LLVM function while it is emitted: its scopes, its failures, and its access to memory."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn

from marlcore._ext.callback_game import SCRATCH_BYTES, SLOTS
from marlcore.compiled.jit.kinds import NONE, Either, Kind
from marlcore.compiled.jit.translator.flow import Dead, Flow, Target, Variable
from marlcore.compiled.jit.translator.source import Routine
from marlcore.compiled.jit.translator.values import (
    Mismatch,
    Refusal,
    Size,
    Value,
    as_member,
    from_regs,
    tuple_of,
)

if TYPE_CHECKING:
    from marlcore.compiled.jit.translator.program import Program

#: A file, a line, and a function's name.
Place = tuple[str, int, str]
_FIXED_SLOTS = (
    "memory",
    "constants",
    "constants end",
    "stream",
    "objects",
    "scratch",
    "scratch end",
)
_NO_SCRATCH = (
    f"one call has made more than {SCRATCH_BYTES >> 30} GiB of lists, objects and arrays, or one "
    "of a negative size"
)


@dataclass(eq=False)
class Scope:
    variables: dict[str, Variable]
    parent: Scope | None = None

    def find(self, name: str) -> Variable | None:
        return self.variables.get(name) or (self.parent.find(name) if self.parent else None)


@dataclass(eq=False)
class Frame:
    """One Python function within the LLVM function, which may have several emitted inline.

    Attributes:
        path: The calls that led here. With a node, it names a place where containers are made.
        loops: Where `break` and `continue` go, and how many `cleanups` were there before.
        cleanups: For each `finally` around this point, a function that emits it.
        caught: For each `except` around this point, the registers of its error.
        labels: The ends of the labelled blocks of code that has no source.
    """

    routine: Routine
    scope: Scope
    path: tuple[Any, ...]
    end: Target
    result: Variable = field(default_factory=Variable)
    on_yield: Callable[[Value], Any] | None = None
    loops: list[tuple[Target, Target, int]] = field(default_factory=list)
    cleanups: list[Callable[[], None]] = field(default_factory=list)
    caught: list[dict[Any, str]] = field(default_factory=list)
    labels: dict[Any, Any] = field(default_factory=dict)
    node: Any = None  # the expression or statement being emitted


class Emitter(Flow):
    """Attributes:
    place: The user's statement that is being emitted, or None in a function of the library.
    handler: Where a failure goes: to an `except`, or else out of the function.
    unrolls: Whether short loops of a known length are emitted round by round.
    """

    frame: Frame

    def __init__(self, program: Program, is_observing: bool) -> None:
        super().__init__()
        self.program, self.is_observing = program, is_observing
        self.place: Place | None = None
        self.handler: Target | None = None
        self.unrolls = False
        self.refusals: list[tuple[Place, Refusal]] = []
        self.callees: list[Any] = []
        self.logs += [self.refusals, self.callees]

    def constant(self, value: Any) -> Value:
        """A Python object in the code. A Value is returned as it is."""
        raise NotImplementedError

    def apply(self, callee: Value, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        raise NotImplementedError

    def call(self, callee: Any, *arguments: Any, **keywords: Any) -> Value:
        """Emit a call. Each argument is a Value, or a Python object."""
        named = {name: self.constant(value) for name, value in keywords.items()}
        return self.apply(self.constant(callee), [*map(self.constant, arguments)], named)

    def each(self, iterable: Value, body: Callable[[Value], Any]) -> None:
        """Emit a loop. `body` may be emitted several times, or not at all."""
        raise NotImplementedError

    def items(self, iterable: Value) -> Sequence[Value] | None:
        """Its items, if their number is known and small. Otherwise nothing is emitted."""
        raise NotImplementedError

    def settled(self, value: Value) -> Value:
        """Give memory to a list display or an array expression that has none yet."""
        raise NotImplementedError

    def truth(self, value: Value) -> str:
        return self.call(bool, value).reg

    @contextlib.contextmanager
    def changed(self, **attributes: Any) -> Iterator[None]:
        outer = {name: getattr(self, name, value) for name, value in attributes.items()}
        vars(self).update(attributes)
        try:
            yield
        finally:
            vars(self).update(outer)

    def new_scope(self, counts: Mapping[str, int], parent: Scope | None) -> Scope:
        scope = Scope({name: Variable(name, count > 1) for name, count in counts.items()}, parent)
        self.declare(list(scope.variables.values()))
        return scope

    def drop_scope(self, scope: Scope) -> None:
        for variable in scope.variables.values():
            self.env.pop(variable, None)

    # Failures

    def fail(self, python: type[BaseException], message: Any = "", detail: Any = ()) -> NoReturn:
        """Raise. `message` is text, or a function that makes the exception from `detail`."""
        values = tuple_of(detail)
        if len(values.regs) > SLOTS["log"] - SLOTS["detail"]:
            values = tuple_of(())
        for at, (slot, reg) in enumerate(zip(values.kind.slots, values.regs, strict=True)):
            self.set_slot(SLOTS["detail"] + at, reg, slot)
        self.set_slot("place", 0, "i64")
        self.set_slot("error", self.program.error_number(python, message, values.kind), "i64")
        self.pass_on()

    def pass_on(self) -> NoReturn:
        """Go on with a failure, which gets this place unless it has one."""
        self.do(f"call void @failed_at(ptr %table, i64 {self.program.place_number(self.place)})")
        if self.handler:
            self.leave(self.handler)
        self.do("br label %failed")
        raise Dead

    def saved_error(self) -> dict[Any, str]:
        """The slots that describe the failure under way."""
        slots = "error", "place", *range(SLOTS["detail"], SLOTS["log"])
        return {name: self.slot(name, "i64") for name in slots}

    def unless(self, test: str, leave: Callable[[], Any]) -> None:
        """Go on if the test holds. Otherwise emit `leave`, which does not come back."""
        if test == "false":
            leave()
        if test != "true":
            good, bad, env = self.label(), self.label(), self.env
            self.do(f"br i1 {test}, label %{good}, label %{bad}, !prof !0\n{bad}:")
            self.env = dict(env)
            with contextlib.suppress(Dead):
                leave()
            self.do(f"{good}:")
            self.env = env

    def require(self, test: str, python: type[BaseException], message: str) -> None:
        self.unless(test, lambda: self.fail(python, message))

    def check(self, test: str, python: type[BaseException], message: str) -> None:
        """Like `require`, but `checked=False` drops it."""
        if self.program.is_checked:
            self.require(test, python, message)

    def mismatch(self, advice: str, *values: Value, python: Any = TypeError) -> NoReturn:
        """Python would raise here. With None, that is likely on a path which is never taken."""
        if any(value.is_none for value in values):
            self.fail(python, advice)
        raise Mismatch(advice, python)

    def dispatch(self, value: Value, emit: Callable[[Value], Any]) -> Any:
        """Emit code for each family that the value may be of."""
        if not isinstance(value.kind, Either):
            return emit(value)
        members, mismatches = value.kind.members, list[Mismatch]()

        def case(member: Kind) -> Any:
            undo = self.mark()
            try:
                found = emit(as_member(value, member))
                is_lazy = isinstance(found, Value) and hasattr(found.kind, "kernel")
                return self.settled(found) if is_lazy else found
            except Mismatch as mismatch:
                mismatches.append(mismatch)
                if len(mismatches) == sum(own.key != NONE.key for own in members):
                    raise
                undo()
                self.fail(mismatch.python, str(mismatch))

        cases = zip(self.switch(value.reg, len(members)), members, strict=True)
        return self.merge([(target, lambda own=own: case(own)) for target, own in cases])

    def dispatch_all(self, values: Sequence[Value], emit: Callable[..., Any]) -> Any:
        for at, value in enumerate(values):
            if isinstance(value.kind, Either):
                return self.dispatch(
                    value,
                    lambda own, at=at: self.dispatch_all(
                        [*values[:at], own, *values[at + 1 :]], emit
                    ),  # type: ignore[misc]
                )
        return emit(*values)

    # Memory

    def offset(self, pointer: str, size: Size) -> str:
        return pointer if size == 0 else self.op(f"getelementptr i8, ptr {pointer}, i64 {size}")

    def slot(self, name: str | int, kind: str = "ptr") -> str:
        """An entry of the call's table, by its name or its position."""
        is_port = isinstance(name, int) and name in self.program.port_slots
        note = (
            "!invariant.load !{}"
            if is_port or name in _FIXED_SLOTS
            else self.program.region("table")
        )
        return self.op(f"load {kind}, ptr {self.slot_address(name)}, {note}")

    def slot_address(self, name: str | int) -> str:
        return self.offset("%table", 8 * (SLOTS[name] if isinstance(name, str) else name))

    def set_slot(self, name: str | int, reg: Size, kind: str = "ptr") -> None:
        self.do(
            f"store {kind} {reg}, ptr {self.slot_address(name)}, {self.program.region('table')}"
        )

    def scratch_top(self) -> str:
        return self.slot("top")

    def scratch_release(self, top: str) -> list[str]:
        return [f"call void @release(ptr %table, ptr {top})"]

    def allocate(self, slots: Sequence[str], count: Size, zeroed: bool = True) -> str:
        """A block of `count` items in the scratch."""
        self.allocations += 1
        self.program.needs_scratch = True
        size, top = self.mul(count, 8 * len(slots)), self.slot("top")
        block = self.offset(top, 8)
        end = self.offset(block, size)
        fits = self.op(f"icmp ule ptr {end}, {self.slot('scratch end')}")
        if not isinstance(count, int) or not 0 <= count < 2**31:
            fits = self.both(fits, self.op(f"icmp ult i64 {count}, {2**31}"))
        self.require(fits, MemoryError, _NO_SCRATCH)
        self.set_slot("top", end)
        header = self.add(self.mul(count, 2**32), self.program.heap.layout_number(slots))
        self.do(f"store i64 {header}, ptr {top}, {self.program.region('headers')}")
        if zeroed:
            self.clear(block, size)
        return block

    def clear(self, start: str, size: Size) -> None:
        self.do(f"call void @llvm.memset.p0.i64(ptr {start}, i8 0, i64 {size}, i1 false)")

    def copy(self, to: str, source: str, size: Size) -> None:
        self.do(f"call void @llvm.memmove.p0.p0.i64(ptr {to}, ptr {source}, i64 {size}, i1 false)")

    def load(self, kind: Kind, block: str, first: Size, region: str) -> Value:
        """The value whose slots start at the word `first`. Unlike regions never overlap."""
        start, note = self.offset(block, self.mul(first, 8)), self.program.region(region)
        regs = [
            self.op(f"load {slot}, ptr {self.offset(start, 8 * at)}, {note}")
            for at, slot in enumerate(kind.slots)
        ]
        return from_regs(kind, regs)

    def store(
        self, value: Value, block: str, first: Size, region: str, is_new: bool = False
    ) -> None:
        """The collector is told where an env's arena comes to point into the scratch."""
        start, note = self.offset(block, self.mul(first, 8)), self.program.region(region)
        for at, (slot, reg) in enumerate(zip(value.kind.slots, value.regs, strict=True)):
            self.do(f"store {slot} {reg}, ptr {(address := self.offset(start, 8 * at))}, {note}")
            if slot == "ptr" and reg != "null":
                self.pointer_stores += 1
                if not is_new:
                    self.do(f"call void @stored(ptr %table, ptr {address}, ptr {reg})")

    def lies_in(self, block: str, region: str) -> str:
        """Whether it is a block of the "scratch" or of the "constants"."""
        above = self.op(f"icmp uge ptr {block}, {self.slot(region)}")
        return self.both(above, self.op(f"icmp ule ptr {block}, {self.slot(f'{region} end')}"))

    def poll(self, rounds: Size, every: int) -> None:
        """Give a signal the chance to end a loop, once in that many rounds, a power of two."""
        ask, done = self.label(), self.label()
        is_due = self.equal(self.op(f"and i64 {rounds}, {every - 1}"), every - 1)
        self.do(f"br i1 {self.negate(is_due)}, label %{done}, label %{ask}, !prof !0\n{ask}:")
        answer = self.op(f"call i32 @marlcore_must_stop(ptr {self.slot_address('since')})")
        with self.changed(handler=None):  # no `except` may hold it up
            words = "a signal has ended this loop, which may be endless"
            self.require(self.op(f"icmp eq i32 {answer}, 0"), InterruptedError, words)
        self.do(f"br label %{done}\n{done}:")


#: A function of Python or NumPy -> what emits it, or the library's function that stands for it.
EMITTERS: dict[Any, Callable[..., Any]] = {}
STAND_INS: dict[Any, Callable[..., Any]] = {}
#: A function -> the library's form of it for `function(*items)`, however many those are.
SPREAD_FORMS: dict[Any, Callable[..., Any]] = {}
#: A built-in class -> the library's methods for it, by name.
METHODS: dict[type, dict[str, Any]] = {}


def emits(*functions: Any, whole: bool = False, lazy: bool = False) -> Callable[[Any], Any]:
    """Register `emit(b, *values)` for calls of those functions, and of itself by the library.

    It is called for each family that its arguments may be of, unless it takes them `whole`. If it
    is `lazy`, they may be list displays and array expressions without memory.
    """

    def register(emit: Any) -> Any:
        emit.is_whole, emit.is_lazy = whole, lazy
        EMITTERS.update(dict.fromkeys((emit, *functions), emit))
        return emit

    return register


def stands_for(*functions: Any) -> Callable[[Any], Any]:
    def register(ours: Any) -> Any:
        STAND_INS.update(dict.fromkeys(functions, ours))
        return ours

    return register


def methods_of(*classes: type) -> Callable[[Any], Any]:
    def register(ours: Any) -> Any:
        for cls in classes:
            own = {n: m for n, m in vars(ours).items() if isinstance(m, FunctionType | property)}
            METHODS.setdefault(cls, {}).update(own)
        return ours

    return register


def shared(function: Any) -> Any:
    """Mark a function of the library that is emitted once for its kinds, rather than inline."""
    function.is_shared = True
    return function
