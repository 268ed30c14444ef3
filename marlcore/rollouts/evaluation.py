"""Scores a policy on a fixed list of episodes, so that short ones are not favoured."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from marlcore.engine.seeding import Seeds, expand_seed
from marlcore.rollouts.policies import Policy, ask
from marlcore.validation import require_count
from marlcore.vector_env import VectorEnv

MAX_CRASHES = 3  # of one episode


@dataclass(frozen=True, repr=False)
class Score:
    """The results of `evaluate`, with a row for each episode, in the order of their seeds.

    Attributes:
        returns: float64 `[episode, agent]`.
        lengths: int64 `[episode]`.
        info: The env's info on each episode's last step, as `info["env"]` has it.
    """

    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, Any]

    def __repr__(self) -> str:
        return f"<Score of {len(self.lengths)} episodes: mean return {self.returns.mean():.4g}>"


def evaluate(
    env: VectorEnv,
    policy: Policy,
    episodes: int = 100,
    seed: int = 0,
    *,
    max_steps: int | None = None,
) -> Score:
    """Play exactly that many episodes, the k-th from the k-th of `spawn_seeds(seed, episodes)`.

    An env that finishes takes the next seed. An episode that crashes is played again.

    Args:
        env: Any batch. It is reset, so do not pass one that a Collector is using.
        policy: It learns of a new episode from `info["episode_step"] == 0`.
        episodes: How many to play.
        seed: Decides every episode's seed.
        max_steps: Where to cut an episode short, for envs whose episodes need not end.
    """
    episodes = require_count("episodes", episodes)
    limit = np.inf if max_steps is None else require_count("max_steps", max_steps)
    seeds = expand_seed(require_count("seed", seed, low=0), max(episodes, env.num_envs)) or []
    returns, lengths = np.zeros((episodes, env.num_agents)), np.zeros(episodes, np.int64)
    crashes, final_info = np.zeros(episodes, np.int64), dict[str, Any]()
    playing = np.arange(env.num_envs)  # each env's episode; from `episodes` on, it only idles
    begun = env.num_envs
    obs, info = env.reset(seed=seeds[: env.num_envs])
    while (counted := playing < episodes).any():
        obs, _, _, _, info = env.step(ask(policy, env, obs, info)[0])
        done, crashed = info["done"] & counted, info["crashed"] & counted
        cut = (info["episode_step"] >= limit) & counted & ~done & ~crashed
        if not (restarts := done | cut | crashed).any():
            continue
        done &= ~crashed
        crashes[playing[crashed]] += 1
        if crashes.max() >= MAX_CRASHES:
            raise RuntimeError(f"episode {crashes.argmax()} crashed {MAX_CRASHES} times")
        returns[playing[done]] = info["episode_return"][done]
        lengths[playing[done]] = info["episode_length"][done]
        _keep(final_info, info["final"]["env"], done, playing, episodes)
        if cut.any():
            returns[playing[cut]], lengths[playing[cut]] = env.running_returns()[cut], limit
            _keep(final_info, info["env"], cut, playing, episodes)
        finished = (done | cut).nonzero()[0]
        playing[finished] = np.arange(begun, begun := begun + len(finished))
        if (restarts := restarts & (playing < episodes)).any():
            given: Seeds = [None] * env.num_envs
            for index in restarts.nonzero()[0]:
                given[index] = seeds[playing[index]]
            obs, info = env.reset(seed=given, options={"reset_mask": restarts})
    return Score(returns, lengths, final_info)


def _keep(
    kept: dict[str, Any], info: Mapping[str, Any], rows: np.ndarray, playing: np.ndarray, count: int
) -> None:
    """Copy those rows of an info to their episodes. A key whose form varies holds objects."""
    for key, values in info.items() if rows.any() else ():
        if isinstance(values, Mapping):
            _keep(kept.setdefault(key, {}), values, rows, playing, count)
            continue
        own = kept.get(key)
        if own is None:
            own = np.zeros((count, *values.shape[1:]), values.dtype)
        if own.shape[1:] == values.shape[1:]:
            own = own.astype(np.result_type(own, values), copy=False)
            own[playing[rows]] = values[rows]
        else:
            own = np.fromiter(own, object, count)
            own[playing[rows]] = np.fromiter(values[rows], object)
        kept[key] = own
