"""Compiles a game's methods into one C function, and keeps that in a cache on disk."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import os
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba import types
from numba.core import cgutils, compiler, errors
from numba.extending import intrinsic

from marlcore.compiled.jit import native, passes, stream
from marlcore.compiled.jit.amendments import amended_numba
from marlcore.compiled.jit.base import GameCodeError
from marlcore.compiled.jit.code import (
    HOOKS,
    NAMESPACE_DEPTH,
    Function,
    GameCode,
    frozen,
    is_namespace,
    plain_function,
)
from marlcore.compiled.jit.explaining import explain
from marlcore.compiled.jit.ports import Record
from marlcore.compiled.jit.rules import RECURSION, wrong_result

#: The C function: `int entry(int64 hook, void **table)`. It returns -1 with an exception set, and
#: otherwise what `step` returned.
_SIGNATURE = types.int32(types.int64, types.voidptr)
#: Numba keeps its cache beside a function's file, so each game gets a small file of its own.
_ENTRY = "def entry_{key}(hook, table):\n    return run(hook, table)\n"
_entries: dict[str, Any] = {}  # by key; the code lives as long as its entry here
_lock = threading.RLock()
_build_numbers = itertools.count()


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
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise RuntimeError("NUMBA_DISABLE_JIT is set. Unset it, or pass compile=False")
    versions = sys.version, numba.__version__, np.__version__
    # Machines of a cluster may share a home, and the code is for one kind of CPU.
    cpu = llvmlite.binding.get_host_cpu_name(), llvmlite.binding.get_host_cpu_features().flatten()
    key = code.fingerprint(arguments, described, checked, versions, cpu, _own_sources())
    with _lock:
        if key not in _entries:
            _entries[key] = _Build(name, key, code, own, arguments, checked).entry()
    return _entries[key].address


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
        # Numba keeps one type of each name, and a build that failed may be tried again.
        self._self_type = native.RecordType(own, f"{next(_build_numbers)}", self._compiled)
        functions = code.reachable(arguments)
        self._numbers = {function.python: number for number, function in enumerate(functions)}
        if any(function.catches for function in functions):
            self._numbers = {}  # the line of an exception that was caught would be reported later
        self._arguments = arguments
        self._dispatchers: dict[FunctionType, Any] = {}
        self._failure: tuple[BaseException, FunctionType, str | None] | None = None
        self._under_way: list[FunctionType] = []

    def entry(self) -> Any:
        file = cache_folder() / self._key / "entry.py"
        try:
            _write_once(file, _ENTRY.format(key=self._key))
            return self._entry(file, cache=True)
        except GameCodeError:
            raise
        except Exception:  # a cache that is damaged or cannot be written costs only time
            shutil.rmtree(file.parent, ignore_errors=True)
        return self._entry(file, cache=False)

    def _entry(self, file: Path, cache: bool) -> Any:
        @intrinsic
        def run(typing: Any, hook: Any, table: Any) -> Any:
            """The body of the C function. Numba asks for it only if the cache has nothing."""
            if self._failure:
                return None
            return _SIGNATURE, functools.partial(self._emit, self._hooks)

        namespace: dict[str, Any] = {"run": run, "__name__": __name__}
        exec(compile(_ENTRY.format(key=self._key), str(file), "exec"), namespace)
        try:
            with amended_numba(self._checked), warnings.catch_warnings():
                warnings.simplefilter("ignore", errors.NumbaPerformanceWarning)
                return numba.cfunc(_SIGNATURE, cache=cache)(namespace[f"entry_{self._key}"])
        except Exception:
            if self._failure is None:
                raise
        try:
            raise self._failure[0]
        except BaseException:
            raise explain(*self._failure) from None

    @functools.cached_property
    def _hooks(self) -> dict[str, Any]:
        message = f"marlcore: compiling {self._name}, which is then cached"
        print(message, file=sys.stderr, flush=True)
        native.Refusal.latest = None
        return {hook: self._compile_hook(hook) for hook in self._arguments}

    def _compile_hook(self, hook: str) -> Any:
        own, method = self._self_type, self._code.methods[hook]
        dispatcher = self._compiled(method.python)
        given = (own, *map(own.type_of, self._arguments[hook]))
        parameters = list(inspect.signature(method.python).parameters.values())
        given += tuple(types.Omitted(parameter.default) for parameter in parameters[len(given) :])
        dispatcher.compile(given)
        compiled = dispatcher.overloads[given]
        result = _unless_none(compiled.signature.return_type)
        is_flag = hook == "step" and isinstance(result, types.Boolean | types.Integer)
        if not is_flag and result != types.none:
            error = wrong_result(hook, method)
            self._failure = error, method.python, None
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
                        if (kind := _unless_none(called.return_type)) != types.none:
                            flag = context.cast(builder, value, kind, types.boolean)
                            is_over = builder.and_(builder.not_(status.is_none), flag)
                            builder.store(builder.zext(is_over, code(0).type), result)
        return builder.load(result)

    def _compiled(self, member: Any) -> Any:
        python = plain_function(member)
        assert python is not None
        if python not in self._dispatchers:
            function = self._code.function(python)
            names, cells = (
                {**python.__globals__, "__name__": __name__},  # the cache imports this module
                {n: CellType() for n in python.__code__.co_freevars},
            )
            copy = FunctionType(
                python.__code__, names, None, python.__defaults__, tuple(cells.values())
            )
            copy.__kwdefaults__ = python.__kwdefaults__
            # Code from the cache is linked by name, so no other game may have a function of ours.
            copy.__qualname__ = f"{python.__qualname__}_{self._key}_{len(self._dispatchers)}"
            self._dispatchers[python] = numba.njit(  # type: ignore[call-overload]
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
        """What compiled code gets for a value from outside, in modules and classes too."""
        if plain_function(value) and not any(value is taught for taught in native.TAUGHT):
            return self._compiled(value)
        if not is_namespace(value):
            return frozen(value)
        members = function.members(value) if depth < NAMESPACE_DEPTH else {}
        if not members and inspect.isclass(value):
            return value
        module = ModuleType(value.__name__)
        vars(module).update({n: self._stand_in(function, v, depth + 1) for n, v in members.items()})
        return module

    def _pipeline(self, python: FunctionType) -> type:
        build = self

        class Pipeline(compiler.CompilerBase):
            def define_pipelines(self) -> list[Any]:
                return [passes.pipeline(self.state, build._numbers.get(python))]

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
            # Numba may have tried something that it then did without.
            self._failure = native.Refusal.latest = None
        except Exception as error:
            if self._failure is None and python.__module__ != stream.__name__:
                self._failure = error, python, native.Refusal.latest
            raise
        finally:
            self._under_way.pop()


def _unless_none(kind: Any) -> Any:
    return kind.type if isinstance(kind, types.Optional) else kind


def _write_once(file: Path, text: str) -> None:
    """Processes that start together all find the first one's whole file."""
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
            draft.write(text)
            draft.flush()
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, file)
