"""Seats players on a batch's agents, and plays them together as one policy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from marlcore.engine.actions import draw_seed
from marlcore.engine.seeding import sampler_state
from marlcore.engine.vector_env import Info, VectorEnv
from marlcore.layout.spec import cohort_masks
from marlcore.layout.trees import tree_map
from marlcore.rollouts.policies import ask
from marlcore.validation import unknown_name

_OF_FRAME = ("action_mask", "active", "episode_step")  # all that a trained policy reads


class Lineup:
    """A policy for the whole batch, in which each seat has its own player.

    A player is a policy, `"random"`, or `"script"` for a compiled game's scripted one. A trained
    policy gets a memory and draws of its own here, so it may sit in several line-ups. Any other
    function is called with the whole batch's frame, in which only its own agents are `active`.

    Args:
        env: The batch that it plays.
        seats: An agent's name or a group's, with its player. An agent's own entry comes before
            its group's. From a list of players, one is drawn for each episode.
        rest: The player of all other agents. It must be given if there are any.
        seed: For the draws.

    Attributes:
        players: One for each distinct player, and `rest` first.
        playing: `[env, agent]`: the index of each slot's player in the present episode.
    """

    def __init__(
        self, env: VectorEnv, seats: Mapping[Any, Any], rest: Any = None, seed: Any = 0
    ) -> None:
        if not isinstance(seats, Mapping):
            raise TypeError(f"seats must be a dict of players by seat, not {seats!r:.80}")
        self.env, self.generator = env, sampler_state(["lineup", seed])
        self.playing = np.zeros((env.num_envs, env.num_agents), np.int32)
        given: list[Any] = [rest]
        #: The slots of each seat, and the indices of the players who may take it.
        self._seats: list[tuple[np.ndarray, list[int]]] = []
        free = np.ones(env.num_agents, bool)
        for seat in sorted(seats, key=lambda seat: seat in env.groups):
            slots = np.array([slot for slot in slots_of(env, seat) if free[slot]], np.intp)
            pool = seats[seat] if isinstance(seats[seat], list | tuple) else [seats[seat]]
            if not pool or any(player is None for player in pool):
                raise ValueError(f"the seat {seat!r} needs a player, not {seats[seat]!r:.80}")
            self._seats.append((slots, [_index_in(given, player) for player in pool]))
            free[slots], self.playing[:, slots] = False, self._seats[-1][1][0]
        if rest is None and free.any():
            agents = [env.agents[slot] for slot in free.nonzero()[0]]
            raise ValueError(f"no player is seated for {agents}; name their seats, or give rest")
        self._is_drawn = any(len(pool) > 1 for _, pool in self._seats)
        self.players = []
        for index, player in enumerate(given):
            slots = [s for seat, pool in self._seats if index in pool for s in seat.tolist()]
            slots = slots if index else free.nonzero()[0].tolist()
            self.players.append(self.playing_for(player, slots, [seed, index]))

    def __call__(self, obs: Any, info: Info) -> Any:
        return self.decide(obs, info)[0]

    def decide(self, obs: Any, info: Info) -> tuple[Any, dict[str, Any]]:
        """Return the actions, and the extras of `rest` with its slots, `unseated`."""
        envs = np.arange(self.env.num_envs)[info.get("envs", slice(None))]
        if len(envs) != len(info["active"]):
            raise ValueError(f"this line-up is for {len(envs)} envs, not {len(info['active'])}")
        if len(starting := envs[info["episode_step"] == 0]):
            self.draw(starting)
        rules, playing, extras = self.env.action_rules, self.playing[envs], {}
        actions = [np.zeros((len(envs), *p.leaf.shape), p.leaf.dtype) for p in rules.parts]
        for index, player in enumerate(self.players):
            seated = playing == index
            rows: Any = slice(None)
            if player is None or (index and not seated.any()):
                continue
            frame, seen = {**info, "active": info["active"] & seated}, obs
            if index and hasattr(player, "seated") and not (has_seat := seated.any(1)).all():
                rows = has_seat.nonzero()[0]
                frame = _rows({key: frame[key] for key in _OF_FRAME if key in frame}, rows)
                frame["envs"], seen = envs[rows], _rows(obs, rows)
            answer, found = ask(getattr(player, "decide", player), self.env, seen, frame)
            extras = extras if index else found
            arrays = rules.read(answer, len(frame["active"]))
            for part, merged, array in zip(rules.parts, actions, arrays, strict=True):
                places = seated[:, rules.cohorts[part.cohort].slots]
                merged[places] = array[places[rows]]
        return rules.nest(actions), {**extras, "unseated": playing == 0}

    def draw(self, envs: np.ndarray) -> None:
        """Choose the players of the episodes that start in those envs."""
        if self._is_drawn:
            rng = np.random.default_rng(draw_seed(self.generator))
            for slots, pool in self._seats:
                self.playing[np.ix_(envs, slots)] = rng.choice(pool, (len(envs), 1))

    def playing_for(self, player: Any, slots: Sequence[int], seed: Any) -> Any:
        """The function that plays those slots for that player."""
        if isinstance(player, str):
            kinds = {"random": _Random, "script": _Script}
            if player not in kinds:
                raise ValueError(f"{unknown_name('player', player, kinds)}. Load a run first")
            return kinds[player](self.env, seed)
        if player is not None and not callable(player):
            raise TypeError(f"a player is a policy, 'random' or 'script', not {player!r:.80}")
        if hasattr(player, "seated"):
            return player.seated(self.env, slots, seed)
        return player

    def prepare_batch(self, env: VectorEnv) -> None:
        """Let each trained player check the batch and set its wrappers. `evaluate` calls it."""
        for player in reversed(self.players):
            if hasattr(player, "prepare_batch"):
                player.prepare_batch(env)

    def state_dict(self) -> dict[str, Any]:
        """Who sits where, and what the players have drawn and remembered."""
        players = [p.state_dict() if hasattr(p, "state_dict") else None for p in self.players]
        return {"generator": self.generator, "playing": self.playing, "players": players}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.generator[:], self.playing[:] = state["generator"], state["playing"]
        for player, stored in zip(self.players, state["players"], strict=True):
            if stored is not None:
                player.load_state_dict(stored)


def slots_of(env: VectorEnv, seat: Any) -> range:
    """The slots of the group or the agent of that name."""
    if seat in env.groups:
        return range(env.num_agents)[env.groups[seat]]
    names = [str(agent) for agent in env.agents]
    if str(seat) not in names:
        raise ValueError(unknown_name("seat", seat, [*env.groups, *names[:64]]))
    return range(slot := names.index(str(seat)), slot + 1)


def _index_in(players: list[Any], player: Any) -> int:
    """A player who has several seats is called once for all of them."""
    for index, known in enumerate(players):
        if index and (known is player or (isinstance(known, str) and known == player)):
            return index
    players.append(player)
    return len(players) - 1


def _rows(values: Any, rows: np.ndarray) -> Any:
    return tree_map(lambda array: array.take(rows, 0), values)


class _Random:
    def __init__(self, env: VectorEnv, seed: Any) -> None:
        self._env, self._generator = env, sampler_state(["random", seed])

    def __call__(self, obs: Any, info: Info) -> Any:
        masks = cohort_masks(self._env.cohorts, info.get("action_mask"))
        return self._env.action_rules.sample(info["active"], masks, self._generator)

    def state_dict(self) -> dict[str, Any]:
        return {"generator": self._generator}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._generator[:] = state["generator"]


class _Script:
    def __init__(self, env: VectorEnv, seed: Any) -> None:
        self._env = env

    def __call__(self, obs: Any, info: Info) -> Any:
        envs = info.get("envs", slice(None))
        return tree_map(lambda array: array[envs], self._env.scripted_actions())
