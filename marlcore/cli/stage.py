"""What `watch` and `play` open: a batch that draws, and the players of its seats."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marlcore.cli.env_arguments import open_batch
from marlcore.cli.run_arguments import stored_run, trainer_settings
from marlcore.compiled.registry import is_game
from marlcore.engine.vector_env import VectorEnv
from marlcore.rollouts.lineup import NAMED_PLAYERS
from marlcore.validation import require_count


@dataclass(frozen=True)
class Stage:
    """A run's env and its policy, or a named env and its script.

    Attributes:
        base: The batch, without the run's wrappers.
        wrap: Puts those on.
        player: Of the agents that `seats` leaves.
        seats: As `Lineup` takes them.
    """

    base: VectorEnv
    wrap: Callable[[VectorEnv], VectorEnv]
    player: Any
    seats: dict[str, Any]


@contextlib.contextmanager
def opened_stage(arguments: argparse.Namespace) -> Iterator[Stage]:
    render_mode = dict(arguments.set).get("render_mode", "rgb_array")
    # In next-step mode an episode's last state is there to be drawn.
    options: dict[str, Any] = {"render_mode": render_mode, "autoreset": "next_step"}
    if not is_run(arguments.env):
        seats = _seats(arguments)
        with open_batch(arguments, **dict(arguments.batch) | options) as base:
            yield Stage(base, lambda env: env, _built_in(base), seats)
        return
    stored = stored_run(arguments, arguments.env)
    with stored.task(None, dict(arguments.set)) as task:
        policy, wrap, seats = stored.policy(), stored.code("wrap"), stored.players()
        seed = stored.saved.header["seed"] if arguments.seed is None else arguments.seed
        seed = require_count("--seed", seed, low=0)

        def fitted(env: VectorEnv) -> VectorEnv:
            policy.require_fit(env := env if wrap is None else wrap(env))
            return env

        with task.open(arguments.num_envs, [seed, 0], **options) as base:
            yield Stage(base, fitted, policy, seats)


def is_run(name: str) -> bool:
    """Whether that names a run's folder or one of its files, rather than an env."""
    return (Path(name).is_dir() or name.endswith(".npz")) and (":" in name or not is_game(name))


def _seats(arguments: argparse.Namespace) -> dict[str, Any]:
    """The players that are seated in an env that is not a run's."""
    if arguments.trainer or arguments.last:
        raise ValueError(f"--with and --last are for a run, and {arguments.env} is not one")
    seats = trainer_settings(arguments).get("seats", {})
    if {player for pool in seats.values() for player in pool} <= {*NAMED_PLAYERS}:
        return seats
    from marlcore.training.runs.loading import players_of

    return players_of(seats, arguments.trust)


def _built_in(env: VectorEnv) -> str:
    env.reset()
    try:
        env.scripted_actions()
    except NotImplementedError:
        return "random"
    return "script"
