"""Compiles a game's methods into one C function, and keeps that in a cache on disk."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import pickle
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils, compiler, errors, ir, untyped_passes
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions
from numba.extending import intrinsic

from marlcore.compiled.jit import native, stream
from marlcore.compiled.jit.code import HOOKS, Function, GameCode, is_namespace, plain_function
from marlcore.compiled.jit.explaining import explain
from marlcore.compiled.jit.ports import Record
from marlcore.compiled.jit.rules import RECURSION, STEP_RESULT

#: The C function: `int entry(int64 hook, void **table)`. It returns -1 with an exception set, and
#: otherwise what `step` returned.
_SIGNATURE = types.int32(types.int64, types.voidptr)
#: Numba keeps its cache beside a function's file, so each game gets a small file of its own.
_ENTRY = "def entry_{key}(hook, table):\n    return run(hook, table)\n"
_entries: dict[str, Any] = {}  # by key; the code lives as long as its entry here
_lock = threading.RLock()


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "marlcore")
    return Path(os.environ.get("MARLCORE_CACHE") or default, "games")


@functools.cache
def _own_sources() -> list[bytes]:
    return [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]


def entry_address(
    name: str, code: GameCode, own: Record, arguments: Mapping[str, list[Any]], checked: bool
) -> int:
    """Compile those hooks, or load them, and return the address of their C function.

    Args:
        name: The game's, for the message that it is compiling.
        code: Its methods.
        own: Describes `self`.
        arguments: For each hook, describes what it gets beside `self`.
        checked: Whether indices and divisions are checked.
    """
    described = Record(
        "all", {"self": own, **{k: tuple(v) for k, v in arguments.items()}}
    ).describe()
    versions = sys.version, numba.__version__, np.__version__, numba.config.BOUNDSCHECK
    key = code.fingerprint(arguments, described, checked, versions, _own_sources())
    with _lock:
        if key not in _entries:
            _entries[key] = _Build(name, key, code, own, arguments, checked).entry()
    return _entries[key].address


@register_pass(mutates_CFG=False, analysis_only=False)
class _StoresAsCalls(FunctionPass):
    """Numba would cast a value to its attribute's type unseen. A call lets us check it first."""

    _name = "marlcore_stores_as_calls"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            body = []
            for statement in block.body:
                if not isinstance(statement, ir.SetAttr):
                    body.append(statement)
                    continue
                place = statement.loc
                store, unused = (block.scope.redefine(name, place) for name in ("$store", "$none"))
                call = ir.Expr.call(store, [statement.target, statement.value], (), place)
                body.append(
                    ir.Assign(
                        ir.Global("store", native.storer(statement.attr), place), store, place
                    )
                )
                body.append(ir.Assign(call, unused, place))
            block.body = body
        state.typingctx.refresh()  # a storer may be new
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


