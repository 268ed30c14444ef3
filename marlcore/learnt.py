"""What a batch's wrappers have learnt, such as a normaliser's statistics: read, load and freeze."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from marlcore.engine.vector_env import VectorEnv
from marlcore.layout.trees import tree_items
from marlcore.wrapper import VectorWrapper


def learnt_state(env: VectorEnv) -> dict[str, np.ndarray]:
    """A copy of every wrapper's `shared_state`, by names that do not depend on `num_envs`.

    A name is like `"NormalizeObservation/moments/obs/mean"`. The second wrapper of a class,
    counted from the outside and through a `concat` in order, is `"NormalizeObservation.1"`.
    """
    return {name: array.copy() for name, array in _live_arrays(env).items()}


def load_learnt_state(env: VectorEnv, state: Mapping[str, Any]) -> None:
    """Put back what `learnt_state` gave for a batch with like wrappers, or change nothing."""
    if not isinstance(state, Mapping):
        raise TypeError(f"a learnt state is a dict of arrays, not {state!r:.80}")
    live = _live_arrays(env)
    if missing := [name for name in live if name not in state]:
        raise ValueError(f"this batch's wrappers learn {missing}, which the state lacks")
    if extra := [name for name in state if name not in live]:
        raise ValueError(f"the state has {extra}, which no wrapper of this batch learns")
    given = {name: np.asarray(state[name]) for name in live}
    for name, array in given.items():
        target = live[name]
        if array.shape != target.shape or not np.can_cast(array.dtype, target.dtype, "same_kind"):
            raise ValueError(
                f"{name} must be {target.dtype} of the shape {target.shape}, not {array.dtype} of "
                f"{array.shape}"
            )
        if array.dtype.kind == "f" and np.isnan(array).any() and not np.isnan(target).any():
            raise ValueError(f"{name} holds a NaN")
    for name, array in given.items():
        live[name][...] = array


@contextmanager
def frozen(env: VectorEnv) -> Iterator[None]:
    """Within the block, each wrapper that has a `training` switch has it off.

    At its end, also after an error, the switches and every `shared_state` are as they were.
    """
    switches: list[tuple[Any, bool]] = [
        (wrapper, wrapper.training)
        for wrapper in _wrappers(env)
        if wrapper._holders("training") == [wrapper] and isinstance(wrapper.training, bool)
    ]
    before = learnt_state(env)
    try:
        for wrapper, _ in switches:
            wrapper.training = False
        with ExitStack() as thawing:
            for layer in env._layers():
                layer._freeze_afar(True)
                thawing.callback(layer._freeze_afar, False)
            yield
    finally:
        for wrapper, was_on in switches:  # outermost first, since a switch may reach inward
            wrapper.training = was_on
        for name, array in _live_arrays(env).items():
            array[...] = before[name]


def _wrappers(env: VectorEnv) -> list[VectorWrapper]:
    if not isinstance(env, VectorEnv):
        raise TypeError(f"expected a marlcore batch, not {env!r:.80}")
    return [layer for layer in env._layers() if isinstance(layer, VectorWrapper)]


def _live_arrays(env: VectorEnv) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    earlier = Counter[str]()
    for wrapper in _wrappers(env):
        declared = {name: getattr(wrapper, name) for name in wrapper.shared_state}
        known = set(map(id, arrays.values()))  # parts of one batch, joined again, share arrays
        if new := [(path, array) for path, array in tree_items(declared) if id(array) not in known]:
            kind = type(wrapper).__name__
            owner = f"{kind}.{earlier[kind]}" if earlier[kind] else kind
            earlier[kind] += 1
            for (name, *path), array in new:
                short = name if name.lstrip("_") in declared else name.lstrip("_")
                arrays["/".join(map(str, (owner, short, *path)))] = array
    return arrays
