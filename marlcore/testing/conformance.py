"""`check_env`: the conformance kit that every source and wrapper passes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from marlcore.compiled.make import make
from marlcore.compiled.registry import is_game
from marlcore.engine.vector_env import VectorEnv, even_ranges
from marlcore.errors import EnvError
from marlcore.layout.comparison import describe_difference
from marlcore.layout.trees import tree_items, tree_map
from marlcore.python_envs.factories import Borrowed
from marlcore.python_envs.vectorize import vectorize_any
from marlcore.testing.referee import Referee, require
from marlcore.validation import require_count
from marlcore.wrapper import VectorWrapper

Opener = Callable[[], AbstractContextManager[VectorEnv]]

_STEP_NAMES = ("obs", "reward", "terminated", "truncated", "info")
_EXTRA_STEPS = 30  # the most that the checks of parts and snapshots play
_UNDECLARED_STATE = "A wrapper must name its arrays in per_env_state or shared_state"


def check_env(
    env: Any, steps: int = 100, *, seed: int = 0, deterministic: bool = True, **options: Any
) -> None:
    """Play random legal actions, and raise AssertionError at the first breach of the contract.

    It also resets some envs alone, splits the batch and restores a snapshot, which shows envs that
    share a simulator, and a wrapper whose state is not declared.

    Args:
        env: A batch, which is left open; a single env of any protocol; or a factory, an id or a
            compiled game's name.
        steps: The length of each of the two runs. Make it longer than an episode.
        seed: For both runs.
        deterministic: Whether the same seed and actions must give the same results.
        **options: Passed to `vectorize` or `make` when `env` is not a batch.
    """
    require_count("steps", steps)
    try:
        if isinstance(env, VectorEnv):
            if options:
                raise TypeError(f"{list(options)} apply only to an env that is not yet a batch")
            _check_batch(lambda: nullcontext(env), steps, seed, deterministic)
        else:
            _check_batch(lambda: _as_batch(env, options), steps, seed, deterministic)
    except EnvError as error:
        raise AssertionError(str(error)) from error


def _as_batch(env: Any, options: dict[str, Any]) -> VectorEnv:
    if is_game(env):
        return make(env, **{"num_envs": 4, **options})
    is_instance = hasattr(env, "step") and not isinstance(env, type)
    count = None if isinstance(env, list | tuple) else 1 if is_instance else 2
    options = {"num_envs": count, "num_workers": 0, **options}
    return vectorize_any(Borrowed(env) if is_instance else env, **options)


def _check_batch(opened: Opener, steps: int, seed: int, deterministic: bool) -> None:
    with opened() as env, _shared_state_restored(env):
        first = _play(env, steps, seed, halves=False)
        _check_refusals(env, seed)
    if deterministic:
        with opened() as env:
            with _shared_state_restored(env):
                second = _play(env, steps, seed, halves=True)
            problem = _check_parts(lambda: nullcontext(env), steps, seed)
            of_snapshots = None if problem else _check_snapshots(env, steps, seed)
        # A reset may depend on the episode before, as lbforaging's does, so new envs decide.
        problem = (problem and _check_parts(opened, steps, seed)) or of_snapshots
        for index, (ours, theirs) in enumerate(zip(first, second, strict=False)):
            difference = describe_difference(_comparable(ours), _comparable(theirs))
            require(
                difference is None,
                f"call {index} gave another {difference} in a second run with the same seed. Does "
                "reset() use its seed and forget the last episode? Is a returned array read back, "
                "or not written anew? If chance is meant, pass deterministic=False",
            )
        require(not problem, problem or "")


def _shared_arrays(env: VectorEnv) -> list[np.ndarray]:
    wrappers = [layer for layer in env._layers() if isinstance(layer, VectorWrapper)]
    state = tuple(getattr(layer, name) for layer in wrappers for name in layer.shared_state)
    return [array for _, array in tree_items(state)]


@contextmanager
def _shared_state_restored(env: VectorEnv) -> Iterator[None]:
    """Running statistics outlast a reset, so each run is given the same ones to start from."""
    saved = [(array, array.copy()) for array in _shared_arrays(env)]
    try:
        yield
    finally:
        for array, values in saved:
            array[...] = values


def _replay(env: VectorEnv, actions: list[Any]) -> list[dict[str, Any]]:
    return [
        _comparable(dict(zip(_STEP_NAMES, env.step(step_actions), strict=True)))
        for step_actions in actions
    ]


def _rehearse(env: VectorEnv, steps: int) -> tuple[list[Any], list[dict[str, Any]]]:
    """Play at random, and return the actions and the results."""
    actions, results = [], []
    for _ in range(steps):
        actions.append(env.sample_actions())
        results += _replay(env, actions[-1:])
    return actions, results


def _check_parts(opened: Opener, steps: int, seed: int) -> str | None:
    """Play each half of the batch to the end before the other starts. Envs must not notice."""
    with opened() as env, _shared_state_restored(env):
        if env.num_envs < 2:
            return None
        env.reset(seed=seed)
        actions, whole = _rehearse(env, min(steps, _EXTRA_STEPS))
    with opened() as env, _shared_state_restored(env):
        env.reset(seed=seed)
        try:
            parts = env.split(2)
        except NotImplementedError:
            return None
        for part, envs in zip(parts, even_ranges(env.num_envs, 2), strict=True):
            own_rows = partial(tree_map, itemgetter(slice(envs.start, envs.stop)))
            try:
                results = _replay(part, list(map(own_rows, actions)))
            except (ValueError, IndexError) as error:
                return f"a part from split() failed with {error!r}. {_UNDECLARED_STATE}"
            if _shared_arrays(env):  # the order of the steps then matters, rightly
                continue
            for step, (ours, theirs) in enumerate(zip(results, whole, strict=True), 1):
                if difference := describe_difference(ours, own_rows(theirs)):
                    return (
                        f"step {step} gave another {difference} when the envs were stepped in "
                        "another order, so they are not independent. If they share a simulator or "
                        "a generator that is global to the process, give each env a worker: "
                        f"num_workers=num_envs. {_UNDECLARED_STATE}"
                    )
    return None


def _check_snapshots(env: VectorEnv, steps: int, seed: int) -> str | None:
    with _shared_state_restored(env):
        env.reset(seed=seed)
        _rehearse(env, 3)
        try:
            saved = env.snapshot()
        except NotImplementedError:
            return None
        actions, expected = _rehearse(env, min(steps, _EXTRA_STEPS))
        env.restore(saved)
        for step, step_actions in enumerate(actions):
            if difference := describe_difference(_replay(env, [step_actions])[0], expected[step]):
                return f"a step after restore() gave another {difference}. {_UNDECLARED_STATE}"
    return None


def _play(env: VectorEnv, steps: int, seed: int, halves: bool) -> list[dict[str, Any]]:
    """Copies of all results. With `halves`, it uses send and recv and overwrites what it gets."""
    referee, record = Referee(env), []
    held: list[tuple[dict[str, Any], dict[str, Any]]] = []

    def take(result: tuple[Any, ...], check: Callable[[dict[str, Any]], None]) -> None:
        names = ("obs", "info") if len(result) == 2 else _STEP_NAMES
        original = dict(zip(names, result, strict=True))
        check(original)
        record.append(copy.deepcopy(original))
        for array, snapshot in held:
            difference = describe_difference(array, snapshot)
            require(difference is None, f"{difference} changed after it had been returned")
        if halves:
            _overwrite(original)
        else:
            held[:] = [*held[-5:], (original, record[-1])]

    def reset_some(mask: np.ndarray) -> None:
        options = {"reset_mask": mask}
        take(env.reset(options=options), lambda result: referee.reset(result, mask))
        require("reset_mask" in options, "reset() removed reset_mask from the caller's dict")

    take(env.reset(seed=seed), lambda result: referee.reset(result, np.ones(env.num_envs, bool)))
    for step in range(steps):
        actions = env.sample_actions()
        before = copy.deepcopy(actions)
        if halves:
            env.send(actions)
        take(env.recv() if halves else env.step(actions), referee.step)
        require(describe_difference(actions, before) is None, "step() changed the caller's actions")
        if step == steps * 2 // 3:
            reset_some(np.arange(env.num_envs) % 2 == 1)
        elif env.autoreset == "disabled" and step % 3 == 2 and referee.ended.any():
            reset_some(referee.ended.copy())
    return record


def _comparable(result: dict[str, Any]) -> dict[str, Any]:
    """Without the env's own info, which may hold times."""
    info = {key: value for key, value in result["info"].items() if key != "env"}
    return {**result, "info": {**info, "final": {**info["final"], "env": {}}}}


def _overwrite(result: dict[str, Any]) -> None:
    for _, array in tree_items(result):
        if array.flags.writeable:
            array[...] = ~array if array.dtype == bool else 3


def _check_refusals(env: VectorEnv, seed: int) -> None:
    env.reset(seed=seed)
    actions = env.sample_actions()
    try:
        env.step(tree_map(lambda array: np.concatenate([array, array[:1]]), actions))
    except ValueError:
        moved = env.current_frame()[1]["episode_step"].any()
        require(not moved, "envs moved although step() refused the actions")
    else:
        require(False, "step() accepted actions for one env too many")
