"""Play in a window, or into a video: a trained run, or an env with scripted or random actions."""

from __future__ import annotations

import argparse
import contextlib
import itertools
from pathlib import Path
from typing import Any

from marlcore.cli.env_arguments import ENV_HELP, add_env_arguments, open_batch
from marlcore.cli.run_arguments import add_stored_run_arguments, stored_run, trainer_settings
from marlcore.compiled.registry import is_game
from marlcore.engine.vector_env import VectorEnv
from marlcore.rollouts import Lineup
from marlcore.validation import require_count

VIDEO_SECONDS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env_arguments(parser, num_envs=6, env_help=f"{ENV_HELP}, or the folder of a run")
    parser.add_argument("--video", metavar="FILE", help="write an .mp4 or .gif, and open no window")
    parser.add_argument(
        "--steps",
        type=int,
        metavar="N",
        help=f"by default until the window is closed, or {VIDEO_SECONDS} seconds of video",
    )
    parser.add_argument("--fps", type=float, help="steps a second; by default the env's real time")
    parser.add_argument("--seed", type=int, help="for the same episodes every time")
    parser.add_argument(
        "--random", action="store_true", help="ignore the run's or the game's policy"
    )
    add_stored_run_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.steps is not None:
        require_count("--steps", arguments.steps)
    render_mode = dict(arguments.set).get("render_mode", "rgb_array")
    # In next-step mode an episode's last state is there to be drawn.
    options: dict[str, Any] = {"render_mode": render_mode, "autoreset": "next_step"}
    with contextlib.ExitStack() as stack:
        trained, wrap = None, None
        if is_run(arguments.env):
            stored = stored_run(arguments, arguments.env)
            task = stack.enter_context(stored.task(None, dict(arguments.set)))
            trained, wrap, seats = stored.policy(), stored.code("wrap"), stored.players()
            seed = stored.saved.header["seed"] if arguments.seed is None else arguments.seed
            base = task.open(
                arguments.num_envs, [require_count("--seed", seed, low=0), 0], **options
            )
        else:
            seats, base = (
                _seats(arguments),
                open_batch(arguments, **dict(arguments.batch) | options),
            )
        viewer = stack.enter_context(_viewer(stack.enter_context(base), arguments))
        env = viewer if wrap is None else wrap(viewer)
        if trained is not None:
            trained.require_fit(env)
        player = "random" if arguments.random else trained or _built_in(base)
        policy = Lineup(env, seats, player, arguments.seed)
        policy.prepare_batch(env)
        steps = arguments.steps
        if arguments.video is not None:
            steps = steps or round(VIDEO_SECONDS * (arguments.fps or env.render_fps))
        obs, info = env.reset(seed=arguments.seed)
        for _ in itertools.islice(itertools.count(), steps):
            obs, *_, info = env.step(policy(obs, info))
            if arguments.video is None and viewer.window_closed:
                break
    if arguments.video is not None:
        print(f"wrote {arguments.video}")


def is_run(name: str) -> bool:
    """Whether that names a run's folder or one of its files, rather than an env."""
    return (Path(name).is_dir() or name.endswith(".npz")) and (":" in name or not is_game(name))


def _viewer(env: VectorEnv, arguments: argparse.Namespace) -> Any:
    from marlcore.wrappers import HumanRendering, RecordVideo

    if arguments.video is not None:
        return RecordVideo(env, arguments.video, fps=arguments.fps)
    return HumanRendering(env, fps=env.render_fps if arguments.fps is None else arguments.fps)


def _seats(arguments: argparse.Namespace) -> dict[str, Any]:
    """The players that are seated in an env that is not a run's."""
    if arguments.trainer or arguments.last:
        raise ValueError(f"--with and --last are for a run, and {arguments.env} is not one")
    seats = trainer_settings(arguments).get("seats", {})
    if {player for pool in seats.values() for player in pool} <= {"random", "script"}:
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
