"""How one seed becomes a seed for each env, for each restart, and for `sample_actions`."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from marlcore.validation import require_count

Seeds = list[int | None]


class DerivedSeed(int):
    """A seed that marlcore chose. An env that fails on it may be given a smaller one."""


def spawn_seeds(seed: int, num_envs: int) -> list[int]:
    """The seeds that `reset(seed=seed)` gives to the envs.

    They are distinct, and the first n do not depend on `num_envs`. They have 32 bits, since many
    envs pass theirs to libraries that take no more.
    """
    sequence = np.random.SeedSequence(require_count("seed", seed, low=0))
    drawn = require_count("num_envs", num_envs, low=0)
    while len(distinct := dict.fromkeys(sequence.generate_state(drawn).tolist())) < num_envs:
        drawn += drawn // 16 + 1
    return list(distinct)[:num_envs]


def expand_seed(seed: Any, num_envs: int) -> Seeds | None:
    """A seed or None for each env, from what `reset` was given."""
    if seed is None:
        return None
    if isinstance(seed, np.ndarray):
        seed = seed.tolist()
    if isinstance(seed, str) or not isinstance(seed, Sequence):
        return list(map(DerivedSeed, spawn_seeds(require_count("seed", seed, low=0), num_envs)))
    if len(seed) != num_envs:
        raise ValueError(f"there are {len(seed)} seeds for {num_envs} envs")
    return [
        one
        if one is None or type(one) is DerivedSeed
        else require_count("a seed", one, 0, 2**64 - 1)
        for one in seed
    ]


def within_c_int(seeds: Seeds) -> Seeds:
    """Those that marlcore chose, made to fit a C int even after an env's index is added."""
    room = 2**31 - len(seeds)
    return [DerivedSeed(seed % room) if type(seed) is DerivedSeed else seed for seed in seeds]


def restart_seed(seed: int | None, restarts: int) -> int | None:
    if seed is None:
        return None
    return DerivedSeed(np.random.SeedSequence(seed, spawn_key=(restarts,)).generate_state(1)[0])


def sampler_state(entropy: Sequence[int | str | None]) -> np.ndarray:
    """A state for the compiled generator that no env shares."""
    digest = hashlib.sha256(repr(list(entropy)).encode()).digest()
    return np.frombuffer(digest, "<u8").astype(np.uint64)
