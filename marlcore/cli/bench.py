"""Time an env with several counts of workers, against a bare loop, and recommend a setting."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
from typing import Any

from marlcore.cli.bare_loop import BareLoop
from marlcore.cli.env_arguments import add_env_arguments, open_batch
from marlcore.cli.timing import Contender, interleave, stepping
from marlcore.compiled.registry import game_named
from marlcore.machine import permitted_cpus
from marlcore.python_envs.factories import recipes_for
from marlcore.validation import require_count

BARE = "bare loop"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env_arguments(parser, num_envs=None)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each measurement")
    parser.add_argument("--rounds", type=int, default=3, help="the median of so many is shown")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def run(arguments: argparse.Namespace) -> None:
    require_count("--rounds", arguments.rounds)
    if not 0 < arguments.seconds <= 3600:
        raise ValueError(f"--seconds must be above 0 and at most 3600, not {arguments.seconds}")
    report = _measure(arguments)
    if sys.stderr.isatty():
        _show_progress("")
    print(json.dumps(report, indent=1) if arguments.json else _table(report))


def _measure(arguments: argparse.Namespace) -> dict[str, Any]:
    cpus, compiled = permitted_cpus(), game_named(arguments.env) is not None
    if arguments.num_envs is None:
        arguments.num_envs = 4096 if compiled else max(64, 8 * cpus)
    keyword = "num_threads" if compiled else "num_workers"
    if compiled and keyword in dict(arguments.set):
        raise ValueError(f"bench tries each {keyword} itself, so it cannot be set")
    counts = sorted(
        {
            min(n, arguments.num_envs)
            for n in (int(compiled), 1, cpus // 4, cpus // 2, cpus)
            if n or not compiled
        }
    )
    contenders: dict[str, Contender] = {}
    with contextlib.ExitStack() as stack:
        for count in counts:
            _show_progress(f"starting {keyword}={count}")
            env = stack.enter_context(open_batch(arguments, count))
            contenders[f"{keyword}={count}"] = stepping(env)
        if not compiled:
            _show_progress(f"starting the {BARE}")
            (recipe,) = recipes_for(arguments.env, 1, dict(arguments.set), None, None, None)
            contenders[BARE] = stack.enter_context(
                BareLoop(recipe, env.num_envs, cpus, env.state_space is not None)
            )
        rates = interleave(contenders, arguments.seconds, arguments.rounds, _show_progress)
    bare = rates.pop(BARE, None)
    results = [
        {keyword: count, "steps_per_second": rate, "share_of_bare_loop": bare and rate / bare}
        for count, rate in zip(counts, rates.values(), strict=True)
    ]
    # Workers contain crashes and leave the caller free, so a near tie goes to the fewest of them.
    good = [
        c
        for c, rate in zip(counts, rates.values(), strict=True)
        if rate >= 0.95 * max(rates.values())
    ]
    return {
        "env": arguments.env,
        "num_envs": arguments.num_envs,
        "num_agents": env.num_agents,
        "cpus": cpus,
        "bare_loop_steps_per_second": bare,
        "results": results,
        "recommended": {keyword: min(filter(None, good), default=0)},
    }


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)
    else:
        print(text, file=sys.stderr, flush=True)


def _table(report: dict[str, Any]) -> str:
    ((keyword, best),) = report["recommended"].items()
    bare = report["bare_loop_steps_per_second"]
    lines = [
        "{env}: {num_envs} envs of {num_agents} agents, {cpus} CPUs".format_map(report),
        f"{'':<24}{'env steps per second':>20}" + (f"{'of bare loop':>14}" if bare else ""),
    ]
    for result in report["results"]:
        share = f"{result['share_of_bare_loop']:>14.2f}" if bare else ""
        lines.append(
            f"{f'{keyword}={result[keyword]}':<24}{result['steps_per_second']:>20,.0f}{share}"
        )
    if bare:
        name = f"{BARE}, {report['cpus']} processes"
        lines.append(f"{name:<24}{bare:>20,.0f}{1:>14.2f}")
    return "\n".join([*lines, f"Recommended: {keyword}={best}"])
