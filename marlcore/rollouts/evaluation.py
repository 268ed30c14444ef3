"""Scores a policy on a fixed list of episodes, so that no env or short episode is favoured."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from marlcore.engine.seeding import DerivedSeed, spawn_seeds
from marlcore.engine.vector_env import STEPS_AS_ONE, Info, VectorEnv
from marlcore.learnt import frozen
from marlcore.machine import require_memory
from marlcore.rollouts.policies import Policy, ask
from marlcore.rollouts.score import LastInfos, Score
from marlcore.validation import require_count

MAX_EPISODES = 1 << 22
MAX_CRASHES = 3  # of one episode


def evaluate(
    env: VectorEnv,
    policy: Policy,
    episodes: int = 100,
    seed: int = 0,
    *,
    max_steps: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> Score:
    """Play exactly that many episodes, the k-th from the k-th of `spawn_seeds(seed, episodes)`.

    Each env plays an equal share, and the wrappers are `marlcore.frozen` meanwhile. An episode
    that crashes is played again.

    Args:
        env: Any batch. It is reset, so do not pass one that a Collector is using.
        policy: It learns of a new episode from `info["episode_step"] == 0`. A trained one is
            refused a game that shows it other things, and brings its wrappers' statistics.
        episodes: How many to play, up to 4,194,304.
        seed: Decides every episode's seed.
        max_steps: Where to cut an episode short, for envs whose episodes need not end.
        progress: Is told how many episodes have finished, whenever that count rises.
    """
    episodes = require_count("episodes", episodes, high=MAX_EPISODES)
    limit = np.inf if max_steps is None else require_count("max_steps", max_steps)
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function of a count, not {progress!r}")
    require_memory(episodes * env.num_agents * 8, "these returns need", "play fewer episodes")
    schedule = _Schedule(env, episodes, require_count("seed", seed, low=0))
    returns, lengths = np.zeros((episodes, env.num_agents)), np.zeros(episodes, np.int64)
    crashes, infos, finished = np.zeros(episodes, np.int64), LastInfos(episodes), 0
    episode, playing = schedule.episode, schedule.playing
    with frozen(env):
        if hasattr(policy, "prepare_batch"):
            policy.prepare_batch(env)
        obs, info = schedule.start_all()
        while finished < episodes:
            obs, _, _, _, info = env.step(ask(policy, env, obs, info)[0])
            stopped = (info["done"] | info["crashed"] | (info["episode_step"] >= limit)) & playing
            if not stopped.any():
                continue
            if (crashed := stopped & info["crashed"]).any():
                crashes[episode[crashed]] += 1
                if crashes.max() >= MAX_CRASHES:
                    raise RuntimeError(f"episode {crashes.argmax()} crashed {MAX_CRASHES} times")
            over = stopped & ~crashed
            if len(done := (over & info["done"]).nonzero()[0]):
                returns[episode[done]] = info["episode_return"][done]
                lengths[episode[done]] = info["episode_length"][done]
                infos.add(info["final"]["env"], done, episode[done])
            if len(cut := (over & ~info["done"]).nonzero()[0]):
                returns[episode[cut]], lengths[episode[cut]] = env.running_returns()[cut], limit
                infos.add(info["env"], cut, episode[cut])
            finished += len(done) + len(cut)
            if progress is not None and over.any():
                progress(finished)
            obs, info = schedule.move_on(stopped, over) or (obs, info)
    return Score(returns, lengths, infos.joined(), schedule.envs)


class _Schedule:
    """Deals the episodes out before any is played, so that an env's speed cannot earn it more.

    Attributes:
        envs: `[episode]`, the env that plays it.
        episode: `[env]`, the one that it plays or is to play next. An env that has played its
            share has a number past the last, and idles.
        playing: Bool `[env]`: that episode is under way.
    """

    def __init__(self, env: VectorEnv, episodes: int, seed: int) -> None:
        self._env, self._episodes, count = env, episodes, env.num_envs
        rounds, left = divmod(episodes, count)
        # The envs are cut into one stretch for each episode left over, which a random env of that
        # stretch plays. A fixed stride could fall in step with tasks that alternate.
        edges = np.arange(left + 1) * count // max(left, 1)
        extra = np.random.default_rng(seed).integers(edges[:-1], edges[1:])
        self.envs = np.concatenate([np.tile(np.arange(count), rounds), extra])
        #: `[round, env]`. The last round has no episode, so that every env can rest there.
        self._table = np.full((rounds + 2, count), episodes) + np.arange(count)
        self._table[np.arange(episodes) // count, self.envs] = np.arange(episodes)
        self._round = np.zeros(count, np.intp)
        self._seeds = np.array(spawn_seeds(seed, episodes + count))
        self._starts_together = STEPS_AS_ONE in env.wrapper_tags
        self.episode, self.playing = self._table[0].copy(), np.zeros(count, bool)

    def start_all(self) -> tuple[Any, Info]:
        self.playing[:] = self.episode < self._episodes
        return self._env.reset(seed=list(map(DerivedSeed, self._seeds[self.episode].tolist())))

    def move_on(self, stopped: np.ndarray, over: np.ndarray) -> tuple[Any, Info] | None:
        """Those envs have stopped, and `over` have finished. Return the frame of any reset."""
        self.playing &= ~stopped
        self._round[over] += 1
        self.episode[over] = self._table[self._round[over], over]
        due = ~self.playing & (self.episode < self._episodes)
        if not due.any():
            return None
        if self._starts_together:
            return None if self.playing.any() else self.start_all()
        self.playing |= due
        seeds: list[int | None] = [None] * len(due)
        for index in due.nonzero()[0].tolist():
            seeds[index] = DerivedSeed(self._seeds[self.episode[index]])
        return self._env.reset(seed=seeds, options={"reset_mask": due})
