"""Play in a window, or into a video: a trained run, or an env with scripted or random actions."""

from __future__ import annotations

import argparse
import itertools
from typing import Any

from marlcore.cli.env_arguments import ENV_HELP, add_env_arguments
from marlcore.cli.run_arguments import add_stored_run_arguments
from marlcore.cli.stage import opened_stage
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
    with opened_stage(arguments) as stage, _viewer(stage.base, arguments) as viewer:
        env, player = stage.wrap(viewer), "random" if arguments.random else stage.player
        policy = Lineup(env, stage.seats, player, arguments.seed)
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


def _viewer(env: VectorEnv, arguments: argparse.Namespace) -> Any:
    from marlcore.wrappers import HumanRendering, RecordVideo

    if arguments.video is not None:
        return RecordVideo(env, arguments.video, fps=arguments.fps)
    return HumanRendering(env, fps=env.render_fps if arguments.fps is None else arguments.fps)
