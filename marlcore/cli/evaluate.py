"""Score a run's policy, on its own env or on another with the same spaces."""

from __future__ import annotations

import argparse
import json
from typing import Any

import numpy as np

from marlcore.cli.env_arguments import add_settings_argument
from marlcore.cli.run_arguments import add_stored_run_arguments, stored_run
from marlcore.validation import require_count

_EPISODES = 1000  # for a run that has had no final scoring


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_folder", metavar="RUN", help="the folder that `marlcore train` wrote")
    add("--on", metavar="ENV", help="another env, which gets only the settings of --set")
    add_settings_argument(parser)
    add("--episodes", type=int, metavar="N", help="by default those of the run's final scoring")
    add("--seed", type=int, metavar="S", help="by default that of the run's final scoring")
    add("--num-envs", type=int, metavar="N", help="how many copies")
    add("--random", action="append", default=[], metavar="SEAT", help="plays at random instead")
    add_stored_run_arguments(parser)
    add("--json", action="store_true", help="print JSON instead of a table")


def run(arguments: argparse.Namespace) -> None:
    from marlcore.studies.intervals import interval, two_digits

    title, figures = _figures(arguments)
    table = {
        name: [float(np.mean(values)) if len(values) else np.nan, interval(values), len(values)]
        for name, values in figures.items()
    }
    if arguments.json:
        keys = "mean", "interval", "episodes"
        rows = {
            name: {key: None if np.isnan(x) else x for key, x in zip(keys, row, strict=True)}
            for name, row in table.items()
        }
        print(json.dumps(rows, indent=1))
        return
    episodes = len(figures["length"])
    print(f"{title}: the mean of {episodes} episodes, with its 95% interval")
    for name, (mean, half_width, count) in table.items():
        note = f"  (the {count} that gave it)" * (count < episodes)
        print(f"  {name:<28}{mean:>10.4g} ± {two_digits(half_width)}{note}")
    if episodes > 1 and not any(half_width > 1e-9 for _, half_width, _ in table.values()):
        print("No figure varied, so this may be one episode repeated; try --with greedy=false.")


def _figures(arguments: argparse.Namespace) -> tuple[str, dict[str, Any]]:
    """Return the env's name and each figure's episodes: by default the final scoring's."""
    from marlcore.training.runs import checkpoint
    from marlcore.training.runs.isolation import isolated, reseed
    from marlcore.training.runs.ladder import stored_ladder
    from marlcore.training.runs.plan import seeds_of
    from marlcore.training.runs.scoring import arena_size, opened_arena

    stored = stored_run(arguments, arguments.run_folder)
    header, settings = checkpoint.read(arguments.run_folder, False).header, stored.settings
    episodes = len(header["final"]["metrics"]["length"]) if header["final"] else _EPISODES
    if arguments.episodes is not None:
        episodes = require_count("--episodes", arguments.episodes)
    seeds = seeds_of(header["seed"])
    seed, first_seed = seeds["final"], header["seed"]
    if arguments.seed is not None:
        seed = first_seed = require_count("--seed", arguments.seed, low=0)
    with isolated(), stored.task(arguments.on, dict(arguments.set)) as task:
        policy, wrap = stored.policy(), stored.code("wrap")
        seats = stored.players() | dict.fromkeys(arguments.random, "random")
        settings.rotate_seats &= not arguments.random
        count = arguments.num_envs
        count = arena_size(task, settings, episodes) if count is None else count
        reseed([seeds["learner"]])
        with opened_arena(task, count, [first_seed, 0], wrap, settings, seats) as arena:
            policy.require_fit(arena.env)
            reseed([seed])
            is_changed = arguments.on or arguments.set  # the ladder's ratings are of one task
            ladder = None if is_changed else stored_ladder(arguments.run_folder, policy)
            metrics, score = arena.measure(policy, episodes, seed, ladder=ladder)
            groups = arena.env.groups
    if "score" in dict(arguments.trainer):
        arena.require_known_score(score)
    figures = {"score": metrics["score"]}
    figures |= {"summed return": score.returns.sum(1), "length": score.lengths}
    figures |= {
        f"return of {name}": score.returns[:, slots].mean(1) for name, slots in groups.items()
    }
    figures |= {
        f"return of {agent}": score.returns[:, slot]
        for slot, agent in enumerate(arena.env.agents)
        if (seats or arena.sides) and len(arena.env.agents) <= 8 and agent not in groups
    }
    figures |= {
        name.replace("_against_random", " against random"): values
        for name, values in metrics.items()
        if name.endswith("_against_random")
    }
    for name, values in score.numbers.items():
        if name != settings.score or name not in figures:
            figures[f"info {name}" if name in figures else name] = values[~np.isnan(values)]
    title = f"{task.name}, scored by rating" if "against_random" in metrics else str(task.name)
    return title + ", with no seat left for the run" * (not arena.unseated.any()), figures
