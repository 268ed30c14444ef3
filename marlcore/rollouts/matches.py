"""Two players meet in every seating, from the same starts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from marlcore.engine.vector_env import Info, VectorEnv
from marlcore.layout.trees import tree_items
from marlcore.rollouts.lineup import Lineup, slots_of
from marlcore.rollouts.score import Score

MOST_SIDES = 8  # of a single group's agents


def sides_of(env: VectorEnv) -> list[str]:
    """The seats that can be set against the rest: the groups, or else the agents."""
    if len(env.groups) > 1:
        return list(env.groups)
    return [str(agent) for agent in env.agents[:: -(-env.num_agents // MOST_SIDES)]]


def side_masks(env: VectorEnv) -> np.ndarray:
    """Bool `[side, agent]`."""
    if env.num_agents < 2:
        raise ValueError("two players need two agents or more, and this batch has one")
    return np.array([np.isin(range(env.num_agents), slots_of(env, s)) for s in sides_of(env)])


def seatings_of(env: VectorEnv) -> np.ndarray:
    """Bool `[seating, agent]`: one player's slots. The second half has the first half's others."""
    sides = side_masks(env)
    sides = sides[:1] if len(sides) == 2 else sides
    return np.concatenate([sides, ~sides])


@dataclass(frozen=True)
class Match:
    """The episodes of a player with another. A seating that they cannot take holds NaN.

    Attributes:
        returns: `[2, seating, start]`: the mean return of the first's agents, and of the other's.
        repeats: Bool `[seating]`: every start gave the same actions and returns.
        others: `[start]`: which of the other players it met.
        are_alike: Whether the seats are of one group, so that their returns can be compared.
    """

    returns: np.ndarray
    repeats: np.ndarray
    others: np.ndarray
    are_alike: bool

    @property
    def points(self) -> np.ndarray:
        """`[seating, start]`: 1 where the first did better, a half for a tie, and else 0.

        Unlike sides are paid in unlike ways, so there each is compared with what the other
        player earned in the same seats from the same start.
        """
        ours, theirs = self.returns
        theirs = theirs if self.are_alike else np.roll(theirs, len(theirs) // 2, 0)
        return points_for(ours, theirs)

    @property
    def counts(self) -> np.ndarray:
        """`[seating]`: how many episodes each has, if one that repeats itself counts once."""
        return np.where(self.repeats, 1, self.returns.shape[2]) * ~np.isnan(self.returns[0, :, 0])

    @property
    def games(self) -> np.ndarray:
        """`[seating]`: how many separate games its `points` are worth.

        It weighs as much as the one with the seats swapped, or a better seat would pass for skill.
        """
        counts, swapped = self.counts, np.roll(self.counts, len(self.counts) // 2)
        return np.maximum(counts, swapped) * (counts * swapped > 0) / (1 if self.are_alike else 2)


def points_for(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """1, a half or 0. Returns that differ by rounding alone are a tie."""
    return np.where(np.isclose(ours, theirs, 1e-6, 1e-9), 0.5, 0.5 + 0.5 * np.sign(ours - theirs))


def play_match(
    env: VectorEnv,
    player: Any,
    others: Sequence[Any],
    play: Callable[[Any], Score],
    seed: int,
    allowed: np.ndarray | None = None,
) -> Match:
    """Play each of `seatings_of(env)`, or those that bool `allowed` marks.

    Args:
        env: The batch.
        player: As `Lineup` takes one.
        others: Env e has the e-th of these in the other seats, counting round.
        play: Scores a policy on `env`, on the same episodes every time.
        seed: For the players' draws.
        allowed: It must mark at least one.
    """
    seatings = seatings_of(env)
    found, repeats = {}, np.zeros(len(seatings), bool)
    for index in range(len(seatings)) if allowed is None else allowed.nonzero()[0].tolist():
        taken = seatings[index]
        seats = {name: list(others) for name in _seats_of(env, ~taken)}
        lineup = _Traced(env, seats, player, [seed, index])
        score = play(lineup)
        found[index] = score.returns[:, taken].mean(1), score.returns[:, ~taken].mean(1)
        repeats[index] = not (lineup.has_varied or np.ptp(score.returns, axis=0).any())
    returns = np.full((2, len(seatings), len(score.returns)), np.nan)
    for index, pair in found.items():
        returns[:, index] = pair
    return Match(returns, repeats, np.asarray(score.envs) % len(others), len(env.groups) == 1)


def _seats_of(env: VectorEnv, slots: np.ndarray) -> list[Any]:
    if len(env.groups) > 1:
        return [name for name, span in env.groups.items() if slots[span].all()]
    return [env.agents[slot] for slot in slots.nonzero()[0]]


class _Traced(Lineup):
    """Deals a seat's players out by env, and notes whether any two episodes' actions differ."""

    def __init__(self, env: VectorEnv, seats: dict[Any, Any], rest: Any, seed: Any) -> None:
        super().__init__(env, seats, rest, seed)
        self.has_varied = False
        self._first: dict[int, np.ndarray] = {}  # by the episode's step, the bytes of its actions

    def pick(self, count: int, envs: np.ndarray) -> np.ndarray:
        return envs % count

    def __call__(self, obs: Any, info: Info) -> Any:
        actions = super().__call__(obs, info)
        if not self.has_varied:
            taken = self.env.action_rules.checked(actions, *self.env.who_acts(), "pass")
            arrays = [a.reshape(len(a), -1).view(np.uint8) for _, a in tree_items(taken)]
            moves, steps = np.concatenate(arrays, 1), info["episode_step"]
            for step in np.unique(steps).tolist():
                rows = moves[steps == step]
                self.has_varied |= bool((rows != self._first.setdefault(step, rows[0])).any())
        return actions
