"""Seats players on a batch's agents, and plays them together as one policy."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from marlcore.engine.actions import draw_seed
from marlcore.engine.seeding import sampler_state
from marlcore.engine.vector_env import MOVES_ROWS, Info, VectorEnv
from marlcore.layout.spec import cohort_masks
from marlcore.layout.trees import tree_map
from marlcore.rollouts.policies import ask
from marlcore.rollouts.wrapped_views import own_view, shown_state
from marlcore.validation import unknown_name

NAMED_PLAYERS = ("random", "script")
_OF_FRAME = ("action_mask", "active", "episode_step")  # all that a trained policy reads


class UnlearntSeatError(ValueError):
    """A policy fits a seat, but has never played it."""


class _Share(NamedTuple):
    """What one player plays of the envs that a line-up is asked about."""

    player: int
    rows: np.ndarray | None  # those that it is shown; None for all
    seated: np.ndarray  # bool [row that it is shown, agent]
    #: For each array of the actions: where its slots are in the whole, and in its own answer.
    places: list[tuple[np.ndarray, np.ndarray]]


class Lineup:
    """A policy for the whole batch, in which each seat has its own player. See docs/seats.md.

    A player is a policy, `"random"`, or `"script"` for a compiled game's scripted one. A trained
    policy gets a memory and draws of its own here, so it may sit in several line-ups. Any other
    function is called with the whole batch's frame, in which only its own agents are `active`.

    Args:
        env: The batch that it plays.
        seats: An agent's name or a group's, with its player. An agent's own entry comes before
            its group's. From a list of players, one is drawn for each episode.
        rest: The player of all other agents. It must be given if there are any.
        seed: For the draws.
        rotate: In env e, move everyone e places on within their group, so that all seats are met.

    Attributes:
        players: One for each distinct player, and `rest` first.
        reach: For each player, the slots that it may have.
        playing: `[env, agent]`: the index of each slot's player in the present episode.
    """

    def __init__(
        self,
        env: VectorEnv,
        seats: Mapping[Any, Any],
        rest: Any = None,
        seed: Any = 0,
        *,
        rotate: bool = False,
    ) -> None:
        if not isinstance(seats, Mapping):
            raise TypeError(f"seats must be a dict of players by seat, not {seats!r:.80}")
        if MOVES_ROWS in env.wrapper_tags:
            raise ValueError("a seat is a row, but AliveFirst moves them; seat the batch within it")
        self.env, self.generator = env, sampler_state(["lineup", seed])
        given: list[Any] = [rest]
        titles: dict[int, str] = {}  # what an error calls each of them
        #: Each seat, as bool `[env, agent]`, and the indices of the players who may take it.
        self._seats: list[tuple[np.ndarray, list[int]]] = []
        free, moved = np.ones(env.num_agents, bool), _rotation(env, rotate)
        for seat in sorted(seats, key=lambda seat: seat in env.groups):
            pool = seats[seat] if isinstance(seats[seat], list | tuple) else [seats[seat]]
            if not pool or any(player is None for player in pool):
                raise ValueError(f"the seat {seat!r} needs a player, not {seats[seat]!r:.80}")
            taken = free & np.isin(np.arange(env.num_agents), slots_of(env, seat))
            self._seats.append((taken[moved], [_index_in(given, player) for player in pool]))
            for number, index in enumerate(self._seats[-1][1], 1):
                whose = f"player {number}" if len(pool) > 1 else "the player"
                titles.setdefault(index, f"{whose} of {seat}")
            free &= ~taken
        if rest is None and free.any():
            agents = [env.agents[slot] for slot in free.nonzero()[0]]
            raise ValueError(f"no player is seated for {agents}; name their seats, or give rest")
        self.playing = np.zeros((env.num_envs, env.num_agents), np.int32)
        reach = np.zeros((len(given), env.num_agents), bool)
        reach[0] = free[moved].any(0)
        for places, pool in self._seats:
            self.playing[places] = pool[0]
            reach[pool] |= places.any(0)
        self.reach = [set(slots.nonzero()[0].tolist()) for slots in reach]
        self.players = []
        for index, player in enumerate(given):
            try:
                self.players.append(self._playing_for(player, self.reach[index], [seed, index]))
            except ValueError as error:
                if index:
                    error.args = (f"{titles[index]}: {error}",)
                raise
        #: By a player's index, what the wrappers that it saw through in training had learnt.
        self.views = {
            index: state
            for index, player in enumerate(self.players)
            if (state := shown_state(env, getattr(player, "wrapper_state", {})))
        }
        self._known_shares: dict[bytes, tuple[bytes, list[_Share]]] = {}

    def __call__(self, obs: Any, info: Info) -> Any:
        return self._decide(obs, info, needs_extras=False)[0]

    def decide(self, obs: Any, info: Info) -> tuple[Any, dict[str, Any]]:
        """Return the actions, and the extras of `rest` with its slots, `unseated`."""
        return self._decide(obs, info, needs_extras=True)

    def _decide(self, obs: Any, info: Info, needs_extras: bool) -> tuple[Any, dict[str, Any]]:
        envs, active = np.arange(self.env.num_envs)[info.get("envs", slice(None))], info["active"]
        if len(envs) != len(active):
            raise ValueError(f"this line-up is for {len(envs)} envs, not {len(active)}")
        if len(starting := envs[info["episode_step"] == 0]):
            self.draw(starting)
        rules, playing = self.env.action_rules, self.playing.take(envs, 0)
        extras: Mapping[str, Any] = {}
        actions = [np.zeros((len(envs), *p.leaf.shape), p.leaf.dtype) for p in rules.parts]
        for index, rows, seated, places in self._shares(envs, playing):
            player, seen = self.players[index], obs
            # A player without a memory need not be shown the turns of others.
            may_rest = not getattr(player, "is_recurrent", True) and (index or not needs_extras)
            if may_rest and self.env.turn_based and not (active & (playing == index)).any():
                continue
            if index in self.views:
                seen = own_view(self.env, self.views[index], obs, envs)
            if rows is None:
                frame = {**info, "active": active & seated}
            else:
                frame = _rows({key: info[key] for key in _OF_FRAME if key in info}, rows)
                frame["active"] &= seated
                frame["envs"], seen = envs.take(rows), _rows(seen, rows)
            answer, found = ask(getattr(player, "decide", player), self.env, seen, frame)
            extras = extras if index else found
            try:
                arrays = rules.read(answer, len(seated))
            except ValueError as error:
                agents = [self.env.agents[slot] for slot in np.flatnonzero(seated.any(0))]
                raise ValueError(f"the player of {agents} answers for all slots: {error}") from None
            for merged, array, (whole, in_answer) in zip(actions, arrays, places, strict=True):
                merged[whole] = array[in_answer]
        return rules.nest(actions), {**extras, "unseated": playing == 0}

    def draw(self, envs: np.ndarray) -> None:
        """Choose the players of the episodes that start in those envs."""
        for places, pool in self._seats:
            if len(pool) > 1:
                drawn = np.take(pool, self.pick(len(pool), envs))[:, None]
                self.playing[envs] = np.where(places[envs], drawn, self.playing[envs])

    def pick(self, count: int, envs: np.ndarray) -> np.ndarray:
        """For each of those envs, which of a seat's `count` players is next."""
        return np.random.default_rng(draw_seed(self.generator)).integers(count, size=len(envs))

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

    def _playing_for(self, player: Any, slots: Collection[int], seed: Any) -> Any:
        """The function that plays those slots for that player."""
        if isinstance(player, str):
            if player not in NAMED_PLAYERS:
                problem = unknown_name("player", player, NAMED_PLAYERS)
                raise ValueError(f"{problem}. To seat a run, load it first")
            return _Random(self.env, seed) if player == "random" else _Script(self.env)
        if player is not None and not callable(player):
            raise TypeError(f"a player is a policy, 'random' or 'script', not {player!r:.80}")
        return player.seated(self.env, slots, seed) if hasattr(player, "seated") else player

    def _shares(self, envs: np.ndarray, playing: np.ndarray) -> list[_Share]:
        """`rest` is asked about every env, so that its extras keep their form."""
        key, seating = envs.tobytes(), playing.tobytes()
        if self._known_shares.get(key, [None])[0] != seating:
            rules, shares = self.env.action_rules, []
            counts = np.bincount(playing.ravel())
            counts[0] = self.players[0] is not None
            for index in counts.nonzero()[0].tolist():
                seated = seated_shown = playing == index
                rows = None
                if index and hasattr(self.players[index], "seated"):
                    rows = np.unique(seated.nonzero()[0])
                    rows, seated_shown = (
                        (None, seated_shown) if len(rows) == len(envs) else (rows, seated[rows])
                    )
                slots = [rules.cohorts[part.cohort].slots for part in rules.parts]
                shares.append(
                    _Share(
                        index,
                        rows,
                        seated_shown,
                        [(seated[:, s], seated_shown[:, s]) for s in slots],
                    )
                )
            self._known_shares[key] = seating, shares
        return self._known_shares[key][1]


def _rotation(env: VectorEnv, rotate: bool) -> np.ndarray:
    """`[env, agent]`: the slot whose named player each slot gets."""
    moved = np.tile(np.arange(env.num_agents), (env.num_envs, 1))
    for slots in env.groups.values() if rotate else ():
        offsets = moved[:, slots] - slots.start - np.arange(env.num_envs)[:, None]
        moved[:, slots] = slots.start + offsets % (slots.stop - slots.start)
    return moved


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
    def __init__(self, env: VectorEnv) -> None:
        self._env = env

    def __call__(self, obs: Any, info: Info) -> Any:
        envs = info.get("envs", slice(None))
        return tree_map(lambda array: array[envs], self._env.scripted_actions())
