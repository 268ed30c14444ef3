"""`train`: a whole run, from its folder and settings to its last score."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from marlcore.compiled.registry import is_game
from marlcore.engine.machine import permitted_cpus
from marlcore.engine.seeding import spawn_seeds
from marlcore.rollouts import Collector
from marlcore.training import checkpoint, report
from marlcore.training.envs import Task
from marlcore.training.policy import Policy
from marlcore.training.ppo import Ppo
from marlcore.training.scoring import measure
from marlcore.training.settings import RESUMABLE, Settings, gather_settings
from marlcore.vector_env import VectorEnv
from marlcore.wrappers import TeamReward


@dataclass(frozen=True, repr=False)
class Result:
    """How a run ended.

    Attributes:
        policy: As `load` would return it.
        steps: The env steps that it learnt from.
        curve: Each scoring's `steps`, `seconds` and `metrics`, which has lists of episodes.
        final: The like for ten times as many new episodes; None if a signal stopped the run.
        task: The env and its settings.
        settings: The trainer's.
    """

    policy: Policy
    steps: int
    curve: list[report.Point]
    final: report.Point | None
    task: Task
    settings: Settings

    @property
    def score(self) -> float:
        """The mean score of the final episodes."""
        return float(np.mean(self.final["metrics"]["score"])) if self.final else float("nan")

    def __repr__(self) -> str:
        return f"<Result: score {self.score:.4g} after {self.steps:,} steps>"


def train(
    env: Any,
    out: str | os.PathLike[str],
    *,
    env_settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    config: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Train a policy with PPO, and keep the run in the folder `out`.

    Ctrl-C or SIGTERM finishes the update, saves, and then takes its usual course.

    Args:
        env: What `make` or `vectorize` takes, a server's address, or a batch, which stays open.
        out: A folder that is new or empty.
        env_settings: The game's settings, or the factory's keywords.
        seed: By default 0.
        config: A TOML file of settings, which come before a game's tuned ones.
        resume: Go on from the checkpoint in `out`. `env` may then be None.
        overwrite: Replace the run in `out`. Other files there are left alone.
        quiet: Show no progress.
        **settings: The trainer's, which come before all others. See docs/train.md.
    """
    folder, env_settings = Path(out), dict(env_settings or {})
    if resume and overwrite:
        raise ValueError("a run can be resumed or overwritten, but not both")
    if saved := checkpoint.read(folder) if resume else None:
        task, own = _continued(saved, env, env_settings, seed, config, settings)
        seed = saved.header["seed"]
    else:
        if not overwrite and folder.exists() and any(folder.iterdir()):
            raise FileExistsError(f"{folder} is in use; resume it, overwrite it, or name another")
        tuned, env_settings = gather_settings(env, env_settings, config)
        task, own = Task(env, env_settings), Settings(tuned | settings)
    with contextlib.ExitStack() as stack:
        run = _Run(task, own, seed or 0, folder, stack)
        run.start(saved)
        if overwrite:
            for file in [file for name in report.FILES for file in folder.glob(name)]:
                file.unlink()
        return run.finish(quiet)


def _continued(
    saved: checkpoint.Checkpoint,
    env: Any,
    env_settings: dict[str, Any],
    seed: int | None,
    config: Any,
    given: dict[str, Any],
) -> tuple[Task, Settings]:
    """Return the saved run's task and settings, if what was asked for agrees with them."""
    header = saved.header
    if env is None or not env_settings:
        task = Task.recorded(header, env)
        task = Task(task.env, task.settings | env_settings)
    else:
        task = Task(env, gather_settings(env, env_settings, config)[1])
    settings = Settings(header["settings"] | gather_settings(None, {}, config)[0] | given)
    asked = {**vars(settings), **task.record(), "seed": header["seed"] if seed is None else seed}
    for name, before in (header | header["settings"]).items():
        if name not in RESUMABLE and name in asked and asked[name] != before:
            raise ValueError(f"the run has {name} = {before}, and cannot go on with {asked[name]}")
    return task, settings


