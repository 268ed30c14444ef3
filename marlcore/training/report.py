"""What a run leaves to look at: progress, TensorBoard events, a curve, a video and JSON."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from tensorboardX import SummaryWriter
from tqdm import tqdm

from marlcore.training.envs import Task
from marlcore.training.policy import Policy
from marlcore.training.settings import Settings

#: One scoring: `steps`, `seconds`, and `metrics`, which has a list of episodes by name.
Point = dict[str, Any]
#: The names of all that a run writes into its folder.
FILES = (
    "checkpoint.npz", "settings.toml", "results.json", "curve.png", "video.mp4", "events.out.*"
)  # fmt: skip


class Progress:
    """A bar on the terminal, and the same figures as TensorBoard events."""

    def __init__(self, folder: Path, steps: int, total: int, quiet: bool) -> None:
        self._events = SummaryWriter(str(folder.resolve()), purge_step=steps + 1 if steps else None)
        self._bar = tqdm(
            total=total, initial=steps, unit="step", unit_scale=True, mininterval=1, disable=quiet
        )

    def advance(self, steps: int) -> None:
        self._bar.update(steps - self._bar.n)

    def show(self, steps: int, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self._events.add_scalar(name, value, steps)
        shown = {"score": "eval/score", "return": "eval/return", "entropy": "actor0/entropy"}
        self._bar.set_postfix({name: figures[key] for name, key in shown.items() if key in figures})

    def close(self) -> None:
        self._bar.close()
        self._events.close()


def write_settings(folder: Path, settings: Settings) -> None:
    given = {name: value for name, value in vars(settings).items() if value is not None}
    (folder / "settings.toml").write_text(tomli_w.dumps(given), encoding="utf-8")


def write_results(
    folder: Path, task: Task, settings: Settings, runs: dict[int, tuple[list[Point], Point]]
) -> None:
    """Write marl-eval's JSON and the curve, from each seed's points and its final scoring."""
    name = task.name or "env"
    title = " ".join([name, *(f"{key}={value}" for key, value in task.settings.items())])
    by_seed = {
        f"seed_{seed}": {
            f"step_{index}": {"step_count": point["steps"], **point["metrics"]}
            for index, point in enumerate(curve, 1)
        }
        | {"absolute_metrics": final["metrics"]}
        for seed, (curve, final) in runs.items()
    }
    algorithm = "MAPPO" if settings.critic == "central" else "IPPO"
    (folder / "results.json").write_text(json.dumps({name: {title: {algorithm: by_seed}}}))
    _plot(folder / "curve.png", title, settings, {seed: own[0] for seed, own in runs.items()})


def _plot(path: Path, title: str, settings: Settings, curves: dict[int, list[Point]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    for seed, curve in curves.items():
        scores = [np.mean(point["metrics"]["score"]) for point in curve]
        axes.plot([point["steps"] for point in curve], scores, marker=".", label=f"seed {seed}")
    names = {"mean": "mean return", "sum": "summed return"}
    label = "return against random play" if settings.self_play else names.get(settings.score)
    axes.set_xlabel("env steps")
    axes.set_ylabel(label or settings.score, parse_math=False)
    axes.set_title(title[:80], parse_math=False)
    axes.legend()
    figure.savefig(path)


def record(folder: Path, task: Task, policy: Policy, steps: int, seed: int) -> None:
    from marlcore.wrappers import RecordVideo

    batch = task.open(1, 1, render_mode="rgb_array", autoreset="next_step")
    with batch, RecordVideo(batch, folder / "video.mp4") as env:
        obs, info = env.reset(seed=seed)
        for _ in range(steps):
            obs, *_, info = env.step(policy(obs, info))


def interval(values: Any) -> float:
    """Return half the width of the 95% Student interval of the mean of `values`."""
    from scipy.special import stdtrit

    count = len(values)
    if count < 2:
        return float("nan")
    return float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / count**0.5)
