"""Reads an env's own time limit, and sees that it does not cut short one that was asked for."""

from __future__ import annotations

import contextlib
import inspect
import numbers
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from marlcore.python_envs.attributes import layers

#: Wrappers of Gymnasium, gym and SB3 whose `step` takes exactly one step of the env within.
_STEP_FOR_STEP_CLASSES = (
    "Wrapper", "ObservationWrapper", "ActionWrapper", "RewardWrapper", "OrderEnforcing",
    "PassiveEnvChecker", "RecordEpisodeStatistics", "Monitor", "NormalizeReward", "TimeLimit",
    "FrameStackObservation", "TimeAwareObservation", "RenderCollection",
)  # fmt: skip
#: The modules of PettingZoo's wrappers that do so. Others skip frames or join episodes.
_STEP_FOR_STEP_MODULES = (
    "conversions", "base", "base_parallel", "order_enforcing", "assert_out_of_bounds",
    "clip_out_of_bounds", "terminate_illegal", "capture_stdout", "agent_indicator", "black_death",
    "clip_reward", "color_reduction", "delay_observation", "dtype", "flatten", "frame_stack",
    "max_observation", "nan_noop", "nan_random", "nan_zeros", "pad_action_space",
    "pad_observations", "record_video", "record_video_parallel", "rescale_observation", "reshape",
    "scale_action", "sticky_action",
)  # fmt: skip
_NAMES = {"parallel": ("max_cycles",), "aec": (), "rllib": ()}
#: What envs call their limit, as a keyword or an attribute. An attribute may start with "_".
_LIMITS = ("max_episode_steps", "max_steps", "max_cycles", "episode_limit")
#: These may mean something else, so they count only once an episode has ended there.
_POSSIBLE_LIMITS = (
    "horizon", "time_limit", "step_limit", "episode_length", "max_episode_length",
    "max_episode_len", "max_timesteps", "max_time_steps", "max_step", "max_turns", "world_length",
    "episode_len", "max_ep_len", "max_episode_step", "max_num_steps", "time_horizon",
)  # fmt: skip


def time_limit(env: Any, protocol: str, has_one: bool = False) -> int | None:
    """The most steps of an episode, or None if that is not known for sure.

    With `has_one`, the user has said that there is a limit, so a vaguer name is trusted too.
    """
    if protocol == "smac":
        return _as_limit(env.get_env_info().get("episode_limit"))
    names = _NAMES.get(protocol, ("_max_episode_steps",)) + ("max_steps",) * has_one
    found = _limits_of(_step_for_step_layers(env), names)
    return min((steps for steps, _, _ in found), default=None)


def make_with_limit(spec: EnvSpec, limit: int, /, **keywords: Any) -> Any:
    """`gymnasium.make`, with a shorter limit among the constructor's keywords raised to `limit`.

    Gymnasium keeps the keyword `max_episode_steps` for a wrapper, so the env gets it by the spec.
    """
    creator: Any = spec.entry_point
    creator = load_env_creator(creator) if isinstance(creator, str) else creator
    try:
        parameters = inspect.signature(creator).parameters
        values = {name: parameter.default for name, parameter in parameters.items()} | spec.kwargs
    except (TypeError, ValueError):  # a compiled class may not tell
        values = spec.kwargs
    asked = _as_limit(limit) or 0  # to Gymnasium, -1 is no limit
    raised = {name: asked for name in _LIMITS if (_as_limit(values.get(name)) or asked) < asked}
    return gymnasium.make(replace(spec, kwargs=spec.kwargs | raised), **keywords)


def require_no_registered_limit(spec: EnvSpec, keywords: Mapping[str, Any]) -> None:
    """Refuse a keyword such as `max_steps` that the id's `TimeLimit` would cut short."""
    for name in _LIMITS:
        asked = _as_limit(keywords.get(name))
        if asked and spec.max_episode_steps and spec.max_episode_steps < asked:
            raise ValueError(
                f"{name} is {asked}, but {spec.id} is registered with a limit of "
                f"{spec.max_episode_steps} steps; pass max_episode_steps={asked} too"
            )


