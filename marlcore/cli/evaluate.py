"""Score a run's policy, on its own env or on another with the same spaces."""

from __future__ import annotations

import argparse
import json

import numpy as np

from marlcore.cli.env_arguments import add_settings_argument, saved_task
from marlcore.compiled.registry import is_game
from marlcore.validation import require_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_folder", metavar="RUN", help="the folder that `marlcore train` wrote")
    add("--on", metavar="ENV", help="another env, which gets only the settings of --set")
    add_settings_argument(parser)
    add("--episodes", type=int, default=1000, metavar="N")
    add("--seed", type=int, default=0, metavar="S")
    add("--num-envs", type=int, metavar="N", help="how many copies")
    add("--random", action="append", default=[], metavar="GROUP", help="plays at random instead")
    add("--json", action="store_true", help="print JSON instead of a table")


def run(arguments: argparse.Namespace) -> None:
    from marlcore.training import checkpoint, report, scoring

    episodes = require_count("--episodes", arguments.episodes)
    saved = checkpoint.read(arguments.run_folder)
    policy, settings = saved.policy(), saved.settings
    task = saved_task(saved.header, arguments.on, arguments.set)
    count = min(episodes, 256 if is_game(task.env) else 32)
    with task.open(count if arguments.num_envs is None else arguments.num_envs) as env:
        policy.require_fit(env)
        found = scoring.play(env, policy, settings, episodes, arguments.seed, arguments.random)
    figures = {"summed return": found.returns.sum(1), "length": found.lengths}
    figures |= {
        f"return of {name}": found.returns[:, own].mean(1) for name, own in env.groups.items()
    }
    figures |= scoring.numbers_of(found)
    table = {name: [float(np.mean(own)), report.interval(own)] for name, own in figures.items()}
    if arguments.json:
        rows = {
            n: {"mean": m, "interval": None if np.isnan(i) else i} for n, (m, i) in table.items()
        }
        print(json.dumps(rows, indent=1))
        return
    print(f"{task.name}: the mean of {episodes} episodes, with its 95% interval")
    for name, (mean, half_width) in table.items():
        print(f"  {name:<28}{mean:>10.4g} ± {half_width:.2g}")
