"""Plays a wrapped batch beside its bare twin, and keeps each env's episode as a plain list."""

import contextlib
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import marlcore
from marlcore.layout.trees import tree_map
from tests.support.batched_sims import Marches
from tests.support.servers import connected
from tests.support.small_envs import MODES, TEAMS, Lives, inline

NESTED = Dict(
    place=Tuple([Discrete(3, start=-1), Box(1, 5, (2, 2), np.float64)]),
    keys=MultiBinary(3),
    dials=MultiDiscrete([2, 3]),
)


class Crashing(Lives):
    """It is rebuilt after it fails, and then draws its lives from the seed that it is given."""

    def step(self, actions):
        if self.t > 0 and actions.get("red_0") == 3:
            raise OSError("the simulator died")
        return super().step(actions)


def lives(spaces=None, kind=Lives, **options):
    spaces = spaces and {agent: spaces[agent.startswith("blue")] for agent in TEAMS}
    return inline(partial(kind, None, TEAMS, spaces, "info", "declared"), 4, **options)


def mixed(**options):
    members = (marlcore.make("spread", 2, N=n, max_episode_steps=n + 2, **options) for n in (2, 3))
    return marlcore.concat(members, layout="padded")


@contextlib.contextmanager
def remote(**options):
    with connected(lives(**options), lives(**options)) as env:
        yield env


def game(name, **options):
    return marlcore.make(name, 4, num_threads=1, **options)


SOURCES = {
    "births and deaths": lives,
    "grouped and nested": partial(lives, (NESTED, Box(1, 2, (3,))), layout="grouped"),
    "padded": partial(lives, (Box(1, 2, (2,)), Box(1, 2, (3,))), layout="padded"),
    "crashes": partial(lives, kind=Crashing, on_error="restart", max_restarts=99),
    "battle": partial(game, "battle", map_name="3m", action_repeat=4),
    "turns": partial(game, "hanabi", max_episode_steps=6),
    "box actions": partial(game, "tag", continuous_actions=True, max_episode_steps=5),
    "mixed": mixed,
    "batched": lambda **options: marlcore.from_batched(Marches(4), **options),
    "remote": remote,
}
#: By default the first source runs in every mode and the others in one each. A release runs all.
each_source_and_mode = pytest.mark.parametrize(
    ("source", "mode"),
    [
        pytest.param(source, mode, marks=pytest.mark.release if i and i % 3 != j else ())
        for i, source in enumerate(SOURCES)
        for j, mode in enumerate(MODES)
    ],
)


@dataclass
class Moment:
    """One frame of one env, and the step that led to it. Lists and arrays are by slot."""

    obs: list
    alive: np.ndarray
    active: np.ndarray
    state: object
    actions: list | None = None
    reward: np.ndarray | None = None


def by_agent(env, value, index):
    return [
        tree_map(itemgetter((index, row)), cohort.pick(value))
        for cohort in env.cohorts
        for row in range(cohort.size)
    ]


def moment(env, frame, index, **step):
    active = frame["active"][index] if "active" in frame else None
    state = frame["state"][index] if "state" in frame else None
    return Moment(by_agent(env, frame["obs"], index), frame["alive"][index], active, state, **step)


class Journal:
    """`calls` steps both batches, resets some envs, goes through parts and restores snapshots.

    Attributes:
        episodes: The frames of the episode that each env of the bare batch shows.
        endings: Env -> the frames of the episode that the last call ended.
        fresh: The (env, frame) pairs that the last call showed for the first time, in order.
        through_parts: Whether the last call went through the parts from `split`.
    """

    def __init__(self, env, bare, inner_actions=lambda actions: actions, detours=True):
        self.env, self.bare, self._inner_actions = env, bare, inner_actions
        self.episodes, self.endings, self.fresh = [[] for _ in range(env.num_envs)], {}, []
        self.through_parts, self._detours = False, detours

    def calls(self, steps=17):
        """Yield the results of the wrapped and the bare batch, as dicts."""
        rng, handles = np.random.default_rng(0), [self.env]
        yield self._reset(self.env, 5, np.ones(self.env.num_envs, bool))
        with contextlib.suppress(NotImplementedError):
            handles.append(marlcore.concat(self.env.split(3)))
        for step in range(steps):
            handle = handles[step // 3 % len(handles)]
            self.through_parts = handle is not self.env
            yield self._step(handle, self.env.sample_actions())
            if step % 5 == 4:
                yield self._reset(handle, None, rng.random(self.env.num_envs) < 0.5)
            if step % 7 == 2 and self._detours:
                self._take_a_detour()

    def _take_a_detour(self):
        with contextlib.suppress(NotImplementedError):
            saved = self.env.snapshot()
            for _ in range(3):
                self.env.step(self.env.sample_actions())
            self.env.restore(saved)

    def _reset(self, handle, seed, mask):
        results = (env.reset(seed, {"reset_mask": mask}) for env in (handle, self.bare))
        ours, theirs = ({**info, "obs": obs} for obs, info in results)
        self.endings, self.fresh = {}, []
        for index in np.flatnonzero(mask):
            self._begin(index, theirs)
        return ours, theirs

    def _step(self, handle, actions):
        names, inner = ("obs", "reward", "terminated", "truncated"), self._inner_actions(actions)
        results = handle.step(actions), self.bare.step(inner)
        ours, theirs = (result[4] | dict(zip(names, result, strict=False)) for result in results)
        mode, self.endings, self.fresh = self.bare.autoreset, {}, []
        for index, done in enumerate(theirs["done"]):
            if theirs["valid"][index]:
                own = {"actions": by_agent(self.bare, inner, index)}
                own["reward"] = theirs["reward"][index]
                self._add(
                    index, moment(self.bare, theirs["final"] if done else theirs, index, **own)
                )
            if done:
                self.endings[index] = self.episodes[index]
            restarts = mode == "next_step" and not (done or theirs["valid"][index])
            if restarts or (done and mode == "same_step"):
                self._begin(index, theirs)
        return ours, theirs

    def _begin(self, index, frame):
        self.episodes[index] = []
        self._add(index, moment(self.bare, frame, index))

    def _add(self, index, new):
        self.episodes[index].append(new)
        self.fresh.append((index, new))
