"""Our changes to the way in which Numba compiles one of the user's functions."""

from __future__ import annotations

import ctypes
import operator
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils, compiler, imputils, ir, lowering, typed_passes, untyped_passes
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.extending import intrinsic

from marlcore.compiled.jit import failures, native
from marlcore.compiled.jit.ports import Constant
from marlcore.compiled.jit.rules import READ_ONLY

_NOTE = "marlcore_note_failure"
_note = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(failures.note)
llvmlite.binding.add_symbol(_NOTE, ctypes.cast(_note, ctypes.c_void_p).value)


def pipeline(state: Any, number: int | None) -> Any:
    """Numba's passes with ours. A failure in the function is noted under `number`, if given."""
    passes = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
    passes.add_pass_after(_AsInPython, untyped_passes.InlineClosureLikes)
    if number is not None:
        state.metadata["marlcore number"] = number
        passes.passes = [
            (_NotingFailures if kind is typed_passes.NativeLowering else kind, description)
            for kind, description in passes.passes
        ]
    passes.finalize()
    return passes


@register_pass(mutates_CFG=False, analysis_only=False)
class _AsInPython(FunctionPass):
    """Rewrites the statements that Numba would refuse, or give another meaning than Python does."""

    _name = "marlcore_as_in_python"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        for block in state.func_ir.blocks.values():
            rewriters = [_Rewriter(state, block.scope, old) for old in block.body]
            block.body = [new for rewriter in rewriters for new in rewriter.statements()]
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        state.typingctx.refresh()  # a storer may be new
        return True


class _Rewriter:
    """Gives the statements that stand for one statement."""

    def __init__(self, state: Any, scope: Any, statement: Any) -> None:
        self._state, self._scope, self._statement = state, scope, statement
        self._before: list[Any] = []

    def statements(self) -> list[Any]:
        old = self._statement
        if isinstance(old, ir.SetAttr):  # Numba would cast the value to the attribute's type
            self._result(native.storer(old.attr), old.target, old.value)
            return self._before
        if isinstance(old, ir.Assign) and isinstance(old.value, ir.Expr):
            old.value = self._mended(old.value)
        return [*self._before, old]

    def _mended(self, value: Any) -> Any:
        if value.op == "call":
            self._mend_call(value)
            return self._mend_ravel(value)
        if value.op == "inplace_binop":
            value.rhs = self._result(_checked_update, value.lhs, value.rhs)
        return self._constant(value) or value

    def _mend_call(self, call: Any) -> None:
        """Numba's `int()` leaves an unsigned number unsigned, and it takes no `bool` as a dtype."""
        callee = self._builtin(call.func)
        if callee is int:
            call.func = self._global(np.int64)
        elif callee is range:
            call.args = [self._result(_whole, own) for own in call.args]
        elif callee not in (isinstance, map):
            call.args = [self._as_dtype(own) for own in call.args]
            call.kws = tuple((name, self._as_dtype(own)) for name, own in dict(call.kws).items())

    def _mend_ravel(self, call: Any) -> Any:
        """Numba's would let a read-only array be written to."""
        method = self._definition(call.func)
        if not isinstance(method, ir.Expr) or method.op != "getattr" or method.attr != "ravel":
            return call
        source = call.args[0] if call.args else method.value
        return self._result(_as_writable_as, self._variable(call), source)

    def _as_dtype(self, variable: Any) -> Any:
        kind = self._builtin(variable)
        return self._global(np.dtype(kind).type) if kind in (bool, int, float) else variable

    def _constant(self, value: Any) -> Any:
        """Numba drops the branches that a literal rules out, and so need not type them."""
        if value.op == "getattr" and isinstance(kind := self._type(value.value), native.RecordType):
            known = kind.record.fields.get(value.attr)
            if isinstance(known, Constant) and type(known.value) in (bool, int, str, type(None)):
                return ir.Const(known.value, value.loc)
        if value.op == "binop" and value.fn in (operator.is_, operator.is_not):
            kind, other = self._type(value.lhs), self._definition(value.rhs)
            is_given = not isinstance(kind, types.NoneType | types.Omitted | types.Optional | None)
            if is_given and isinstance(other, ir.Const) and other.value is None:
                return ir.Const(value.fn is operator.is_not, value.loc)
        return None

    def _definition(self, variable: Any) -> Any:
        return guard(get_definition, self._state.func_ir, variable)

    def _type(self, variable: Any) -> Any:
        """That of an argument which is never assigned, and otherwise None."""
        found = self._definition(variable)
        return self._state.args[found.index] if isinstance(found, ir.Arg) else None

    def _builtin(self, variable: Any) -> Any:
        found = self._definition(variable)
        return found.value if isinstance(found, ir.Global) and callable(found.value) else None

    def _global(self, value: Any) -> Any:
        return self._variable(ir.Global("global", value, self._statement.loc))

    def _result(self, function: Any, *arguments: Any) -> Any:
        call = ir.Expr.call(self._global(function), list(arguments), (), self._statement.loc)
        return self._variable(call)

    def _variable(self, value: Any) -> Any:
        variable = self._scope.redefine("$ours", value.loc)
        self._before.append(ir.Assign(value, variable, value.loc))
        return variable


