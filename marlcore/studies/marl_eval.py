"""The finished runs in the form that marl-eval reads."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from marlcore.studies.gathering import Group
from marlcore.studies.records import Record, Scoring


def marl_eval_tree(groups: Sequence[Group]) -> tuple[dict[str, Any], list[str]]:
    """Return environment, task, method, run and scoring, with notes of the runs left out.

    Within an environment marl-eval needs the same methods, runs, scorings and metrics on every
    task. So a game's tasks go together only if they have the same methods.
    """
    by_task: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        if group.finished and all(run.curve for run in group.finished):
            by_task[group.task].append(group)
    blocks: dict[tuple[str, frozenset[str]], list[Group]] = defaultdict(list)
    for members in by_task.values():
        suite = members[0].finished[0].labels["suite"]
        blocks[suite, frozenset(group.method for group in members)] += members
    tasks, methods = _keys(by_task), _keys({group.method: None for group in groups})
    tree, notes, taken = {}, [], {"extra"}  # marl-eval adds an environment of that name
    for (suite, _), members in blocks.items():
        count = min(len(group.finished) for group in members)
        seeds = {tuple(run.seed for run in group.finished[:count]) for group in members}
        names = [f"run_{i}" for i in range(count)]
        names = [f"seed_{seed}" for seed in seeds.pop()] if len(seeds) == 1 else names
        runs = [run for group in members for run in group.finished[:count]]
        length = max(len(run.curve) for run in runs)
        points = [point for run in runs for point in (*run.curve, run.final) if point]
        metrics = [key for key in points[0].means if all(key in one.means for one in points)]
        block: dict[str, Any] = defaultdict(dict)
        for group in members:
            longest = max((run.curve for run in group.finished[:count]), key=len)
            steps = [longest[-(-(i + 1) * len(longest) // length) - 1].steps for i in range(length)]
            block[tasks[group.task]][methods[group.method]] = {
                name: _scorings(run, steps, metrics)
                for name, run in zip(names, group.finished, strict=False)
            }
        tree[_key(suite, taken)] = dict(block)
        if any(len(group.finished) > count for group in members):
            notes.append(
                f"marl-eval needs as many seeds of every method, so its file has {count} on {suite}"
            )
    return tree, notes


def _scorings(run: Record, steps: Sequence[int], metrics: Sequence[str]) -> dict[str, Any]:
    """Its latest scoring at each of those steps."""

    def means(point: Scoring | None) -> dict[str, list[float]]:
        return {name: [point.means[name]] for name in metrics if point}

    scored_at = [point.steps for point in run.curve]
    latest = [run.curve[max(bisect.bisect(scored_at, step) - 1, 0)] for step in steps]
    return {
        f"step_{index}": {"step_count": step} | means(point)
        for index, (step, point) in enumerate(zip(steps, latest, strict=True), 1)
    } | {"absolute_metrics": means(run.final)}


def _keys(names: Iterable[str]) -> dict[str, str]:
    taken: set[str] = set()
    return {name: _key(name, taken) for name in names}


def _key(name: str, taken: set[str]) -> str:
    """marl-eval refuses commas, and reads names in lower case."""
    key, number = name.replace(",", ";"), 1
    while key.lower() in taken:
        key = f"{name.replace(',', ';')} ({(number := number + 1)})"
    taken.add(key.lower())
    return key
