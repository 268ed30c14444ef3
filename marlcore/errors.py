"""The error that an env's failure becomes, and the wording shared by argument checks."""

from __future__ import annotations

import difflib
from collections.abc import Collection
from typing import Any

import numpy as np


class EnvError(RuntimeError):
    """An environment raised, hung, exited or was killed.

    Attributes:
        env_index: The env that was running, or None if that is unknown.
        phase: What it was doing: "construct", "reset", "step", "call" or "connect".
        seed: The seed that it was last given.
        episode_step: Steps that it had completed in its episode.
        remote_traceback: The traceback from the process where it ran, if it left one.
    """

    def __init__(
        self,
        reason: str,
        env_index: int | None = None,
        phase: str | None = None,
        seed: int | None = None,
        episode_step: int | None = None,
        remote_traceback: str | None = None,
    ) -> None:
        super().__init__(reason)
        self.env_index = env_index
        self.phase = phase
        self.seed = seed
        self.episode_step = episode_step
        self.remote_traceback = remote_traceback

    def __str__(self) -> str:
        if self.phase == "connect" and self.env_index is None:
            return self.args[0]
        who = "an env" if self.env_index is None else f"env {self.env_index}"
        facts = {"seed": self.seed, "episode step": self.episode_step}
        known = ", ".join(f"{name} {value}" for name, value in facts.items() if value is not None)
        text = f"{who} failed" + (f" in {self.phase}" if self.phase else "")
        text += f" ({known}): {self.args[0]}" if known else f": {self.args[0]}"
        return f"{text}\n\n{self.remote_traceback}" if self.remote_traceback else text


class BadActionError(ValueError):
    """One agent's action is refused. `concat` adds to `env_index` on the way out."""

    def __init__(
        self, env_index: int, agent: Any, name: str, rest: list[int], problem: str
    ) -> None:
        super().__init__(env_index, agent, name, rest, problem)
        self.env_index = env_index

    def __str__(self) -> str:
        env, (_, agent, name, rest, problem) = self.env_index, self.args
        return f"env {env}, agent {agent!r}: {name}{[env, *rest]} {problem}"


def unknown_name(kind: str, name: object, known: Collection[Any]) -> str:
    """Say that `name` is no `kind`, suggest the nearest, and list the rest."""
    by_lower = {str(option).lower(): option for option in known}
    near = difflib.get_close_matches(str(name).lower(), by_lower, n=1)
    hint = f" Did you mean {by_lower[near[0]]!r}?" if near else ""
    return f"unknown {kind} {name!r}.{hint} Known: {', '.join(map(repr, known)) or 'none'}"


def require_choice(kind: str, value: Any, choices: Collection[Any]) -> Any:
    if value not in tuple(choices):
        raise ValueError(unknown_name(kind, value, choices))
    return value


def require_count(name: str, value: Any, low: int = 1, high: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < low:
        raise ValueError(f"{name} must be at least {low}, not {value}")
    if high is not None and value > high:
        raise ValueError(f"{name} must be at most {high}, not {value}")
    return int(value)


def require_seconds(name: str, value: Any) -> float | None:
    """A timeout: None, or a number of seconds that is not negative."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float | np.number):
        raise TypeError(f"{name} must be a number of seconds or None, not {value!r}")
    if not value >= 0:
        raise ValueError(f"{name} must not be negative, but is {value}")
    return float(value)


def check_fault_arguments(timeout: float | None, on_error: str, max_restarts: int) -> None:
    require_choice("on_error", on_error, ("raise", "restart"))
    require_count("max_restarts", max_restarts)
    if require_seconds("timeout", timeout) == 0:
        raise ValueError("timeout must be more than 0 seconds, or None")
