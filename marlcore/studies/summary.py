"""What groups of runs show together: by task, and across the tasks that all methods have."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from marlcore.studies import estimates
from marlcore.studies.estimates import Estimate
from marlcore.studies.gathering import Group

MAX_PAIRED = 6  # of more methods, each is compared with the first alone


class Summary:
    """Only finished runs count.

    Attributes:
        tasks: Their names, in the order in which they were found. So are `methods`.
        groups: By task and method. So are `means`, for those with a finished run.
        scales: For each task that the methods share, the scores that count as 0 and as 1.
        scaled: Each method's scores on those tasks, on those scales.
        iqms: By method.
        improvements: The probability that the first method of a pair beats the second.
    """

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = {(group.task, group.method): group for group in groups}
        self.tasks = list(dict.fromkeys(group.task for group in groups))
        self.methods = list(dict.fromkeys(group.method for group in groups))
        self.means = {k: estimates.mean(g.scores) for k, g in self.groups.items() if g.finished}
        scored = {method for _, method in self.means}
        methods = [method for method in self.methods if method in scored]
        shared = [t for t in self.tasks if methods and all((t, m) in self.means for m in methods)]
        self.scales = {
            task: _scale([self.groups[task, m] for m in methods]) if len(shared) > 1 else (0.0, 1.0)
            for task in shared
        }
        self.scaled = {
            method: [
                (self.groups[task, method].scores - low) / (high - low)
                for task, (low, high) in self.scales.items()
            ]
            for method in methods
            if shared
        }
        self.iqms = {m: estimates.interquartile_mean(tasks) for m, tasks in self.scaled.items()}
        pairs = list(itertools.combinations(self.scaled, 2)) if len(methods) <= MAX_PAIRED else []
        pairs = pairs or [(methods[0], method) for method in list(self.scaled)[1:]]
        self.improvements = {
            (later, earlier): estimates.improvement(self.scaled[later], self.scaled[earlier])
            for earlier, later in pairs
        }

    @property
    def is_rescaled(self) -> bool:
        return any(scale != (0, 1) for scale in self.scales.values())

    def data(self) -> dict[str, Any]:
        """As JSON values, with None for what cannot be known."""
        tasks: dict[str, Any] = {task: {} for task in self.tasks}
        for (task, method), group in self.groups.items():
            tasks[task][method] = {
                "seeds": [run.seed for run in group.finished],
                "scores": group.scores.tolist(),
                **_entries("mean", self.means.get((task, method))),
            }
        methods: dict[str, Any] = {
            method: _entries("iqm", self.iqms.get(method)) | {"improvement_over": {}}
            for method in self.methods
        }
        for (first, second), estimate in self.improvements.items():
            methods[first]["improvement_over"][second] = _entries("probability", estimate)
        scales = {task: list(scale) for task, scale in self.scales.items()}
        return {"tasks": tasks, "methods": methods, "scales": scales}


def _scale(groups: Sequence[Group]) -> tuple[float, float]:
    """The lowest and highest scoring of any method (Gorsane et al., 2022). Shares stay shares."""
    runs = [run for group in groups for run in group.finished]
    scores = [run.score for run in runs] + [point.score for run in runs for point in run.curve]
    low, high = min(scores), max(scores)
    if low >= 0 and high <= 1 + 1e-6:  # shares that are summed in float32 may pass 1
        return 0.0, 1.0
    return low, high if high > low else low + 1


def _entries(name: str, estimate: Estimate | None) -> dict[str, Any]:
    if estimate is None:
        return {name: None, "interval": None}
    bounds = [float(estimate.low), float(estimate.high)]
    return {name: float(estimate.value), "interval": None if np.isnan(bounds).any() else bounds}
