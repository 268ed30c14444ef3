"""How a wrapper's attributes are reached through the batches around it."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from marlcore.engine.vector_env import DESCRIPTION, VectorEnv

_CALLS = ("__init__", "reset", "step", "send", "recv")


class ReachesInward(VectorEnv):
    """Reading or assigning a public attribute that only an inner wrapper has reaches that one.

    What a batch assigns while it is built, reset or stepped is its own, whatever those within it
    call theirs.
    """

    _calls_under_way = 0

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for name in _CALLS if not cls.__module__.startswith("marlcore.") else _CALLS[:1]:
            if name in vars(cls):
                setattr(cls, name, _counted(vars(cls)[name]))

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and not hasattr(type(self), name):
            for holder in self._holders(name):
                if type(holder) is not type(self):  # or it would be one that we have yet to set
                    return getattr(holder, name)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_known = name[0] == "_" or name in vars(self) or name in DESCRIPTION
        is_ours = is_known or hasattr(type(self), name) or self._is_at_work()
        if not (holders := [] if is_ours else self._holders(name)):
            object.__setattr__(self, name, value)
        for holder in holders:
            setattr(holder, name, value)

    def _is_at_work(self) -> bool:
        return self._calls_under_way > 0


def _counted(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: ReachesInward, *args: Any, **keywords: Any) -> Any:
        attributes, before = vars(self), self._calls_under_way
        attributes["_calls_under_way"] = before + 1
        try:
            return method(self, *args, **keywords)
        finally:
            attributes["_calls_under_way"] = before

    return call
