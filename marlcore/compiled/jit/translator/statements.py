"""Emits statements. A refusal is noted at the user's statement, and the walk goes on."""

from __future__ import annotations

import ast
import contextlib
import importlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from marlcore.compiled.jit.kinds import REFUSED, UNBOUND, Array, Tuple
from marlcore.compiled.jit.library import sequences
from marlcore.compiled.jit.translator import attributes, bytecode, operators, patterns
from marlcore.compiled.jit.translator.bytecode import Caught
from marlcore.compiled.jit.translator.expressions import OPERATORS, Expressions, is_harmless
from marlcore.compiled.jit.translator.flow import Dead, Target
from marlcore.compiled.jit.translator.source import assigned_names
from marlcore.compiled.jit.translator.values import (
    NOTHING,
    Breach,
    Refusal,
    Value,
    flag,
    items_of,
    static,
    tuple_of,
)

_ROUNDS_BETWEEN_POLLS = 1 << 10


class Translator(Expressions):
    def block(self, statements: Sequence[Any]) -> None:
        routine = self.frame.routine
        for node in statements:
            emit = getattr(self, f"_do_{type(node).__name__}", self._refuse)
            self.frame.node = node
            if routine.is_library:
                emit(node)
                continue
            self.place = routine.python.__code__.co_filename, node.lineno, routine.name
            if not self.attempt(lambda emit=emit, node=node: emit(node)):  # type: ignore[misc]
                self._go_past(node)

    def attempt(self, emit: Callable[[], Any]) -> bool:
        """Emit it, or else note why that cannot be done."""
        undo, place = self.mark(), self.place
        assert place
        try:
            emit()
            return True
        except Refusal as refusal:
            found = refusal
        except Exception as error:  # `compile=False` must work in spite of a fault in marlcore
            found = Refusal(f"marlcore has failed to compile this, with {error!r:.200}.")
            found.__cause__ = error
        callees, refusals = list(self.callees), list(self.refusals)
        undo()
        self.callees[:], self.refusals[:] = callees, [*refusals, (place, found)]
        return False

    def _go_past(self, node: Any) -> None:
        """After a refusal, look for more in the statement's blocks and after it."""
        for name in assigned_names([node]):
            if variable := self.frame.scope.find(name):
                self.assign(variable, Value(REFUSED))
        if isinstance(node, ast.Return):
            self.assign(self.frame.result, Value(REFUSED))
            self.leave(self.frame.end)
        if isinstance(node, ast.If | ast.For | ast.While | ast.With):
            end, ways = self.target(), self.switch("0", 3)
            self.frame.loops.append((end, end, len(self.frame.cleanups)))
            for way, part in zip(ways, (node.body, getattr(node, "orelse", []), []), strict=True):
                with contextlib.suppress(Dead):
                    self.enter(way)
                    self.block(part)
                    self.jump(end)
            self.frame.loops.pop()
            self.enter(end)

    def _refuse(self, node: Any) -> None:
        raise Refusal(f"This statement cannot be compiled ({type(node).__name__}).")

    def _do_Pass(self, node: Any) -> None:
        pass

    _do_Nonlocal = _do_Global = _do_Pass

    def _do_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):
            self.value(node.value)

    # Assignment

    def store_to(self, target: Any, value: Value) -> None:
        if isinstance(target, ast.Name):
            if not (variable := self.frame.scope.find(target.id)):
                raise Breach("A global cannot change, as all envs would share it. Keep it on self.")
            self.assign(variable, self.settled(value))
        elif isinstance(target, ast.Attribute):
            name = self.frame.routine.mangled(target.attr)
            attributes.put(self, self.value(target.value), name, value)
        elif isinstance(target, ast.Subscript):
            self.call(operator.setitem, self.value(target.value), self.value(target.slice), value)
        else:
            for own, item in zip(target.elts, self._unpacked(value, target.elts), strict=True):
                self.store_to(own.value if isinstance(own, ast.Starred) else own, item)

    def _unpacked(self, value: Value, targets: Sequence[Any]) -> Sequence[Value]:
        star = next((at for at, own in enumerate(targets) if isinstance(own, ast.Starred)), None)
        count = len(targets)

        def parts(own: Value) -> Value:
            if star is not None:
                return self.call(sequences.unpacked_around, own, star, count - star - 1)
            if (items := self.items(own)) is None:
                return self.call(sequences.unpacked, own, count)
            if len(items) != count:
                self.mismatch(f"This has {len(items)} items, for {count} names.", python=ValueError)
            return tuple_of(items)

        return items_of(
            self.dispatch(value if isinstance(value.kind, Tuple) else self.settled(value), parts)
        )

    def _do_Assign(self, node: ast.Assign) -> None:
        is_lazy = len(node.targets) == 1 and is_harmless(*node.targets)
        value = self.value(node.value, lazy=is_lazy)
        for target in node.targets:
            self.store_to(target, value)

    def _do_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.store_to(node.target, self.value(node.value))

    def _do_AugAssign(self, node: ast.AugAssign) -> None:
        target, earlier = node.target, getattr(node, "old", None)  # as bytecode has loaded it
        old = earlier and self.value(earlier)
        if isinstance(target, ast.Name):
            old, put = old or self.value(target), lambda new: self.store_to(target, new)
        elif isinstance(target, ast.Attribute):
            owner, name = self.value(target.value), self.frame.routine.mangled(target.attr)
            old, put = (
                old or attributes.get(self, owner, name),
                lambda new: attributes.put(self, owner, name, new),
            )
        else:
            owner, index = self.value(target.value), self.value(target.slice)
            old = old or self.call(operator.getitem, owner, index)
            put = lambda new: self.call(operator.setitem, owner, index, new)  # type: ignore[assignment]
        new = operators.update(
            self, OPERATORS[type(node.op)], old, self.value(node.value, lazy=True)
        )
        is_copy = isinstance(target, ast.Subscript) and "temporary" in getattr(
            old.kind, "origins", ""
        )
        if new is not old or not isinstance(old.kind, Array) or is_copy:
            put(new)

    def _do_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                self.call(operator.delitem, self.value(target.value), self.value(target.slice))
            elif isinstance(target, ast.Name):
                self.store_to(target, Value(UNBOUND))
            else:
                raise Refusal("An attribute cannot be deleted here. Set it to None.")

    def _do_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise Refusal("An inner function cannot have a decorator here.")
        self.store_to(ast.Name(node.name), self._emit_Lambda(node))

    def _do_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        for own in node.names:
            if isinstance(node, ast.ImportFrom):
                name = "." * node.level + (node.module or "")
                package = self.frame.routine.python.__globals__.get("__package__")
                found = attributes.get(
                    self, static(importlib.import_module(name, package)), own.name
                )
            else:
                module = importlib.import_module(own.name)
                found = static(module if own.asname else __import__(own.name))
            self.store_to(ast.Name(own.asname or own.name.partition(".")[0]), found)

    _do_ImportFrom = _do_Import

    # Jumps and loops

    def _clean_up(self, down_to: int) -> None:
        cleanups = self.frame.cleanups
        pending = cleanups[down_to:]
        try:
            while len(cleanups) > down_to:
                cleanups.pop()()
        finally:
            cleanups[down_to:] = pending

    def _do_Return(self, node: ast.Return) -> None:
        result = self.value(node.value) if node.value else NOTHING
        self._clean_up(0)
        self.assign(self.frame.result, result)
        self.leave(self.frame.end)

    def _do_Break(self, node: ast.Break | ast.Continue) -> None:
        end, next_round, cleanups = self.frame.loops[-1]
        self._clean_up(cleanups)
        self.leave(end if isinstance(node, ast.Break) else next_round)

    _do_Continue = _do_Break

    def _do_If(self, node: ast.If) -> None:
        self.test(node.test, yes := self.target(), no := self.target())
        end = self.target()
        for way, statements in ((yes, node.body), (no, node.orelse)):
            with contextlib.suppress(Dead):
                self.enter(way)
                self.block(statements)
                self.jump(end)
        self.enter(end)

    def _round(self, statements: Sequence[Any], end: Target) -> None:
        self.frame.loops.append((end, next_round := self.target(), len(self.frame.cleanups)))
        try:
            with self.changed(place=self.place), self.until(next_round):
                self.block(statements)
        finally:
            self.frame.loops.pop()

    def _do_For(self, node: ast.For) -> None:
        def one(item: Value) -> None:
            self.store_to(node.target, item)
            self._round(node.body, end)

        is_plain = isinstance(node.iter, ast.List) and not any(
            isinstance(e, ast.List) for e in node.iter.elts
        )
        with self.until(end := self.target()):
            self.each(self.value(node.iter, lazy=is_plain), one)
            self.block(node.orelse)

    def _do_While(self, node: ast.While) -> None:
        end, done, rounds = self.target(), self.target(), self.alloca("i64")
        self.do(f"store i64 0, ptr {rounds}")
        routine = self.frame.routine

        def one() -> None:
            if not routine.is_library or getattr(routine.python, "is_endless", False):
                self.poll(count := self.op(f"load i64, ptr {rounds}"), _ROUNDS_BETWEEN_POLLS)
                self.do(f"store i64 {self.add(count, 1)}, ptr {rounds}")
            self.test(node.test, body := self.target(), done)
            self.enter(body)
            self._round(node.body, end)

        self.loop(one)
        with self.until(end):
            self.enter(done)
            self.block(node.orelse)

    def _do_Match(self, node: ast.Match) -> None:
        subject = self.value(node.subject)
        with self.until(end := self.target()):
            for case in node.cases:
                other = self.target()
                with contextlib.suppress(Dead):
                    patterns.match(self, case.pattern, subject, other)
                    if case.guard:
                        self.test(case.guard, body := self.target(), other)
                        self.enter(body)
                    self.block(case.body)
                    self.jump(end)
                self.enter(other)

    def _do_Sections(self, node: bytecode.Sections) -> None:
        outer = self.frame.labels
        self.frame.labels = labels = outer | {row.label: self.target() for row in node.rows}
        self.jump(labels[node.rows[0].label])
        labels.setdefault(None, self.handler)
        try:
            for row in node.rows:
                with contextlib.suppress(Dead), self.changed(handler=labels[row.handler]):
                    self.enter(labels[row.label])
                    self.block(row.body)
                    self.do("unreachable")  # its last statement has been refused
        finally:
            self.frame.labels = outer
        raise Dead

    def _do_Leave(self, node: bytecode.Leave) -> None:
        self.leave(self.frame.labels[node.label])

    def _do_RaiseAgain(self, node: bytecode.RaiseAgain) -> None:
        self.pass_on()

    def _emit_Catches(self, node: bytecode.Catches) -> Value:
        return flag(self._catches(node.classes, self.slot("error", "i64")))

    # Exceptions

    def _do_Assert(self, node: ast.Assert) -> None:
        self.test(node.test, good := self.target(), bad := self.target())
        with contextlib.suppress(Dead):
            self.enter(bad)
            self.fail(AssertionError, AssertionError, [self.message(node.msg)] if node.msg else [])
        self.enter(good)

    def _do_Raise(self, node: ast.Raise) -> None:
        def emit(error: Value) -> None:
            if error.known is Caught and self.frame.caught:
                self._raise_again(self.frame.caught[-1])
            cls = error.kind.cls if isinstance(error.kind, Tuple) else error.known
            if not (isinstance(cls, type) and issubclass(cls, BaseException)):
                self.mismatch(f"A {error.kind} cannot be raised.")
            self.fail(cls, cls, items_of(error) if isinstance(error.kind, Tuple) else [])

        self.dispatch(self.value(node.exc) if node.exc else static(Caught), emit)

    def _raise_again(self, saved: dict[Any, str]) -> None:
        for name, reg in saved.items():
            self.set_slot(name, reg, "i64")
        self.pass_on()

    def _do_Try(self, node: ast.Try) -> None:
        if not node.finalbody:
            return self._try(node)
        outer, failed, end = self.handler, self.target(), self.target()

        def clean_up() -> None:
            with self.changed(handler=outer):
                self.block(node.finalbody)

        with contextlib.suppress(Dead):
            self.frame.cleanups.append(clean_up)
            try:
                with self.changed(handler=failed):
                    self._try(node)
            finally:
                self.frame.cleanups.pop()
            clean_up()
            self.jump(end)
        with contextlib.suppress(Dead):
            self.enter(failed)
            saved = self.saved_error()
            clean_up()
            self._raise_again(saved)
        self.enter(end)

    def _try(self, node: Any) -> None:
        failed, end = self.target(), self.target()
        with contextlib.suppress(Dead):
            with self.changed(handler=failed):
                self.block(node.body)
            self.block(node.orelse)
            self.jump(end)
        with contextlib.suppress(Dead):
            self.enter(failed)
            saved = self.saved_error()
            for handler in node.handlers:
                self._except(handler, saved, end)
            self._raise_again(saved)
        self.enter(end)

    def _catches(self, node: Any, error: str) -> str:
        classes = self.value(node).known if node else BaseException
        return self.op(f"call i1 @catches{self.program.catches.number(classes)}(i64 {error})")

    def _except(self, node: ast.ExceptHandler, saved: dict[Any, str], end: Target) -> None:
        test = self._catches(node.type, saved["error"])
        self.branch(test, yes := self.target(), no := self.target())
        self.frame.caught.append(saved)
        try:
            with contextlib.suppress(Dead):
                self.enter(yes)
                if node.name:
                    self.store_to(ast.Name(node.name), static(Caught))
                self.block(node.body)
                self.jump(end)
        finally:
            self.frame.caught.pop()
        self.enter(no)

    def _do_With(self, node: ast.With) -> None:
        match node.items:
            case [ast.withitem(ast.Call(function, arguments), None)]:
                if (manager := self.value(function).known) is np.errstate:
                    return self.block(node.body)
                if manager is contextlib.suppress:
                    handler = ast.ExceptHandler(ast.Tuple(arguments), None, [])
                    return self._try(ast.Try(node.body, [handler], [], []))
        raise Refusal("`with` compiles only for np.errstate and contextlib.suppress.")