class _Run:
    """The batches, the trainer and the curve of one run. `stack` closes what it opens."""

    def __init__(
        self, task: Task, settings: Settings, seed: int, folder: Path, stack: contextlib.ExitStack
    ) -> None:
        self.task, self.settings, self.seed, self.folder = task, settings, seed, folder
        self._began, self._curve = time.monotonic(), list[report.Point]()
        self._env_seed, self._trial_seed, self._final_seed, own_seed = spawn_seeds(seed, 4)
        compiled, cpus = is_game(task.env), permitted_cpus()
        num_envs = settings.num_envs or (256 if compiled else 32)
        # Idle threads of a game or of torch spin, and would take a core from a learner.
        threads = max(1, cpus // 4) if compiled else None
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        env = self._trial = task.open(num_envs, threads)
        if env is not task.env:
            stack.enter_context(env)
        if not task.is_single:
            count = min(num_envs, settings.eval_episodes)
            self._trial = stack.enter_context(task.open(count, threads))
        self._parts = 1 if compiled or isinstance(task.env, VectorEnv) or task.is_single else 2
        self._env = TeamReward(env) if settings.team_reward else env
        pool = ThreadPoolExecutor(
            max(1, cpus - 1), initializer=torch.set_num_threads, initargs=(1,)
        )
        self._ppo = Ppo(self._env, settings, own_seed, stack.enter_context(pool))

    def start(self, saved: checkpoint.Checkpoint | None) -> None:
        """Do all that can be refused, before the folder is touched."""
        if saved is None:
            self._score(self._trial_seed, 1)
        if saved is None or not saved.resume(self._ppo):
            self._reset()
        parts = min(self._parts, self._env.num_envs)
        self._collector = Collector(self._env, self.settings.horizon, parts=parts, reset=False)
        if saved is None:
            self._ppo.measure_inputs(self._collector)
            self._reset()
        else:
            self._curve = saved.header["curve"]
            self._began -= saved.header["seconds"]

    def finish(self, quiet: bool) -> Result:
        ppo, settings = self._ppo, self.settings
        self.folder.mkdir(parents=True, exist_ok=True)
        report.write_settings(self.folder, settings)
        progress = report.Progress(self.folder, ppo.steps, settings.steps, quiet)
        with _deferred_signals() as signals, contextlib.closing(progress):
            while ppo.steps < settings.steps and not signals and not self._has_reached_goal():
                scorings = ppo.steps // settings.eval_every
                ppo.iterate(self._collector)
                progress.advance(ppo.steps)
                if ppo.steps // settings.eval_every > scorings or ppo.steps >= settings.steps:
                    self._add_point(progress)
            self._save()
        policy = ppo.policy.variant(settings.greedy)
        final = None if signals else self._score(self._final_seed, 10 * settings.eval_episodes)
        if final:
            report.write_results(
                self.folder, self.task, settings, {self.seed: (self._curve, final)}
            )
            self._record(policy)
        return Result(policy, ppo.steps, self._curve, final, self.task, settings)

    def _reset(self) -> None:
        self._env.reset(seed=self._env_seed + self._ppo.steps)

    def _has_reached_goal(self) -> bool:
        """Whether the last two scorings reach it together, since one alone is often luck."""
        scores = [np.mean(point["metrics"]["score"]) for point in self._curve[-2:]]
        goal = self.settings.goal
        return goal is not None and bool(scores) and min(scores[-1], np.mean(scores)) >= goal

    def _score(self, seed: int, episodes: int) -> report.Point:
        if self.task.is_single and self.settings.fade:
            self._env.set_options(None)
        found = measure(self._trial, self._ppo.policy, self.settings, episodes, seed)
        metrics = {name: values.tolist() for name, values in found.items()}
        return {"steps": self._ppo.steps, "seconds": self._seconds(), "metrics": metrics}

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _add_point(self, progress: report.Progress) -> None:
        steps = self._ppo.steps
        self._curve.append(
            point := self._score(self._trial_seed + steps, self.settings.eval_episodes)
        )
        if self.task.is_single:
            self._reset()
        figures = {f"eval/{name}": float(np.mean(own)) for name, own in point["metrics"].items()}
        for name, learner in self._ppo.learners.items():
            figures |= {f"{name}/{key}": value for key, value in learner.stats.items()}
        progress.show(steps, figures | {"time/steps_per_second": steps / point["seconds"]})
        self._save()

    def _save(self) -> None:
        run = {"seed": self.seed, "curve": self._curve, "seconds": self._seconds()}
        checkpoint.save(self.folder, self._ppo, self.task.record() | run)

    def _record(self, policy: Policy) -> None:
        if self.task.is_single or not self.settings.video_steps:
            return
        try:
            report.record(
                self.folder, self.task, policy, self.settings.video_steps, self._final_seed
            )
        except Exception as error:  # an env that cannot draw has still been trained
            warnings.warn(f"no video was made: {error}", stacklevel=4)


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """List a first SIGINT or SIGTERM, and deliver it on leaving. A second acts at once."""
    caught: list[int] = []
    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
    before = {n: own for n in numbers if (own := signal.getsignal(n)) not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def note(number: int, _: Any) -> None:
        caught.append(number)
        restore()

    for number in before:
        signal.signal(number, note)
    try:
        yield caught
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])