@intrinsic
def _whole(typing: Any, number: Any) -> Any:
    """An argument of `range`. Numba would round a float, where Python refuses it."""
    if not isinstance(number, types.Integer | types.Boolean | types.IntEnumMember | types.Optional):
        raise native.Refusal("range() needs whole numbers. Divide with //, or use int().")

    def emit(context: Any, builder: Any, called: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], number, types.int64)

    return types.int64(number), emit


@intrinsic
def _as_writable_as(typing: Any, view: Any, source: Any) -> Any:
    is_read_only = isinstance(source, types.Array) and not source.mutable
    kind = view.copy(readonly=True) if is_read_only else view

    def emit(context: Any, builder: Any, called: Any, arguments: Any) -> Any:
        return imputils.impl_ret_borrowed(context, builder, kind, arguments[0])

    return kind(view, source), emit


@intrinsic
def _checked_update(typing: Any, target: Any, value: Any) -> Any:
    """The `value` of `target += value`. Numba fails on these without the cause or the line."""
    if isinstance(target, types.Array):
        if not target.mutable:
            raise native.Refusal(READ_ONLY)
        is_float = isinstance(getattr(value, "dtype", value), types.Float)
        if is_float and isinstance(target.dtype, types.Integer | types.Boolean):
            raise native.Refusal(
                f"This array is of {target.dtype}, and would lose the fractions. Make it of floats."
            )

    def emit(context: Any, builder: Any, called: Any, arguments: Any) -> Any:
        return imputils.impl_ret_borrowed(context, builder, value, arguments[1])

    return value(target, value), emit


class _NotingLower(lowering.Lower):
    """Each path on which a statement raises first reports its line. Other paths cost the same."""

    def lower_inst(self, statement: Any) -> None:
        blocks = self.builder.function.blocks
        first, count = self.builder.block, len(blocks)
        super().lower_inst(statement)
        if isinstance(statement, ir.Return) or self.generator_info:
            return
        code, integer = self.func_ir.func_id.code, llvm.IntType(64)
        place = self.metadata["marlcore number"], (statement.loc.line or 0) - code.co_firstlineno
        for block in (first, *blocks[count:]):
            if isinstance(block.terminator, llvm.Ret):
                kind = llvm.FunctionType(llvm.VoidType(), [integer, integer])
                note = cgutils.get_or_insert_function(self.module, kind, _NOTE)
                note.attributes.add("cold")
                builder = llvm.IRBuilder(block)
                builder.position_before(block.terminator)
                builder.call(note, [integer(own) for own in place])


@register_pass(mutates_CFG=True, analysis_only=False)
class _NotingFailures(typed_passes.NativeLowering):
    _name = "marlcore_noting_failures"
    lowering_class = _NotingLower
