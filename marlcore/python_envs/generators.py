"""The global random generators, for envs that draw from those rather than from their own."""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

#: Of `random`, of `np.random`, and of torch's CPU generator if torch has been imported.
States = tuple[Any, Any, Any]


@dataclass(frozen=True)
class Entropy:
    """A number that follows from each of the caller's generators, whichever of them it seeded."""

    python: int
    numpy: int
    torch: int | None

    @classmethod
    def of_this_process(cls) -> Entropy:
        """Two calls differ unless the script has seeded again, yet its own draws stay the same.

        A Mersenne Twister never reads the low bits of its first word, so they count the calls.
        """
        version, words, spare = random.getstate()
        random.setstate((version, (_counted(words[0]), *words[1:]), spare))
        state: Any = np.random.get_state(legacy=False)
        if state["bit_generator"] == "MT19937" and state["state"]["pos"]:
            state["state"]["key"][0] = _counted(int(state["state"]["key"][0]))
            np.random.set_state(state)
        torch = sys.modules.get("torch")
        of_torch = None if torch is None else _digest(torch.get_rng_state().numpy())
        return cls(_digest(words), _digest(state), of_torch)

    def seed_for(self, env: int) -> None:
        """Seed this process's generators for building that env, in whichever worker it is."""
        random.seed(f"{self.python} {env}")
        np.random.seed([self.numpy, env])
        if self.torch is not None and "torch" in sys.modules:
            sys.modules["torch"].default_generator.manual_seed(self.torch << 32 | env)


def _counted(word: int) -> int:
    return word & 1 << 31 | (word + 1) % (1 << 31)


def _digest(value: Any) -> int:
    return int.from_bytes(hashlib.sha256(pickle.dumps(value)).digest()[:4])


def seed_globals(seed: int) -> None:
    random.seed(int(seed))
    np.random.seed(seed % 2**32)


def global_states() -> States:
    torch = sys.modules.get("torch")
    return random.getstate(), np.random.get_state(legacy=False), torch and torch.get_rng_state()


@contextlib.contextmanager
def drawing_from(states: States) -> Iterator[None]:
    """Use those states of the generators for a while, and then go back to the present ones."""
    present = global_states()
    try:
        _set_states(states)
        yield
    finally:
        _set_states(present)


def _set_states(states: States) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    if states[2] is not None:
        sys.modules["torch"].set_rng_state(states[2])
