"""A run from its first checkpoint to its last score. It knows no algorithm."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math
import os
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from marlcore.compiled.identity import view_of
from marlcore.learnt import learnt_state, load_learnt_state
from marlcore.rollouts.archive import replacing
from marlcore.training.conditions import Conditions
from marlcore.training.policy import Policy
from marlcore.training.runs import checkpoint, results, trust
from marlcore.training.runs import folder as files
from marlcore.training.runs.checkpoint import Checkpoint
from marlcore.training.runs.encoding import as_plain, comparable
from marlcore.training.runs.isolation import isolated, require_device, reseed
from marlcore.training.runs.ladder import Ladder
from marlcore.training.runs.learner import Learner
from marlcore.training.runs.loading import changed_players, digests_of, load
from marlcore.training.runs.plan import Plan
from marlcore.training.runs.processes import Link, Team
from marlcore.training.runs.progress import Progress, counting_episodes
from marlcore.training.runs.scoring import Arena, Point, arena_size, mean_score, opened_arena
from marlcore.training.runs.settings import Settings
from marlcore.training.runs.settings_files import settings_text
from marlcore.training.runs.signals import Signals
from marlcore.training.runs.task import Task
from marlcore.validation import unknown_name

_REPORTS = 10  # of the training's figures, between two scorings
#: A checkpoint that is larger, as with a replay, is saved only as often as costs this share.
_LARGE_BYTES, _SAVING_SHARE = 1 << 25, 0.03


@dataclass(frozen=True, repr=False)
class Result:
    """How a run ended.

    Attributes:
        policy: As `load` would return it.
        steps: The env steps that it learnt from.
        curve: Each scoring's `steps`, `seconds` and `metrics`, which has lists of episodes.
        final: The like for that policy on new episodes; None if a signal stopped the run.
        task: The env and its settings.
        settings: The trainer's.
    """

    policy: Policy
    steps: int
    curve: list[Point]
    final: Point | None
    task: Task
    settings: Settings

    @property
    def score(self) -> float:
        """The mean score of the final episodes."""
        return mean_score(self.final)

    def __repr__(self) -> str:
        return f"<Result: score {self.score:.4g} after {self.steps:,} steps>"


class _Order(IntEnum):
    LEARN, SHARE, FILM = 1, 2, 3


class Run:
    """Carries a plan out in a folder whose lock the caller holds.

    Args:
        plan: What to run.
        players: Of the seats that do not learn.
        folder: Where.
        saved: The checkpoint to go on from, if any.
        replaced: The files of an earlier run there, which go once this one has begun.
        quiet: Show no progress.
        lists_itself: False leaves `results.json` empty, for a run that a larger file lists.
    """

    def __init__(
        self,
        plan: Plan,
        players: Mapping[str, Any],
        folder: Path,
        saved: Checkpoint | None = None,
        replaced: Sequence[Path] = (),
        quiet: bool = False,
        lists_itself: bool = True,
    ) -> None:
        self._plan, self._players, self._folder, self._saved = plan, players, folder, saved
        self._replaced, self._quiet, self._lists_itself = list(replaced), quiet, lists_itself
        self._settings, self._began = plan.settings, time.monotonic()
        self._header: dict[str, Any] = {
            "id": os.urandom(8).hex(), "files": [], "steps": 0, "seconds": 0.0, "curve": [],
            "final": None, "stopped_by": None, "configuration": None,
        }  # fmt: skip
        if saved is not None:
            self._header, self._replaced = dict(saved.header), files.files_of(folder, saved.header)
            self._began -= saved.header["seconds"]
        self._header |= plan.recipe() | {"tuned": comparable(plan.tuned)}
        self._figures: dict[str, float] = {}
        self._best, self._next_save = -math.inf, 0.0
        self._ladder = Ladder() if self._settings.opponents == "pool" else None

    def carry_out(self) -> Result:
        plan, settings = self._plan, self._settings
        if self._header["final"] is not None and self._is_over():
            if plan.task.is_single and self._saved is not None:
                self._require_same_batch(plan.task.env.configuration())
                if settings.wrap is None:
                    load_learnt_state(plan.task.env, self._saved.state["wrappers"])
            return self._result()
        files.require_free(self._folder, self._names(), self._replaced)
        with Signals() as signals, contextlib.ExitStack() as stack:
            stack.enter_context(isolated(require_device(settings.device)))
            self._start(stack)
            with signals.deferred():
                self._claim_folder()
                state = self._train(signals)
            if signals.caught is None:
                self._finish(state)
            self._team.dismiss()
        return self._result()

    def _start(self, stack: contextlib.ExitStack) -> None:
        """Do all that can be refused, before the folder is touched."""
        plan, task = self._plan, self._plan.task
        digests = digests_of(self._settings.seats, self._players)
        self._require_steady_players(digests)
        self._arena = stack.enter_context(self._opened_arena(self._settings.eval_episodes))
        self._require_same_batch(self._arena.base.configuration())
        for_followers = dataclasses.replace(plan, settings=copy.copy(self._settings))
        for_followers.settings.callback = None
        work = partial(_follow, for_followers, self._players, self._folder, self._saved is not None)
        self._team = Team(self._settings.processes, work)
        stack.callback(self._team.close)
        shared = self._arena.env if task.is_single else None
        learner = self._learner = Learner(plan, self._players, self._team.peers, stack, shared)
        policy, view = learner.algorithm.policy, view_of(self._arena.base)
        self._arena.check(policy, has_fixed_keys=task.game is not None)
        if self._saved is None:
            learner.begin()
        else:
            learner.resume(self._saved)
            if self._ladder is not None:
                with self._saved.unpacking():
                    self._ladder.load_state_dict(self._saved.state["ladder"], policy)
            best = checkpoint.read_policy(self._folder, state=False)
            if best.path.name == checkpoint.BEST:
                self._best = mean_score(best.header["curve"][-1])
            self._saved = dataclasses.replace(self._saved, state={})
        groups = [dataclasses.asdict(actor.group) for actor in policy.actors]
        conditions = as_plain(vars(Conditions.of(learner.env, self._unlearnt())))
        self._header["policy"] = {
            "kind": policy.actors[0].kind, "groups": groups, "view": view, "conditions": conditions,
            "players": digests,
        }  # fmt: skip

    def _require_steady_players(self, digests: Mapping[str, str]) -> None:
        """A run names its fixed players by their paths, so those must outlast it unchanged."""
        for path in digests:
            if self._folder.resolve() in (Path(path).resolve(), Path(path).resolve().parent):
                raise ValueError(
                    f"{path} has a seat, and this run would replace it; train elsewhere"
                )
        if self._saved is not None and (changed := changed_players(self._header, digests)):
            raise ValueError(
                f"{changed[0]} has changed since this run trained with it, so the run cannot go "
                "on. Put that player back, or start a new run from this one's weights with init"
            )

    def _unlearnt(self) -> set[int]:
        """The slots that the learner never has, in this run or in the one that it starts from."""
        lineup, before = self._learner.lineup, self._saved
        slots = set(range(lineup.env.num_agents)) - lineup.reach[0] if lineup else set()
        if before is None and slots and self._settings.init is not None:
            before = checkpoint.read_policy(self._settings.init, state=False)
        if before is None:
            return slots
        return slots & set(before.header["policy"].get("conditions", {}).get("unlearnt", []))

    def _claim_folder(self) -> None:
        """The first checkpoint lists the files of the run that it replaces, until they are gone."""
        header, is_new = self._header, self._learner.steps == 0
        names = {*header["files"], *self._names(), *(path.name for path in self._replaced)}
        header |= {"files": sorted(names & set(files.FILES)), "final": None, "stopped_by": None}
        trust.remember(header)
        self._save()
        stale = (files.RESULTS, files.CURVE, files.VIDEO)
        for path in self._replaced:
            if is_new or path.name in stale:
                path.unlink(missing_ok=True)
        header["files"] = sorted(self._names())
        title = f"Repeat this run with: marlcore train {header['env'] or 'ENV'} --config THIS_FILE"
        given = {"seed": header["seed"]} | header["settings"]
        text = settings_text(title, given, self._plan.task.settings, self._plan.tuned)
        with replacing(self._folder / files.SETTINGS) as unfinished:
            unfinished.write_text(text, encoding="utf-8")

    def _train(self, signals: Signals) -> dict[str, Any]:
        """Return the state of the last checkpoint."""
        learner, settings, header = self._learner, self._settings, self._header
        every = settings.scoring_interval
        progress = Progress(self._folder, header["id"], learner.steps, settings.steps, self._quiet)
        with contextlib.closing(progress):
            is_stopped = False
            while not (self._is_over() or is_stopped or signals.caught):
                before = learner.steps
                self._team.order(_Order.LEARN)
                learner.iterate()
                steps = header["steps"] = learner.steps
                progress.advance(steps)
                is_due = steps // every > before // every or steps >= settings.steps
                if is_due or steps * _REPORTS // every > before * _REPORTS // every:
                    self._report(progress)
                if is_due:
                    is_stopped = self._add_point(progress)
            if not signals.caught and (
                not header["curve"] or header["curve"][-1]["steps"] < learner.steps
            ):
                self._add_point(progress)  # `steps` was lowered to where a signal had stopped it
        state = self._save()
        if signals.caught:
            progress.show_stop(learner.steps)
        return state

    def _report(self, progress: Progress) -> None:
        figures, steps = self._learner.algorithm.take_figures(), self._learner.steps
        self._figures |= figures
        progress.log(steps, "train", figures)
        progress.log(steps, "time", {"steps_per_second": steps / self._seconds()})

    def _add_point(self, progress: Progress) -> bool:
        """Score the policy, and save. Return whether the callback stops the run."""
        learner, settings, header = self._learner, self._settings, self._header
        policy, seed = learner.algorithm.policy, self._plan.seeds["trial"] + learner.steps
        policy.wrapper_state = learnt_state(learner.env)
        point = self._score(self._arena, policy, settings.eval_episodes, seed, learner.steps)
        header["curve"] = [*header["curve"], point]
        if self._ladder is not None:
            self._ladder.add(policy, learner.steps, mean_score(point))
        if self._plan.task.is_single:
            learner.reset()
        if not self._arena.sides and (score := mean_score(point)) >= self._best:
            self._best, entries = score, {"curve": [point], "seconds": point["seconds"]}
            checkpoint.write(self._folder / checkpoint.BEST, header | entries, learner.weights())
        if time.monotonic() >= self._next_save:
            self._save()
        means = {k: float(np.mean(v)) if v else math.nan for k, v in point["metrics"].items()}
        progress.log(learner.steps, "eval", means)
        figures = self._figures | means | {"steps": learner.steps, "seconds": point["seconds"]}
        progress.show(figures)
        callback = settings.resolved("callback")
        answer = None if callback is None else callback(figures)
        if is_stopped := isinstance(answer, bool | np.bool_) and bool(answer):
            header["stopped_by"] = header["settings"]["callback"]
        return is_stopped

    def _finish(self, state: dict[str, Any]) -> None:
        """Score the chosen policy, while another process films it. Then mark the run finished."""
        plan, header, settings = self._plan, self._header, self._settings
        self._team.order(_Order.FILM)
        chosen = checkpoint.read_policy(self._folder, state=False).header["steps"]
        episodes = final_episodes(settings, header["curve"][-1], header["steps"])
        with contextlib.ExitStack() as stack:
            arena = self._arena
            if plan.task.is_compiled:
                arena = stack.enter_context(self._opened_arena(episodes))
            total = episodes * (1 + len(arena.sides))
            report = stack.enter_context(counting_episodes(total, self._quiet))
            policy = _chosen_policy(plan, self._folder)
            final = self._score(arena, policy, episodes, plan.seeds["final"], chosen, report)
        if settings.plot:
            results.draw_curves(self._folder / files.CURVE, [header])
        complaints = [text for answer in self._team.answers() for text in answer]
        if self._team.peers.size == 1:
            complaints = _film(plan, self._players, self._folder)
        for complaint in complaints:
            warnings.warn(complaint, stacklevel=5)
        header |= {"final": final, "seconds": self._seconds()}
        results.write_results(self._folder / files.RESULTS, [header] if self._lists_itself else [])
        header["files"] = [name for name in header["files"] if (self._folder / name).exists()]
        checkpoint.write(self._folder / checkpoint.LAST, header, state)

    def _score(
        self, arena: Arena, policy: Policy, episodes: int, seed: int, steps: int, report: Any = None
    ) -> Point:
        if self._plan.task.is_single:
            self._learner.unfade()
        reseed([seed])
        metrics, score = arena.measure(policy, episodes, seed, report, self._ladder)
        if not len(metrics["score"]):
            known = unknown_name("key", self._settings.score, score.numbers)
            warnings.warn(f"no scored episode's info had the score: {known}", stacklevel=6)
        elif not (arena.sides or arena.seats or metrics["score"].any()) and _cancel(score.returns):
            warnings.warn("the returns cancel; to score opponents, set self_play", stacklevel=6)
        lists = {name: values.tolist() for name, values in metrics.items()}
        return {"steps": steps, "seconds": self._seconds(), "metrics": lists}

    def _save(self) -> dict[str, Any]:
        began = time.monotonic()
        self._team.order(_Order.SHARE)
        state = self._learner.state(self._team.answers())
        if self._ladder is not None:
            state["ladder"] = self._ladder.state_dict()
        self._header["seconds"] = self._seconds()
        if checkpoint.write(self._folder / checkpoint.LAST, self._header, state) > _LARGE_BYTES:
            self._next_save = began + (time.monotonic() - began) / _SAVING_SHARE
        return state

    def _is_over(self) -> bool:
        """The goal must be reached by the last two scorings together, as one is often luck."""
        header, settings = self._header, self._settings
        if header["steps"] >= settings.steps:
            return True
        if header["stopped_by"] is not None and header["stopped_by"] == settings.callback:
            return True
        scores = list(map(mean_score, header["curve"][-2:]))
        has_goal = settings.goal is not None and bool(scores)
        return has_goal and scores[-1] >= settings.goal and np.mean(scores) >= settings.goal

    def _require_same_batch(self, configuration: Any) -> None:
        """A ready batch or a server has no settings to compare, only what it says of itself."""
        before, now = self._header["configuration"], comparable(configuration)
        is_named = self._saved is not None and self._saved.header["env"] is not None
        if (
            before is not None
            and (self._plan.task.is_single or not is_named)
            and _differ(before, now)
        ):
            raise ValueError(
                f"the run had the batch {before!r:.600}, and cannot go on with {now!r:.600}"
            )
        self._header["configuration"] = now

    def _opened_arena(self, episodes: int) -> contextlib.AbstractContextManager[Arena]:
        plan, settings = self._plan, self._settings
        count, wrap = arena_size(plan.task, settings, episodes), settings.resolved("wrap")
        reseed([plan.seeds["learner"]])
        return opened_arena(plan.task, count, [plan.seed, 0], wrap, settings, self._players)

    def _names(self) -> list[str]:
        """The files that this run may write beside its checkpoint and its events."""
        names = [checkpoint.BEST, files.SETTINGS, files.RESULTS]
        films = self._settings.video_steps > 0 and not self._plan.task.is_single
        return names + [files.CURVE] * self._settings.plot + [files.VIDEO] * films

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _result(self) -> Result:
        plan, header = self._plan, self._header
        policy = _chosen_policy(plan, self._folder)
        return Result(
            policy, header["steps"], header["curve"], header["final"], plan.task, plan.settings
        )


def final_episodes(settings: Settings, last: Point, steps: int) -> int:
    """Up to ten times a scoring's episodes, but within about a tenth of the run's steps."""
    affordable = max(steps // 10, 20_000) / np.mean(last["metrics"]["length"])
    return settings.eval_episodes * int(np.clip(affordable // settings.eval_episodes, 1, 10))


def _cancel(returns: np.ndarray) -> bool:
    return bool(returns.any() and not returns.sum(1).any())


def _differ(before: Any, now: Any) -> bool:
    """A later release may give a game more settings, and a new version."""
    if isinstance(before, dict) and isinstance(now, dict):
        return any(
            _differ(before[key], now[key]) for key in before.keys() & now.keys() - {"version"}
        )
    if isinstance(before, list) and isinstance(now, list):
        return len(before) != len(now) or any(map(_differ, before, now))
    return bool(before != now)


def _chosen_policy(plan: Plan, folder: Path) -> Policy:
    return load(folder, network=plan.settings.resolved("network"))


def _follow(
    plan: Plan, players: Mapping[str, Any], folder: Path, resumes: bool, link: Link
) -> None:
    """What each process but the first does."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(isolated(require_device(plan.settings.device)))
        learner = Learner(plan, players, link.peers, stack)
        if resumes:
            learner.resume(checkpoint.read(folder))
        else:
            learner.begin()
        for order in link.orders():
            if order == _Order.LEARN:
                learner.iterate()
                learner.algorithm.take_figures()
            elif order == _Order.SHARE:
                link.answer(learner.share())
            else:
                link.answer(_film(plan, players, folder) if link.peers.rank == 1 else [])


def _film(plan: Plan, players: Mapping[str, Any], folder: Path) -> list[str]:
    """Return what to warn of."""
    if plan.settings.video_steps and not plan.task.is_single:
        try:
            results.film(folder / files.VIDEO, plan, _chosen_policy(plan, folder), players)
        except Exception as error:  # an env that cannot draw has still been trained
            return [f"no video was made: {error}"]
    return []
