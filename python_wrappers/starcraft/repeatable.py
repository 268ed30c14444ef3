"""Seeds that differ between the envs of a program, and are the same each time that it runs."""

from __future__ import annotations

import hashlib
import multiprocessing
import os
from collections import Counter

#: How many envs of this process have claimed each seed.
_claims: Counter[int] = Counter()
#: For each process from the program's first down to this one, how many times it has forked.
_forks = [0]


def claim_seed(seed: int) -> int:
    """Return a seed for one more env. The main process's first claim gets `seed` itself."""
    # multiprocessing numbers its children, which tells apart those that were not forked.
    place = (*multiprocessing.current_process()._identity, *_forks[:-1], _claims[seed])
    _claims[seed] += 1
    if place == (0,):
        return seed
    return int.from_bytes(hashlib.sha256(repr((seed, place)).encode()).digest()[:4])


def _count_fork() -> None:
    _forks[-1] += 1


os.register_at_fork(before=_count_fork, after_in_child=lambda: _forks.append(0))
