"""Play an env in a window, or into a video, with its scripted policy or random actions."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable
from typing import Any

from marlcore.cli.env_arguments import add_env_arguments, open_batch
from marlcore.validation import require_count
from marlcore.vector_env import VectorEnv

VIDEO_SECONDS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env_arguments(parser, num_envs=6)
    parser.add_argument("--video", metavar="FILE", help="write an .mp4 or .gif, and open no window")
    parser.add_argument(
        "--steps",
        type=int,
        metavar="N",
        help=f"by default until the window is closed, or {VIDEO_SECONDS} seconds of video",
    )
    parser.add_argument("--fps", type=float, help="steps a second; by default the env's real time")
    parser.add_argument("--seed", type=int, help="for the same episodes every time")
    parser.add_argument("--random", action="store_true", help="ignore the game's scripted policy")


def run(arguments: argparse.Namespace) -> None:
    if arguments.steps is not None:
        require_count("--steps", arguments.steps)
    render_mode = dict(arguments.set).get("render_mode", "rgb_array")
    # In next-step mode an episode's last state is there to be drawn.
    with open_batch(arguments, render_mode=render_mode, autoreset="next_step") as env:
        (_show if arguments.video is None else _record)(env, arguments)


def _show(env: VectorEnv, arguments: argparse.Namespace) -> None:
    from marlcore.wrappers import HumanRendering

    fps = env.render_fps if arguments.fps is None else arguments.fps
    with HumanRendering(env, fps=fps) as viewer:
        policy = _start(viewer, arguments)
        for _ in itertools.islice(itertools.count(), arguments.steps):
            if viewer.window_closed:
                break
            viewer.step(policy())


def _record(env: VectorEnv, arguments: argparse.Namespace) -> None:
    from marlcore.wrappers import RecordVideo

    with RecordVideo(env, arguments.video, fps=arguments.fps) as recorder:
        policy = _start(recorder, arguments)
        for _ in range(arguments.steps or round(VIDEO_SECONDS * (arguments.fps or env.render_fps))):
            recorder.step(policy())
    print(f"wrote {arguments.video}")


def _start(env: VectorEnv, arguments: argparse.Namespace) -> Callable[[], Any]:
    """Reset, and return the policy."""
    env.reset(seed=arguments.seed)
    if arguments.random:
        return env.sample_actions
    try:
        env.scripted_actions()
    except NotImplementedError:
        return env.sample_actions
    return env.scripted_actions
