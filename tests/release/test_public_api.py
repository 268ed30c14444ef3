"""Public names are a promise for good, and imports point one way."""

import importlib
import inspect
import re

import pytest

from marlcore import cli
from marlcore.compiled.registry import find_game, game_names
from tests.conftest import ROOT

PINNED = ROOT / "tests/data" / "public_api.txt"
PINNED_TRAINING = PINNED.with_name("public_api_training.txt")  # it needs torch
MODULES = [
    "marlcore", "marlcore.games", "marlcore.games.canvas", "marlcore.kernels", "marlcore.testing",
    "marlcore.rollouts", "marlcore.studies", "marlcore.toolkit", "marlcore.wrappers",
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


def describe_modules(names):
    """Only what the manual names is promised."""
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    words = set(re.findall(r"\w+", " ".join(page.read_text() for page in pages)))
    listed = re.findall(r"^::: (.*)", (ROOT / "docs/api.md").read_text(), re.M)
    for module in map(importlib.import_module, names):
        for name in sorted(words.intersection(module.__all__)):
            title = f"{module.__name__}.{name}"
            for line in describe(title, getattr(module, name)):
                if title in listed or line.partition("(")[0].rpartition(".")[2] in words:
                    yield line


def training_api():
    from marlcore.training.algorithms import Mappo
    from marlcore.training.runs.settings import declared_by

    yield from describe_modules(["marlcore.training"])
    yield from (f"train({key}={one.default!r})" for key, one in declared_by(Mappo).items())


def public_api():
    yield from describe_modules(MODULES)
    for name in game_names():
        settings = find_game(name).settings
        yield from (f"make({name!r}, {key}={one.default!r})" for key, one in settings.items())
    for name, module in cli.COMMANDS.items():
        flags = []

        class Recorder:
            def add_argument(self, flag, *_, recorded=flags, **__):
                recorded.append(flag)

            def set_defaults(self, **_):
                pass

            def add_mutually_exclusive_group(self):
                return self

        importlib.import_module(f"marlcore.cli.{module}").add_arguments(Recorder())
        yield f"marlcore {name} {' '.join(flags)}"


def test_public_names_and_signatures():
    """Lines may be added, and may gain an optional argument. Anything else breaks programs."""
    assert list(public_api()) == PINNED.read_text().splitlines()


@pytest.mark.heavy
def test_the_trainers_names_signatures_and_settings():
    assert list(training_api()) == PINNED_TRAINING.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_api()) + "\n")
    PINNED_TRAINING.write_text("\n".join(training_api()) + "\n")
