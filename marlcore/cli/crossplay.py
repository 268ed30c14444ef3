"""Play every pair of runs: ratings where they are opposed, and cross-play where they cooperate."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import os
import sys
from pathlib import Path
from typing import Any

from marlcore.cli.env_arguments import add_settings_argument
from marlcore.cli.run_arguments import add_stored_run_arguments, stored_run, trainer_settings
from marlcore.rollouts.lineup import NAMED_PLAYERS
from marlcore.validation import require_count

_PICTURES = (".png", ".pdf", ".svg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("players", nargs="+", metavar="PLAYER", help="a run, a folder of seeds, random or script")
    add("--on", metavar="ENV", help="by default the runs' own; it gets only the settings of --set")
    add_settings_argument(parser)
    add("--episodes", type=int, default=200, metavar="N", help="for each pair; by default 200")
    add("--seed", type=int, default=0, metavar="S", help="decides the starts")
    add("--num-envs", type=int, metavar="N", help="how many copies")
    add_stored_run_arguments(parser, seats=False)
    add("--plot", type=Path, metavar="FILE", help="draw the heat map, as .png, .pdf or .svg")
    add("--json", action="store_true", help="print JSON instead of a table")


def run(arguments: argparse.Namespace) -> None:
    from marlcore.studies.cross_play_views import as_text, draw_heat_map

    require_count("--episodes", arguments.episodes)
    require_count("--seed", arguments.seed, low=0)
    if arguments.plot is not None and arguments.plot.suffix.lower() not in _PICTURES:
        raise ValueError(f"--plot must end in {', '.join(_PICTURES)}, not {arguments.plot}")
    result = _played(arguments, _names(arguments.players))
    colours = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(json.dumps(result.as_json()) if arguments.json else as_text(result, colours))
    if arguments.plot is not None:
        draw_heat_map(result, arguments.plot)


def _names(given: list[str]) -> list[str]:
    """A folder of seeds stands for each of them."""
    from marlcore.studies.cross_play import MAX_PLAYERS
    from marlcore.training.runs.checkpoint import LAST

    names = []
    for name in given:
        seeds = [] if name in NAMED_PLAYERS else list(Path(name).glob(f"seed-*/{LAST}"))
        folders = sorted((str(path.parent) for path in seeds), key=lambda text: (len(text), text))
        names += folders if folders and not (Path(name) / LAST).exists() else [name]
    require_count("the number of players", len(names), high=MAX_PLAYERS)
    places = [name if name in NAMED_PLAYERS else Path(name).resolve() for name in names]
    if twice := [name for at, name in enumerate(names) if places[at] in places[:at]]:
        raise ValueError(f"{twice[0]} is named twice; each player meets itself on the diagonal")
    return names


def _played(arguments: argparse.Namespace, names: list[str]) -> Any:
    from tqdm import tqdm

    from marlcore.studies.cross_play import crossplay
    from marlcore.training.runs.isolation import isolated, reseed
    from marlcore.training.runs.loading import opened_task
    from marlcore.training.runs.scoring import arena_size, opened_arena
    from marlcore.training.runs.settings import Settings

    given, changes = trainer_settings(arguments), dict(arguments.set)
    if unused := given.keys() & {"seats", "score"}:
        raise ValueError(f"crossplay fills the seats and reports returns, so it takes no {unused}")
    runs = {name: stored_run(arguments, name) for name in names if name not in NAMED_PLAYERS}
    first = next(iter(runs.values()), None)
    if arguments.on is None:
        _require_one_task(runs, changes)
    with contextlib.ExitStack() as stack:
        stack.enter_context(isolated())
        if first is None:
            settings = Settings(given)
            task = stack.enter_context(opened_task(arguments.on, changes, settings.batch))
        else:
            settings, task = first.settings, stack.enter_context(first.task(arguments.on, changes))
        policies = {name: run.policy() for name, run in runs.items()}
        if "wrap" not in given:
            _require_one_view(policies)
        wrap = settings.resolved("wrap") if first is None else first.code("wrap")
        count = arguments.num_envs
        count = arena_size(task, settings, -(-arguments.episodes // 2)) if count is None else count
        reseed([arguments.seed])
        arena = stack.enter_context(opened_arena(task, count, [arguments.seed], wrap, settings, {}))
        bar = stack.enter_context(tqdm(unit="pair", leave=False, disable=None))

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        is_said = any(run.settings.self_play for run in runs.values())
        return crossplay(
            arena.env,
            {name: policies.get(name, name) for name in names},
            arguments.episodes,
            arguments.seed,
            opposed=given.get("self_play", is_said or None),
            score=arena.score,
            progress=show,
        )


def _require_one_view(policies: dict[str, Any]) -> None:
    """All play through the first run's wrappers, so the others must have seen through the like."""
    from marlcore.training.runs.encoding import comparable

    views = {
        name: comparable(policy.conditions.wrappers)
        for name, policy in policies.items()
        if policy.conditions.dtypes
    }
    for (first, view), (name, other) in itertools.pairwise(views.items()):
        if other != view:
            raise ValueError(
                f"{first} saw through the wrappers {view!r:.300}, but {name} through "
                f"{other!r:.300}, and they must share one batch"
            )


def _require_one_task(runs: dict[str, Any], changes: dict[str, Any]) -> None:
    """Otherwise the first run would play at home, and the others away."""
    from marlcore.training.runs.encoding import comparable

    if not runs:
        raise ValueError("no player is a run, so name the env with --on")
    tasks = {}
    for name, run in runs.items():
        header = run.saved.header
        settings = {k: v for k, v in header["env_settings"].items() if k not in changes}
        tasks[name] = comparable([header["env"], settings])
    (first, task), *others = tasks.items()
    for name, other in others:
        if other != task:
            raise ValueError(
                f"{first} was trained on {task[0]} with {task[1]!r:.300}, but {name} on {other[0]} "
                f"with {other[1]!r:.300}; say where they meet, with --set or --on"
            )
