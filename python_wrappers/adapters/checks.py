"""What an adapter refuses to take, mostly because the trainer would get wrong data."""

from __future__ import annotations

import importlib.util
from typing import Any

from marlcore import VectorEnv
from marlcore.engine.vector_env import MOVES_ROWS

_MOVED_ROWS = (
    "a trainer follows an agent by its row, and AliveFirst moves agents between rows; give the "
    "adapter a batch without it"
)


def require_package(package: str, adapter: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise ImportError(f"{adapter} needs a package: pip install {package}")


def require_batch(env: Any, adapter: str) -> None:
    if not isinstance(env, VectorEnv):
        raise TypeError(
            f"{adapter} takes a batch from marlcore.vectorize or marlcore.make, not {env!r}"
        )


def require_fixed_slots(env: Any, adapter: str) -> None:
    require_batch(env, adapter)
    if MOVES_ROWS in env.wrapper_tags:
        raise ValueError(f"{adapter}: {_MOVED_ROWS}")


def require_simultaneous(env: VectorEnv, adapter: str) -> None:
    if env.turn_based:
        raise ValueError(
            f"{adapter} cannot say whose turn it is, so it refuses a turn-based game. Wrap it in "
            'marlcore.wrappers.MoverView, or use to_torchrl, or the batch and info["active"]'
        )
