"""The env of a run: how it is opened, and how a checkpoint names it."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any

from marlcore.opening import open_env
from marlcore.vector_env import VectorEnv


@dataclass(frozen=True)
class Task:
    """What `make` or `vectorize` takes, a server's address, or a batch; with its settings."""

    env: Any
    settings: dict[str, Any]

    @property
    def is_single(self) -> bool:
        """Whether there is only one batch of it, so that training and scoring must share it."""
        return isinstance(self.env, VectorEnv) or "://" in str(self.name)

    @property
    def name(self) -> str | None:
        """What a command would call it, or None."""
        if isinstance(self.env, str):
            return self.env
        module, name = (getattr(self.env, key, "<") for key in ("__module__", "__qualname__"))
        return None if "<" in name or module == "__main__" else f"{module}:{name}"

    def open(self, num_envs: int, parallelism: int | None = None, **options: Any) -> VectorEnv:
        if not self.is_single:
            return open_env(self.env, num_envs, self.settings, parallelism, **options)
        if self.settings:
            raise ValueError(f"{self.env} exists already, and cannot be given {self.settings}")
        if isinstance(self.env, VectorEnv):
            return self.env
        from marlcore.wrappers.remote import connect

        return connect(self.env)

    def record(self) -> dict[str, Any]:
        """The entries of a checkpoint's header. The settings are the text of a Python literal."""
        return {"env": self.name, "env_settings": repr(self.settings)}

    @classmethod
    def recorded(cls, header: dict[str, Any], env: Any = None) -> Task:
        """The task of a checkpoint, or `env` with the settings that the checkpoint's had."""
        if env is None and header["env"] is None:
            raise ValueError("this run's env has no name that a command can open; give it one")
        try:
            return cls(env or header["env"], ast.literal_eval(header["env_settings"]))
        except (ValueError, SyntaxError):
            raise ValueError(
                f"this run's env had settings that cannot be read back: {header['env_settings']}"
            ) from None
