"""The exceptions that carry more than a message."""

from __future__ import annotations

from typing import Any


class EnvError(RuntimeError):
    """An environment raised, hung, exited or was killed.

    Attributes:
        env_index: The env that was running, or None if that is unknown.
        phase: What it was doing: "construct", "reset", "step", "call", "close" or "connect".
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


class UnknownNameError(ValueError):
    """No game or env goes by the name that was given."""


class UnknownOptionError(ValueError):
    """A game was given a reset option that it does not have."""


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
