"""`vectorize_smac`: copies of the real game in worker processes, as one batch."""

from __future__ import annotations

import functools
import inspect
import os
import subprocess
from typing import Any

import marlcore
from marlcore.validation import require_count
from marlcore.wrappers.starcraft.real_game import RealGame, import_package

_DEFAULT_TIMEOUT = 300.0


def vectorize_smac(
    map_name: str, num_envs: int, version: int = 1, **kwargs: Any
) -> marlcore.VectorEnv:
    """Run copies of the real StarCraft II in worker processes, with the same batch as `battle`.

    Args:
        map_name: One of the package's maps.
        num_envs: How many games to run. They launch at the first `reset`.
        version: 1 for the package `smac`, 2 for `smacv2`.
        **kwargs: Keywords of `marlcore.vectorize`, where `num_workers` defaults to one for each
            game and `timeout` to 300 seconds; `n_units` and `n_enemies`, as in `battle`; and
            keywords of the package's own env. As in SMACv2, its `seed` does not decide the
            scenarios; `reset(seed=...)` does.
    """
    num_envs = require_count("num_envs", num_envs)
    import_package(map_name, version)  # here, so that its errors arrive as they are
    of_vectorize = inspect.signature(marlcore.vectorize).parameters
    options = {key: kwargs.pop(key) for key in list(kwargs) if key in of_vectorize}
    if in_workers := options.setdefault("num_workers", num_envs) != 0:
        options.setdefault("timeout", _DEFAULT_TIMEOUT)
    if options.get("max_episode_steps") is not None:
        kwargs["episode_limit"] = options["max_episode_steps"]
    factories = [
        functools.partial(_BatchedGame, map_name, version, env, in_workers, **kwargs)
        for env in range(num_envs)
    ]
    return marlcore.vectorize(factories, **{"protocol": "smac", **options})


class _BatchedGame(RealGame):
    """One game of a batch. Its replays carry its index, and its time limit is the batch's."""

    def __init__(
        self, map_name: str, version: int, index: int, in_worker: bool, /, **keywords: Any
    ) -> None:
        if in_worker:
            _guard_worker()
        super().__init__(map_name, version, **keywords)
        self._replay_label = f"_env{index}"

    def __setattr__(self, name: str, value: Any) -> None:
        # The batch tells a timeout from a defeat by the limit that it read when it was made.
        if name == "episode_limit" and value != self.episode_limit:
            raise AttributeError(
                f"a batch's episode_limit is fixed: pass max_episode_steps={value} to "
                "vectorize_smac"
            )
        super().__setattr__(name, value)


@functools.cache
def _guard_worker() -> subprocess.Popen[bytes]:
    """End the worker's process group, which holds its games, the moment that the worker dies."""
    watched, _held_until_exit = os.pipe()
    command = ["/bin/sh", "-c", "read _; kill -s KILL 0"]
    guard = subprocess.Popen(command, stdin=watched)
    os.close(watched)
    return guard
