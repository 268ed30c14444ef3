"""`opponents="pool"`: the learner meets its past selves, the hardest most often.

The weights are those of prioritised fictitious self-play (Vinyals et al., 2019).
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from marlcore.engine.actions import draw_seed
from marlcore.engine.vector_env import Info, even_ranges
from marlcore.rollouts import Lineup, Rollout
from marlcore.rollouts.matches import points_for, side_masks
from marlcore.training.algorithms import Algorithm
from marlcore.training.runs.past import PastPolicies

_ENVS_OF_A_BLOCK = 128  # with fewer, a pass costs more in calls than in arithmetic
#: That a block's envs begin, on average, before it changes opponent. During a change it has two.
_EPISODES_OF_A_DRAW = 5
_MEMORY = 0.9  # the share of the tallies that outlasts a rollout
_ARRIVALS = 40  # in a run, unless `pool_every` says otherwise


class Pool(Lineup):
    """In the first envs, the learner has one side and a past policy the rest; elsewhere it has all.

    Those envs are in blocks, each with one side and one opponent, so an opponent costs one pass.
    An env takes its block's seating when its next episode starts.

    Attributes:
        past: The opponents. They and the tallies are the same in every process.
        tallies: `[2, opponent, side]`: the learner's recent points, and games.
    """

    def __init__(self, algorithm: Algorithm, seed: Any) -> None:
        env, settings = algorithm.env, algorithm.settings
        super().__init__(env, {}, algorithm.act, seed)
        self._algorithm, self._seed, self._sides = algorithm, seed, side_masks(env)
        self.past = PastPolicies(settings.pool_size)
        self.tallies = np.zeros((2, settings.pool_size, len(self._sides)))
        #: `[2, side]`: the sum of the learner's recent returns against the pool, and their count.
        self._usual = np.zeros((2, len(self._sides)))
        self.players += [None] * self.tallies[0].size

        count = max(round(settings.pool_share * env.num_envs), 1)
        blocks = even_ranges(count, min(max(count // _ENVS_OF_A_BLOCK, 2), count))
        self._sizes = np.array(list(map(len, blocks)))
        #: `[env]`: its block. The last number is for self-play.
        self._block_of = np.repeat(range(len(blocks) + 1), [*self._sizes, env.num_envs - count])
        #: A pairing is `opponent * sides + side`, or -1 for self-play. Its player comes one later.
        self._of_blocks, self._of_envs = np.full(len(blocks) + 1, -1), np.full(env.num_envs, -1)
        self._begun = np.zeros(len(blocks) + 1, np.int64)  # episodes, since the block's draw

    def begin(self) -> None:
        """Start with the untrained policy."""
        self._admit()
        self._redraw(np.arange(len(self._sizes)))

    def decide(self, obs: Any, info: Info) -> tuple[Any, dict[str, Any]]:
        actions, extras = super().decide(obs, info)
        return actions, extras | {"pairing": self._of_envs[info.get("envs", slice(None))]}

    def draw(self, envs: np.ndarray) -> None:
        blocks = self._block_of.take(envs)
        self._begun += np.bincount(blocks, minlength=len(self._begun))
        pairings = self._of_blocks.take(blocks)
        if (pairings != self._of_envs.take(envs)).any():
            self._of_envs[envs] = pairings
            self.playing[envs] = ~self._sides[pairings % len(self._sides)] * (pairings + 1)[:, None]

    def review(self, rollout: Rollout) -> None:
        """Call it when a rollout has been learnt from, and counted in the algorithm's `steps`."""
        self._tally(rollout)
        settings, steps = self._algorithm.settings, self._algorithm.steps
        every = settings.pool_every or max(settings.steps // _ARRIVALS, 1)
        if steps // every > max(self.past.steps) // every:
            self._admit()
        self._redraw((self._begun[:-1] >= _EPISODES_OF_A_DRAW * self._sizes).nonzero()[0])

    def chances(self, side: int) -> np.ndarray:
        """Of each opponent, when the learner has that side. An unknown one counts as an equal."""
        points, games = self.tallies[:, : len(self.past.steps), side]
        weights = (1 - (points + 1) / (games + 2)) ** 2
        return weights / weights.sum()

    def common_state(self) -> dict[str, Any]:
        """What every process has. `state_dict` has the rest."""
        return {"past": self.past.state_dict(), "tallies": self.tallies, "usual": self._usual}

    def load_common_state(self, state: Mapping[str, Any]) -> None:
        self.past.load_state_dict(state["past"], self._algorithm.policy)
        self.tallies[:], self._usual[:] = state["tallies"], state["usual"]
        for place in range(len(self.past.steps)):
            self._seat(place)
        self._redraw(np.arange(len(self._sizes)))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"draws": [self._of_blocks, self._of_envs, self._begun]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._of_blocks[:], self._of_envs[:], self._begun[:] = state["draws"]

    def _admit(self) -> None:
        """It also takes over the episodes of the opponent that it replaces, which go untallied."""
        place = self.past.add(self._algorithm.policy, self._algorithm.steps)
        self.tallies[:, place] = 0
        self._of_envs[self._of_envs // len(self._sides) == place] = -1
        self._seat(place)

    def _seat(self, place: int) -> None:
        for side, slots in enumerate(self._sides):
            seed = [self._seed, self.past.steps[place], side]
            player = self.past.policies[place].seated(self.env, (~slots).nonzero()[0], seed)
            self.players[1 + place * len(self._sides) + side] = player

    def _redraw(self, blocks: np.ndarray) -> None:
        """Each block moves on to the next side. The first sides are dealt out over processes."""
        rng, sides = np.random.default_rng(draw_seed(self.generator)), len(self._sides)
        for block in blocks.tolist():
            before, first = self._of_blocks[block], self._algorithm.peers.rank * len(self._sizes)
            side = (first + block if before < 0 else before + 1) % sides
            opponent = rng.choice(len(self.past.steps), p=self.chances(side))
            self._of_blocks[block], self._begun[block] = opponent * sides + side, 0

    def _tally(self, rollout: Rollout) -> None:
        """Unlike sides cannot be compared, so there a win is a return above the side's usual."""
        ended = rollout.done & rollout.valid & (rollout.extras["pairing"] >= 0)
        pairings, returns = rollout.extras["pairing"][ended], rollout.episode_return[ended]
        peers, count = self._algorithm.peers, len(self._sides)
        sides = pairings % count
        own, theirs = (
            (returns * slots).sum(1) / slots.sum(1)
            for slots in (self._sides[sides], ~self._sides[sides])
        )
        if len(self.env.groups) > 1:
            sums = [np.bincount(sides, weights, count) for weights in (own, None)]
            self._usual[:] = _MEMORY * self._usual + peers.sum(sums)
            theirs = self._usual[0, sides] / self._usual[1, sides]
        points, size = points_for(own, theirs), self.tallies[0].size
        new = peers.sum([np.bincount(pairings, weights, size) for weights in (points, None)])
        self.tallies[:] = _MEMORY * self.tallies + new.reshape(self.tallies.shape)
        if len(points) and len(self.env.groups) == 1:
            self._algorithm.record("points_against_pool", points)
