"""Public names are a promise for good, and imports point one way."""

import ast
import importlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import marlcore
from marlcore import cli
from marlcore.compiled import find_game, game_names

PINNED = Path(__file__).parent / "data" / "public_api.txt"
PACKAGE = Path(marlcore.__file__).parent
MODULES = [
    "marlcore", "marlcore.games", "marlcore.games.canvas", "marlcore.kernels", "marlcore.testing",
    "marlcore.wrappers",
    *(f"marlcore.wrappers.{name}" for name in ("adapters", "f1tenth", "remote", "starcraft")),
]  # fmt: skip


def signature(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    return re.sub(
        r" at 0x\w+", "", str(found.replace(parameters=bare, return_annotation=found.empty))
    )


def is_function(value):
    return inspect.isfunction(value) or type(value).__name__ == "cython_function_or_method"


def describe(name, value):
    """A line for the value, and for a class one for each public method and attribute."""
    called = value.__init__ if inspect.isclass(value) else value
    yield f"{name}{signature(called) if is_function(called) else ''}"
    if inspect.isclass(value):
        members = dict.fromkeys(vars(value).get("__annotations__", ())) | dict(vars(value))
        for key, member in sorted(members.items()):
            if not key.startswith("_"):
                yield f"{name}.{key}{signature(member) if is_function(member) else ''}"


def public_api():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for name in game_names():
        settings = find_game(name).settings
        yield from (f"make({name!r}, {key}={one.default!r})" for key, one in settings.items())
    for name, module in cli.COMMANDS.items():
        flags = []

        class Recorder:
            def add_argument(self, flag, *_, own=flags, **__):
                own.append(flag)

            def add_mutually_exclusive_group(self):
                return self

        importlib.import_module(f"marlcore.commands.{module}").add_arguments(Recorder())
        yield f"marlcore {name} {' '.join(flags)}"


def test_public_names_and_signatures():
    """Lines may be added, and may gain an optional argument. Anything else breaks programs."""
    assert list(public_api()) == PINNED.read_text().splitlines()


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    files = [Path(d, n) for d, _, names in os.walk(PACKAGE, followlinks=True) for n in names]
    assert PACKAGE / "wrappers" / "__init__.py" in files
    for file in files:
        place = file.relative_to(PACKAGE).parts[0]
        if file.suffix == ".py":
            names = list(imports_of(file))
            assert not any(name.startswith("python_wrappers") for name in names), file
            assert file.stem not in {name.partition(".")[0] for name in names}, file
            if place not in ("wrappers", "commands"):
                assert not any(name.startswith("marlcore.wrappers") for name in names), file
        elif file.suffix == ".pyx":
            used = set(re.findall(r"^ *(?:from|import) marlcore\.(\w+)", file.read_text(), re.M))
            assert used <= {"_ext", "trees", "spaces"}, file  # these two import nothing of ours


def test_importing_loads_no_large_library():
    code = "import sys, marlcore.wrappers; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "marlcore.wrappers" in loaded.split()
    assert not {"torch", "pygame", "zmq", "ray", "scipy", "PIL"} & set(loaded.split())


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_api()) + "\n")
