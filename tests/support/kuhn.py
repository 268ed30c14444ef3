"""Kuhn poker with OpenSpiel's information-state tensor, and a policy's exploitability by it."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from marlcore.games import JitGame, Spec


class Kuhn(JitGame):
    """Action 0 passes and 1 bets."""

    def setup(self):
        self.cards, self.moves, self.turn = np.zeros(2, np.int64), np.zeros(3, np.int64), 0
        return Spec(["player_0", "player_1"], Box(0, 1, (11,)), Discrete(2), turn_based=True)

    def reset(self):
        self.cards[0] = self.rng.integers(3)
        self.cards[1] = (self.cards[0] + 1 + self.rng.integers(2)) % 3
        self.turn = 0

    def step(self, actions, outcome):
        me, move = self.turn % 2, actions[self.turn % 2]
        self.moves[self.turn] = move
        self.turn += 1
        if self.turn == 1 or (self.turn == 2 and move > self.moves[0]):
            return False
        folds = move < self.moves[self.turn - 2]
        winner = 1 - me if folds else int(self.cards[1] > self.cards[0])
        outcome.reward[winner], outcome.reward[1 - winner] = 1 + move, -1 - move
        return True

    def observe(self, frame):
        for player in range(2):
            frame.obs[player, player] = frame.obs[player, 2 + self.cards[player]] = 1
            for turn in range(self.turn):
                frame.obs[player, 5 + 2 * turn + self.moves[turn]] = 1
        frame.active[self.turn % 2] = True


def exploitability(policy, draws=20_000):
    """Of the policy as it really plays: its chances are counted from its own actions."""
    import pyspiel
    from open_spiel.python.algorithms.get_all_states import get_all_states

    game, table = pyspiel.load_game("kuhn_poker"), {}
    for state in get_all_states(game, include_terminals=False).values():
        player = state.current_player()
        obs, active = np.zeros((draws, 2, 11), np.float32), np.zeros((draws, 2), bool)
        obs[:, player], active[:, player] = state.information_state_tensor(), True
        bets = policy(obs, {"active": active, "episode_step": np.zeros(draws)})[:, player].mean()
        table[state.information_state_string()] = [(0, 1 - bets), (1, bets)]
    return pyspiel.exploitability(game, table)
