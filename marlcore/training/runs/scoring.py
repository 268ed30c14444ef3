"""The number by which a run is judged."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from marlcore.engine.vector_env import Info, StepResult, VectorEnv
from marlcore.rollouts import Lineup, Score, evaluate
from marlcore.rollouts.lineup import slots_of
from marlcore.rollouts.matches import sides_of
from marlcore.rollouts.wrapped_views import view_wrappers
from marlcore.training.policy import Policy
from marlcore.training.runs.ladder import Ladder
from marlcore.training.runs.settings import Settings
from marlcore.training.runs.task import Task
from marlcore.validation import unknown_name
from marlcore.wrapper import VectorWrapper

#: One scoring: `steps`, `seconds`, and `metrics`, which has a list of episodes by name.
Point = dict[str, Any]
Wrap = Callable[[VectorEnv], VectorEnv] | None
_TRUE_RETURNS = "unwrapped_returns"
_MOST_GAMES = 512  # that are scored side by side


class Arena:
    """A batch on which policies are scored as a run's settings say.

    Args:
        base: The batch without the user's wrappers, whose returns make the score.
        wrap: What the policy acts through.
        settings: The run's.
        seats: The players of the seats that the policy does not take.
    """

    def __init__(
        self, base: VectorEnv, wrap: Wrap, settings: Settings, seats: Mapping[str, Any]
    ) -> None:
        self.base, self.settings, self.seats = base, settings, dict(seats)
        self.env = base if wrap is None else wrapped(_Tally(base), wrap)
        #: Bool `[env, agent]`: the slots that the policy plays.
        self.unseated = np.ones((self.env.num_envs, self.env.num_agents), bool)
        if seats:
            self.unseated = self._lineup(dict.fromkeys(seats, "random"), "random", 0).playing == 0
        self._is_wrapped = wrap is not None
        if self._is_wrapped:
            self._warn_of_new_wrappers()

    @property
    def sides(self) -> list[str]:
        """The seats that are opposed under `self_play`: the groups, or else the agents."""
        return sides_of(self.env) if self.settings.self_play and not self.seats else []

    def play(
        self,
        policy: Policy,
        episodes: int,
        seed: int,
        progress: Callable[[int], object] | None = None,
        side: str | None = None,
        max_steps: int | None = None,
    ) -> Score:
        """The policy plays its seats, or `side` alone against random play."""
        player: Any = policy.variant(self.settings.greedy, seed)
        if side is not None:
            player = Lineup(self.env, {side: player}, "random", seed)
        elif self.seats:
            player = self._lineup(self.seats, player, seed)
        return self.score(player, episodes, seed, progress, max_steps)

    def score(
        self,
        player: Any,
        episodes: int,
        seed: int,
        progress: Callable[[int], object] | None = None,
        max_steps: int | None = None,
    ) -> Score:
        """`evaluate` a player of the whole batch, by the returns of the unwrapped env."""
        limit = max_steps or self.settings.eval_max_steps
        score = evaluate(self.env, player, episodes, seed, max_steps=limit, progress=progress)
        return self._unwrapped(score) if self._is_wrapped else score

    def measure(
        self,
        policy: Policy,
        episodes: int,
        seed: int,
        progress: Callable[[int], object] | None = None,
        ladder: Ladder | None = None,
    ) -> tuple[dict[str, np.ndarray], Score]:
        """Return each episode's `score`, `return` and `length`, and the episodes themselves.

        A score from the env's info has only the episodes that gave it. In self-play, each side
        has its return against random play, and the score is their mean, or its rating on `ladder`.
        """
        reports = [
            None
            if progress is None
            else lambda count, done=index * episodes: progress(done + count)
            for index in range(1 + len(self.sides))
        ]
        score = self.play(policy, episodes, seed, reports[0])
        returns = score.returns
        if self.seats and self.unseated.any():
            returns = returns[self.unseated[score.envs]].reshape(len(returns), -1)
        figures = score.numbers | {"mean": returns.mean(1), "sum": returns.sum(1)}
        values = figures.get(self.settings.score, np.zeros(0))
        metrics = {"score": values[~np.isnan(values)], "return": figures["mean"]}
        against = {}
        for side, report in zip(self.sides, reports[1:], strict=True):
            returns = self.play(policy, episodes, seed, report, side).returns
            against[f"{side}_against_random"] = returns[:, slots_of(self.env, side)].mean(1)
        if against:
            metrics |= against | {"score": np.mean(list(against.values()), 0)}
        if against and ladder is not None:
            play = partial(self.score, episodes=episodes, seed=seed)
            rating = ladder.rate(self.env, policy, play, seed)
            metrics |= {"score": rating, "against_random": metrics["score"]}
        return metrics | {"length": score.lengths}, score

    def check(self, policy: Policy, has_fixed_keys: bool) -> None:
        """Play one step, so that what cannot be scored is refused before anything is trained."""
        if self.settings.self_play and self.env.num_agents < 2:
            raise ValueError("self_play needs two agents or more, and this batch has one")
        if self.sides and len(self.env.groups) == 1 and self.settings.team_reward:
            raise ValueError("team_reward would add up the rewards of opponents under self_play")
        if not self.unseated.any():
            raise ValueError("every seat has a player, so no agent is left to learn")
        played = self.play(policy, 1, 0, max_steps=1)
        if has_fixed_keys:
            self.require_known_score(played)

    def require_known_score(self, played: Score) -> None:
        """Refuse a setting `score` that those episodes did not give."""
        if self.settings.score not in (known := ["mean", "sum", *played.numbers]):
            raise ValueError(unknown_name("score", self.settings.score, known))

    def _lineup(self, seats: Mapping[str, Any], rest: Any, seed: int) -> Lineup:
        return Lineup(self.env, seats, rest, seed, rotate=self.settings.rotate_seats)

    def _warn_of_new_wrappers(self) -> None:
        """`wrap` is for the run's own policy, but the seated runs share its batch."""
        present = {type(wrapper).__name__ for wrapper in view_wrappers(self.env)}
        for seat, pool in self.seats.items():
            for player in pool if isinstance(pool, list) else [pool]:
                is_known = isinstance(player, Policy) and player.conditions.dtypes
                if is_known and (new := present - {name for name, _ in player.conditions.wrappers}):
                    warnings.warn(
                        f"the player of {seat} sees through {', '.join(sorted(new))}, which it was "
                        "trained without",
                        stacklevel=3,
                    )

    def _unwrapped(self, score: Score) -> Score:
        info = {key: value for key, value in score.info.items() if key.lstrip("_") != _TRUE_RETURNS}
        if _TRUE_RETURNS not in score.info:
            raise ValueError("wrap must pass on info['env'], which carries the unwrapped returns")
        returns, agents = np.asarray(score.info[_TRUE_RETURNS])[:, 0], self.base.agents
        if set(self.env.agents) <= set(agents):
            returns = returns[:, [agents.index(agent) for agent in self.env.agents]]
        else:  # the wrapper's agents stand for all of the env's
            returns = returns.mean(1, keepdims=True).repeat(self.env.num_agents, 1)
        return dataclasses.replace(score, returns=returns, info=info)


