"""Public names are a promise for good, and imports point one way."""

import importlib
import inspect
import re

from marlcore import cli
from marlcore.compiled.registry import find_game, game_names
from tests.conftest import ROOT

PINNED = ROOT / "tests/data" / "public_api.txt"
MODULES = [
    "marlcore", "marlcore.games", "marlcore.games.canvas", "marlcore.kernels", "marlcore.testing",
    "marlcore.rollouts", "marlcore.toolkit", "marlcore.wrappers",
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

        importlib.import_module(f"marlcore.cli.{module}").add_arguments(Recorder())
        yield f"marlcore {name} {' '.join(flags)}"


def test_public_names_and_signatures():
    """Lines may be added, and may gain an optional argument. Anything else breaks programs."""
    assert list(public_api()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_api()) + "\n")
