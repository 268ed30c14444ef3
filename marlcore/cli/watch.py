"""Play in a window, or into a video: a trained run, or an env with scripted or random actions."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from marlcore.cli.env_arguments import ENV_HELP, add_env_arguments, open_batch, saved_task
from marlcore.compiled.registry import is_game
from marlcore.rollouts.policies import Policy
from marlcore.validation import require_count
from marlcore.vector_env import VectorEnv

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


def run(arguments: argparse.Namespace) -> None:
    if arguments.steps is not None:
        require_count("--steps", arguments.steps)
    render_mode = dict(arguments.set).get("render_mode", "rgb_array")
    # In next-step mode an episode's last state is there to be drawn.
    options: dict[str, Any] = {"render_mode": render_mode, "autoreset": "next_step"}
    trained = None
    if not is_game(arguments.env) and Path(arguments.env).is_dir():
        from marlcore.training import checkpoint

        saved = checkpoint.read(arguments.env)
        trained, task = saved.policy(), saved_task(saved.header, None, arguments.set)
        env = task.open(arguments.num_envs, **options)
    else:
        env = open_batch(arguments, **options)
    with env:
        if trained is not None:
            trained.require_fit(env)
        (_show if arguments.video is None else _record)(env, trained, arguments)


def _show(env: VectorEnv, trained: Policy | None, arguments: argparse.Namespace) -> None:
    from marlcore.wrappers import HumanRendering

    fps = env.render_fps if arguments.fps is None else arguments.fps
    with HumanRendering(env, fps=fps) as viewer:
        for _ in itertools.islice(_play(viewer, trained, arguments), arguments.steps):
            if viewer.window_closed:
                break


def _record(env: VectorEnv, trained: Policy | None, arguments: argparse.Namespace) -> None:
    from marlcore.wrappers import RecordVideo

    with RecordVideo(env, arguments.video, fps=arguments.fps) as recorder:
        steps = arguments.steps or round(VIDEO_SECONDS * (arguments.fps or env.render_fps))
        for _ in itertools.islice(_play(recorder, trained, arguments), steps):
            pass
    print(f"wrote {arguments.video}")


def _play(env: VectorEnv, trained: Policy | None, arguments: argparse.Namespace) -> Iterator[None]:
    """Reset, and take a step for each item."""
    obs, info = env.reset(seed=arguments.seed)
    policy = (lambda *_: env.sample_actions()) if arguments.random else trained or _built_in(env)
    while True:
        obs, *_, info = env.step(policy(obs, info))
        yield


def _built_in(env: VectorEnv) -> Policy:
    try:
        env.scripted_actions()
    except NotImplementedError:
        return lambda *_: env.sample_actions()
    return lambda *_: env.scripted_actions()
