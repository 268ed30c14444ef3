"""What a fresh worker needs in order to see what its caller sees."""

from __future__ import annotations

import contextlib
import functools
import inspect
import pickle
import sys
import traceback
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

from marlcore.python_envs.factories import shippable_entry_point
from marlcore.python_envs.workers.shipping import by_value

#: A definition or a registration that is larger, as one that uses a data set would be, goes to the
#: workers only if a factory refers to it.
MAX_SPARE_BYTES = 1 << 20


@dataclass(frozen=True)
class Surroundings:
    """Each pickle is loaded only if something in the worker asks for its name.

    Attributes:
        argv: The command line.
        authkey: The key that lets a proxy reach the caller's `multiprocessing.Manager`.
        definitions: The classes and functions of the script.
        registrations: Gymnasium's ids.
    """

    argv: list[str]
    authkey: bytes | None
    definitions: dict[str, bytes]
    registrations: dict[str, bytes]

    @classmethod
    def of_this_process(cls) -> Surroundings:
        script = {
            name: value
            for name, value in vars(sys.modules["__main__"]).items()
            if (inspect.isclass(value) or inspect.isfunction(value))
            and value.__module__ == "__main__"
        }
        specs = {}
        for env_id, spec in gymnasium.registry.items():
            with contextlib.suppress(AttributeError):  # it names a class that the script lacks
                entry_point = shippable_entry_point(spec.entry_point)
                is_same = entry_point is spec.entry_point
                specs[env_id] = spec if is_same else replace(spec, entry_point=entry_point)
        multiprocessing = sys.modules.get("multiprocessing")
        authkey = multiprocessing and bytes(multiprocessing.current_process().authkey)
        return cls(list(sys.argv), authkey or None, _pickled(script), _pickled(specs))

    def install(self) -> None:
        sys.argv[:] = self.argv
        if self.authkey is not None:
            import multiprocessing  # slow to import, and needed only if the caller has it

            multiprocessing.current_process().authkey = self.authkey
        vars(sys.modules["__main__"])["__getattr__"] = self._definition
        registry = _Registry(self.registrations)
        for module in (gymnasium, gymnasium.envs, registration):
            vars(module)["registry"] = registry

    def _definition(self, name: str) -> Any:
        if name not in self.definitions:
            raise AttributeError(
                f"a worker has not run the script, and could not be sent its {name!r}. Move that "
                'into a module, or pass start="fork" to vectorize'
            )
        value = _arrived(name) or pickle.loads(self.definitions[name])
        vars(sys.modules["__main__"])[name] = value
        return value


def _pickled(values: dict[str, Any]) -> dict[str, bytes]:
    pickles = {}
    for name, value in values.items():
        with contextlib.suppress(Exception):  # it matters only if asked for, and then says so
            pickles[name] = by_value(value, MAX_SPARE_BYTES)
    return pickles


def _arrived(name: str) -> type | None:
    """The script's class of that name, if it came with a factory. A second copy would reset it."""
    classes = [object]
    while classes:
        if (cls := classes.pop()).__qualname__ == name and cls.__module__ == "__main__":
            return cls
        classes += type.__subclasses__(cls)
    return None


class _Registry(dict[str, Any]):
    """Gymnasium's registry, in which the caller's ids replace what a module registers on import."""

    def __init__(self, pickles: dict[str, bytes]) -> None:
        super().__init__(registration.registry)
        self._waiting, self._callers = dict(pickles), set(pickles)
        self._stand_in = functools.cache(EnvSpec)

    def __setitem__(self, env_id: str, spec: Any) -> None:
        frames = (frame for frame, _ in traceback.walk_stack(None))
        is_import = any(
            frame.f_code.co_filename.startswith("<frozen importlib") for frame in frames
        )
        if not (is_import and env_id in self._callers):
            self._waiting.pop(env_id, None)
        elif env_id not in self._waiting and env_id in self:
            return
        super().__setitem__(env_id, spec)

    def __getitem__(self, env_id: str) -> Any:
        if (data := self._waiting.pop(env_id, None)) is not None:
            super().__setitem__(env_id, pickle.loads(data))
        return super().__getitem__(env_id)

    def values(self) -> Any:
        """Gymnasium reads these to find an id's newest version, which may be the caller's alone.

        It also walks them twice for each id that it registers, which needs none of the caller's.
        """
        if sys._getframe(1).f_code.co_name == "_check_spec_register":
            return super().values()
        waiting = (env_id for env_id in self._waiting if env_id not in self)
        return [*super().values(), *map(self._stand_in, waiting)]

    def get(self, env_id: str, default: Any = None) -> Any:  # type: ignore[override]
        return self[env_id] if env_id in self or env_id in self._waiting else default