class _Build:
    """One compilation. Every function of the user's is compiled as a copy, with our options."""

    def __init__(
        self,
        name: str,
        key: str,
        code: GameCode,
        own: Record,
        arguments: Mapping[str, list[Any]],
        checked: bool,
    ) -> None:
        self._name, self._key, self._code, self._checked = name, key, code, checked
        self._self_type = native.RecordType(own, key, self._compiled)
        self._arguments = arguments
        self._dispatchers: dict[FunctionType, Any] = {}
        self._failure: tuple[BaseException, FunctionType, str | None] | None = None
        self._under_way: list[FunctionType] = []

    def entry(self) -> Any:
        file = cache_folder() / self._key / "entry.py"
        try:
            _write_once(file, _ENTRY.format(key=self._key))
        except OSError:  # a home that cannot be written costs only time
            return self._entry(file, cache=False)
        try:
            return self._entry(file, cache=True)
        except (
            OSError,
            EOFError,
            pickle.UnpicklingError,
        ):  # the cache is damaged, or the disk full
            shutil.rmtree(file.parent, ignore_errors=True)
            return self._entry(file, cache=False)

    def _entry(self, file: Path, cache: bool) -> Any:
        namespace: dict[str, Any] = {"run": self._runner(), "__name__": __name__}
        exec(compile(_ENTRY.format(key=self._key), str(file), "exec"), namespace)
        try:
            return numba.cfunc(_SIGNATURE, cache=cache)(namespace[f"entry_{self._key}"])
        except Exception:
            if self._failure is None:
                raise
        try:
            raise self._failure[0]
        except BaseException:
            raise explain(*self._failure) from None

    def _runner(self) -> Any:
        """The body of the C function. Numba asks for it only if the cache has nothing."""

        @functools.cache
        def compile_hooks() -> dict[str, Any]:
            print(
                f"marlcore: compiling {self._name}, which is then cached",
                file=sys.stderr,
                flush=True,
            )
            native.Refusal.latest = None
            return {hook: self._compile_hook(hook) for hook in self._arguments}

        @intrinsic
        def run(typing: Any, hook: Any, table: Any) -> Any:
            return _SIGNATURE, functools.partial(self._emit, compile_hooks())

        return run

    def _compile_hook(self, hook: str) -> Any:
        own, method = self._self_type, self._code.methods[hook]
        dispatcher = self._compiled(method.python)
        given = (own, *map(own.type_of, self._arguments[hook]))
        parameters = list(inspect.signature(method.python).parameters.values())
        given += tuple(types.Omitted(parameter.default) for parameter in parameters[len(given) :])
        dispatcher.compile(given)
        compiled = dispatcher.overloads[given]
        result = compiled.signature.return_type
        result = result.type if isinstance(result, types.Optional) else result
        if hook == "step" and not isinstance(
            result, types.Boolean | types.Integer | types.NoneType
        ):
            error = errors.TypingError(f"step returns {result}")
            self._failure = error, method.python, STEP_RESULT
            raise error
        return compiled

    def _emit(
        self, hooks: dict[str, Any], context: Any, builder: Any, _: Any, arguments: Any
    ) -> Any:
        chosen, table = arguments
        code = functools.partial(context.get_constant, types.int32)
        result = cgutils.alloca_once_value(builder, code(0))
        for hook, compiled in hooks.items():
            is_chosen = builder.icmp_signed("==", chosen, chosen.type(HOOKS.index(hook)))
            with builder.if_then(is_chosen):
                described, called = self._arguments[hook], compiled.signature
                given = [
                    table,
                    *(native.load(context, builder, self._self_type, table, d) for d in described),
                ]
                given += [context.get_constant_null(kind) for kind in called.args[len(given) :]]
                context.add_linking_libs([compiled.library])
                status, value = context.call_internal_no_propagate(
                    builder, compiled.fndesc, called, given
                )
                with builder.if_else(status.is_error, likely=False) as (failed, succeeded):
                    with failed:  # the exception stays set on this thread, as Cython expects
                        python = context.get_python_api(builder)
                        lock = python.gil_ensure()
                        context.call_conv.raise_error(builder, python, status)
                        python.gil_release(lock)
                        builder.store(code(-1), result)
                    with succeeded:
                        if hook == "step":
                            is_over = context.is_true(builder, called.return_type, value)
                            builder.store(builder.zext(is_over, code(0).type), result)
                        context.nrt.decref(builder, called.return_type, value)
        return builder.load(result)

    def _compiled(self, member: Any) -> Any:
        python = plain_function(member)
        assert python is not None
        if python not in self._dispatchers:
            function = self._code.function(python)
            names, cells = (
                {**python.__globals__},
                {n: CellType() for n in python.__code__.co_freevars},
            )
            copy = FunctionType(
                python.__code__, names, None, python.__defaults__, tuple(cells.values())
            )
            copy.__kwdefaults__ = python.__kwdefaults__
            # Code from the cache is linked by name, so no other game may have a function of ours.
            copy.__qualname__ = f"{python.__qualname__}_{self._key}_{len(self._dispatchers)}"
            self._dispatchers[python] = numba.njit(
                copy,
                boundscheck=self._checked,
                error_model="python" if self._checked else "numpy",
                no_cpython_wrapper=True,
                no_cfunc_wrapper=True,
                pipeline_class=self._pipeline(python),
            )
            for name, value in function.outside.items():
                if name in cells:
                    cells[name].cell_contents = self._stand_in(function, value)
                else:
                    names[name] = self._stand_in(function, value)
        return self._dispatchers[python]

    def _stand_in(self, function: Function, value: Any, depth: int = 0) -> Any:
        """What compiled code gets for a value from outside: compiled functions, wherever they are."""
        if plain_function(value) and not any(value is taught for taught in native.TAUGHT):
            return self._compiled(value)
        if not is_namespace(value) or depth > 3 or not (members := function.members(value)):
            return value
        module = ModuleType(value.__name__)
        vars(module).update({n: self._stand_in(function, v, depth + 1) for n, v in members.items()})
        return module

    def _pipeline(self, python: FunctionType) -> type:
        build = self

        class Pipeline(compiler.CompilerBase):
            def define_pipelines(self) -> list[Any]:
                passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
                passes.add_pass_after(_StoresAsCalls, untyped_passes.InlineClosureLikes)
                passes.finalize()
                return [passes]

            def compile_extra(self, function: Any) -> Any:
                with build._watching(python):
                    return super().compile_extra(function)

        return Pipeline

    @contextlib.contextmanager
    def _watching(self, python: FunctionType) -> Iterator[None]:
        """Note the innermost function of the user's that fails, and refuse recursion."""
        self._under_way.append(python)
        try:
            if self._under_way.count(python) > 1 and python.__module__ != stream.__name__:
                raise native.Refusal(RECURSION)
            yield
            native.Refusal.latest = None  # Numba tried something that it then did without
        except Exception as error:
            if self._failure is None and python.__module__ != stream.__name__:
                self._failure = error, python, native.Refusal.latest
            raise
        finally:
            self._under_way.pop()


def _write_once(file: Path, text: str) -> None:
    """Processes that start together all find the first one's whole file."""
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
            draft.write(text)
            draft.flush()
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, file)
