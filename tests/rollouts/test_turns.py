"""Advantages in a game with turns, beside a critic that is worked out by hand."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import marlcore
from marlcore.games import JitGame, Spec
from marlcore.rollouts import Collector

GAMMA = 0.9
IN_TURN = (0, 1, 2) * 3


def game_of(order):
    class Turns(JitGame):
        """The players move in `order`, and move t pays player i the sum t + i."""

        def setup(self):
            self.moves = 0
            return Spec(["p_0", "p_1", "p_2"], Box(0, 99, (1,)), Discrete(2), turn_based=True)

        def reset(self):
            self.moves = 0

        def step(self, actions, outcome):
            outcome.reward[:] = self.moves + np.arange(3)
            self.moves += 1
            return self.moves == len(order)

        def observe(self, frame):
            frame.obs[:, 0] = self.moves
            frame.active[order[self.moves % len(order)]] = True

    return Turns


def exact_values(order):
    """`[move, player]`. A reward is discounted for each later move of the player up to its own."""
    values = np.zeros((len(order) + 1, 3))
    for now, player in np.ndindex(len(order), 3):
        for then in range(now, len(order)):
            values[now, player] += GAMMA ** order[now + 1 : then + 1].count(player) * (
                then + player
            )
    return values


def worst_advantage(env, order, steps, lam):
    rollout = Collector(env, steps, 0).collect(lambda obs, info: env.sample_actions())
    slots = [IN_TURN.index(int(agent[-1])) for agent in env.agents]
    table = exact_values(order)[:, slots]
    value, following = (
        table[obs[..., 0, 0].astype(int)] for obs in (rollout.obs, rollout.next_obs)
    )
    return np.abs(rollout.advantages(value, following, GAMMA, lam)).max()


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
@pytest.mark.parametrize("order", [IN_TURN, (0, 0, 2, 1, 1, 1, 0, 2)])
def test_an_exact_critic_leaves_no_advantage_wherever_the_rollout_is_cut(order, autoreset):
    env = marlcore.make(game_of(order), 2, compile=False, autoreset=autoreset)
    for steps in range(1, 14):
        assert worst_advantage(env, order, steps, lam=0.7) < 1e-4


@pytest.mark.parametrize("limit", range(1, 7))
def test_nor_wherever_the_time_limit_falls(limit):
    env = marlcore.make(game_of(IN_TURN), 2, compile=False, max_episode_steps=limit)
    assert worst_advantage(env, IN_TURN, 9, lam=1) < 1e-4