@contextlib.contextmanager
def opened_arena(
    task: Task, count: int, seed: Any, wrap: Wrap, settings: Settings, seats: Mapping[str, Any]
) -> Iterator[Arena]:
    """An arena of that many envs. A task's single batch is left open."""
    base = task.open(count, seed)
    with contextlib.nullcontext() if task.is_single else base:
        yield Arena(base, wrap, settings, seats)


def arena_size(task: Task, settings: Settings, episodes: int) -> int:
    """How many envs score that many episodes. A policy's draws depend on it."""
    num_envs = settings.num_envs or episodes
    if task.is_compiled:
        return min(episodes, max(num_envs, _MOST_GAMES))
    return min(episodes, num_envs, settings.eval_episodes)


def wrapped(env: VectorEnv, wrap: Wrap) -> VectorEnv:
    result = env if wrap is None else wrap(env)
    if not isinstance(result, VectorEnv) or result.num_envs != env.num_envs:
        raise TypeError(
            f"wrap must return a batch of the envs that it is given, not {result!r:.80}"
        )
    return result


def mean_score(point: Point | None) -> float:
    """NaN if there is no scoring, or if none of its episodes gave the score."""
    scores: Sequence[float] = point["metrics"]["score"] if point else []
    return float(np.mean(scores)) if len(scores) else float("nan")


class _Tally(VectorWrapper):
    """Puts the returns into the env's info, where they pass through any wrappers unchanged.

    They are `[env, 1, agent]`, so that a wrapper which drops or moves agents leaves them alone.
    """

    def step(self, actions: Any) -> StepResult:
        obs, reward, terminated, truncated, info = super().step(actions)
        return obs, reward, terminated, truncated, self._with_returns(info)

    def reset(self, seed: Any = None, options: Any = None) -> tuple[Any, Info]:
        obs, info = super().reset(seed, options)
        return obs, self._with_returns(info)

    def _with_returns(self, info: Info) -> Info:
        final = info["final"]
        final = final | {"env": final["env"] | {_TRUE_RETURNS: info["episode_return"][:, None]}}
        running = {_TRUE_RETURNS: self.env.running_returns()[:, None]}
        return info | {"env": info["env"] | running, "final": final}