def shorter_limit(env: Any, protocol: str, asked: int) -> str | None:
    """Say what will end this env's episodes before `asked` steps, if that is known for sure."""
    found = list(_limits_of(_step_for_step_layers(env), _and_private(_LIMITS)))
    if protocol == "aec":  # a step is one move, and a cycle has one for each agent
        agents = len(env.possible_agents)
        found = [(cycles * agents, name, of) for cycles, name, of in found if name == "max_cycles"]
    elif protocol == "smac":
        steps = time_limit(env, protocol)
        found = [(steps, "episode_limit", type(env).__name__)] if steps else []
    return _refusal(asked, *min(found)) if found and min(found)[0] < asked else None


def idle_wrapper_limit(env: Any, protocol: str) -> str | None:
    """Say so if the factory's `TimeLimit` is longer than a limit within it, and so does nothing."""
    wrappers = [layer for layer in layers(env) if type(layer).__name__ == "TimeLimit"]
    if not wrappers or not (asked := _as_limit(getattr(wrappers[0], "_max_episode_steps", None))):
        return None
    env_id = getattr(getattr(layers(env)[-1], "spec", None), "id", None)
    for package in filter(None, (gymnasium, sys.modules.get("gym"))):
        with contextlib.suppress(Exception):  # it does not know the id
            if package.spec(env_id).max_episode_steps == asked:
                return None  # the id's author put it there
    refusal = shorter_limit(wrappers[0], protocol, asked)
    if refusal and env_id in gymnasium.registry:
        return f"{refusal}. Given the id {env_id!r} and max_episode_steps, vectorize raises both"
    return refusal


class EarlyEndings:
    """Called for each episode that ends before `asked` steps, to find a limit that is not sure."""

    def __init__(self, env: Any, asked: int) -> None:
        found = _limits_of(_all_layers(env), _and_private(_LIMITS + _POSSIBLE_LIMITS))
        self._suspects = {steps: (name, owner) for steps, name, owner in found}
        self._asked = asked

    def __call__(self, steps: int) -> None:
        """No episode of this env has had more than `steps`."""
        if steps in self._suspects:
            raise ValueError(_refusal(self._asked, steps, *self._suspects[steps]))


def _refusal(asked: int, steps: int, name: str, owner: str) -> str:
    return (
        f"max_episode_steps is {asked}, but the env's own limit ends its episodes after {steps} "
        f"steps. Raise {owner}'s {name.lstrip('_')} too, where the env is made (in the factory, or "
        "through env_kwargs if the factory takes it), or ask for no more than that"
    )


def _and_private(names: tuple[str, ...]) -> list[str]:
    return [*names, *(f"_{name}" for name in names)]


def _limits_of(chain: list[Any], names: Iterable[str]) -> Iterator[tuple[int, str, str]]:
    """The value, name and class of each such attribute that a layer holds itself."""
    for name in names:
        for layer in chain:
            is_held = name in getattr(layer, "__dict__", {}) or hasattr(type(layer), name)
            if is_held and (steps := _as_limit(getattr(layer, name, None))):
                yield steps, name, type(layer).__name__


def _all_layers(env: Any) -> list[Any]:
    """Also those that an env keeps within it, without calling itself a wrapper."""
    chain = layers(env)
    for layer in chain:
        for name in ("env", "_env"):
            inner = getattr(layer, "__dict__", {}).get(name)
            if inner is not None and not any(inner is known for known in chain):
                chain.append(inner)
    return chain


def _step_for_step_layers(env: Any) -> list[Any]:
    """The outer layers, down to the first that may skip or add steps."""
    chain = layers(env)
    last = next((at for at, layer in enumerate(chain) if not _is_step_for_step(layer)), len(chain))
    return chain[: last + 1]


def _as_limit(value: Any) -> int | None:
    return int(value) if isinstance(value, numbers.Integral) and int(value) > 0 else None


def _is_step_for_step(layer: Any) -> bool:
    stepper = next((cls for cls in type(layer).__mro__ if "step" in vars(cls)), object)
    package, module = stepper.__module__.partition(".")[0], stepper.__module__.rpartition(".")[2]
    if package == "pettingzoo":
        return module in _STEP_FOR_STEP_MODULES
    is_known = package in ("gymnasium", "gym", "stable_baselines3")
    return is_known and stepper.__name__ in _STEP_FOR_STEP_CLASSES
