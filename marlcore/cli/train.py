"""Train a policy with PPO, and keep its checkpoint, curve and video in a folder."""

from __future__ import annotations

import argparse
import signal
import sys
import time
from pathlib import Path

import numpy as np

from marlcore.cli.env_arguments import ENV_HELP, add_settings_argument
from marlcore.validation import require_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("env", metavar="ENV", nargs="?", help=f"{ENV_HELP}, or a server's address")
    add_settings_argument(parser)
    add("--out", type=Path, required=True, metavar="FOLDER", help="new or empty")
    add("--seed", type=int, metavar="S", help="by default 0")
    add("--seeds", type=int, metavar="N", help="run the seeds from S on, each in a folder within")
    add("--steps", type=float, metavar="N", help="env steps to train for, such as 2e7")
    add("--goal", type=float, metavar="G", help="stop sooner at this score")
    add("--num-envs", type=int, metavar="N", help="how many copies")
    add("--config", type=Path, metavar="FILE", help="the trainer's settings, as TOML")
    add_settings_argument(parser, "--with", "a setting of the trainer", dest="trainer")
    add("--resume", action="store_true", help="go on from the folder's checkpoint")
    add("--overwrite", action="store_true", help="replace the run in the folder")
    add("--quiet", action="store_true", help="show no progress")


def run(arguments: argparse.Namespace) -> None:
    began = time.monotonic()
    if arguments.env is None and not arguments.resume:
        raise ValueError("name an ENV, or give --resume")
    from marlcore.training import checkpoint, report, train

    # Leaving by an exception closes the workers and the event file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    flags = {name: getattr(arguments, name) for name in ("steps", "goal", "num_envs")}
    settings = dict(arguments.trainer) | {key: own for key, own in flags.items() if own is not None}
    folders, results = _folders(arguments), {}
    for seed, folder in folders.items():
        # Of several seeds, those that an interrupted command did not reach start afresh.
        is_new = len(folders) > 1 and not (folder / checkpoint.FILE_NAME).exists()
        result = results[seed] = train(
            arguments.env,
            folder,
            env_settings=dict(arguments.set),
            seed=seed,
            config=arguments.config,
            resume=arguments.resume and not is_new,
            overwrite=arguments.overwrite,
            quiet=arguments.quiet,
            **settings,
        )
        scores = result.final["metrics"]["score"] if result.final else []
        print(
            f"{folder}: score {result.score:.4g} ± {report.interval(scores):.2g} (95%) over "
            f"{len(scores)} episodes, after {result.steps:,} steps and "
            f"{time.monotonic() - began:.0f} s"
        )
    if arguments.seeds is not None:
        runs = {seed or 0: (own.curve, own.final or {}) for seed, own in results.items()}
        report.write_results(arguments.out, result.task, result.settings, runs)
        means = [own.score for own in results.values()]
        print(
            f"{len(means)} seeds: score {np.mean(means):.4g} ± {report.interval(means):.2g} (95%)"
        )


def _folders(arguments: argparse.Namespace) -> dict[int | None, Path]:
    out, first = arguments.out, arguments.seed or 0
    if arguments.seeds is None:
        return {arguments.seed: out}
    seeds = range(first, first + require_count("--seeds", arguments.seeds, high=1000))
    if arguments.resume and arguments.env is None:
        raise ValueError("to resume several seeds, repeat the whole command with --resume")
    if not (arguments.resume or arguments.overwrite) and out.exists() and any(out.iterdir()):
        raise FileExistsError(f"{out} is in use; resume it, overwrite it, or name another")
    return {seed: out / f"seed-{seed}" for seed in seeds}
