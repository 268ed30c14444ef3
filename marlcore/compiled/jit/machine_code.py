"""Has LLVM compile a module, and keeps the result in a cache on disk. Only this imports llvmlite.

The cache's key is a digest of the module's text, so it can never serve stale code.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from marlcore._ext.callback_game import ADDRESSES

MOST_FILES = 500
_DIGEST_BYTES = 32
_loaded: dict[str, tuple[int, Any]] = {}  # by key: an address, and the engine that owns its code
_lock = threading.Lock()


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "marlcore")
    return Path(os.environ.get("MARLCORE_CACHE") or default, "games")


@functools.cache
def _processor() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name, address in ADDRESSES.items():
        llvm.add_symbol(f"marlcore_{name}", address)
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _machine() -> Any:
    name, features = _processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=2, jit=True)


def entry_address(name: str, text: str) -> int:
    """The address of the module's function `entry`. `name` is the game's, for a message."""
    with _lock:
        # A cluster's machines, and its users, may share the folder.
        facts = _processor(), llvmlite.__version__, sys.platform, os.getuid(), text
        key = hashlib.sha256(repr(facts).encode()).hexdigest()[:40]
        if key not in _loaded:
            file = cache_folder() / f"{key}.nbc"
            if (code := _read(file)) is None:
                print(f"marlcore: compiling {name}, which is then cached", file=sys.stderr)
                _write(file, code := _compiled(text))
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _loaded[key] = engine.get_function_address("entry"), engine
        return _loaded[key][0]


def _compiled(text: str) -> bytes:
    machine, module = _machine(), llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.slp_vectorization = True
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    return machine.emit_object(module)


def _seal(file: Path, code: bytes) -> bytes:
    return hashlib.sha256(file.name.encode() + code).digest()


def _read(file: Path) -> bytes | None:
    """None if it is missing or damaged, or if it is another user's, whose code must not run."""
    with contextlib.suppress(OSError), file.open("rb") as stream:
        if os.fstat(stream.fileno()).st_uid in (os.getuid(), 0):
            seal, code = stream.read(_DIGEST_BYTES), stream.read()
            if seal == _seal(file, code):
                with contextlib.suppress(OSError):
                    file.touch()
                return code
    return None


def _write(file: Path, code: bytes) -> None:
    """Others see the whole file or none. A cache that cannot be written costs only time."""
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(suffix=".nbc", dir=file.parent, delete=False) as draft:
            draft.write(_seal(file, code) + code)
        os.replace(draft.name, file)
        files = sorted(file.parent.glob("*.nbc"), key=lambda own: own.lstat().st_mtime)
        for unused in files[:-MOST_FILES]:
            with contextlib.suppress(OSError):
                unused.unlink()
