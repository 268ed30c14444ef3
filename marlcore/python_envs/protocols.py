"""Recognises the protocol that an env speaks, describes the env, and gives it its Reader."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from marlcore._ext.python_envs import readers
from marlcore._ext.python_envs.python_game import Reader
from marlcore.layout.spaces import as_gymnasium, mask_parts
from marlcore.layout.spec import Spec, group_members
from marlcore.python_envs.agent_axis import agent_count, agent_space, join_values, split_value
from marlcore.python_envs.attributes import find_attribute, layers, owner_of

PROTOCOLS = ("gymnasium", "gym", "multi_agent", "parallel", "aec", "smac")
#: Wrappers of Gymnasium, gym and SB3 whose `step` takes exactly one step of the env within.
_STEP_FOR_STEP = (
    "Wrapper", "ObservationWrapper", "ActionWrapper", "RewardWrapper", "OrderEnforcing",
    "PassiveEnvChecker", "RecordEpisodeStatistics", "Monitor", "NormalizeReward",
    "FrameStackObservation", "TimeAwareObservation", "RenderCollection",
)  # fmt: skip


@dataclass(frozen=True)
class EnvFacts:
    protocol: str
    spec: Spec
    render_mode: str | None


def open_env(
    env: Any, protocol: str | None, groups: Mapping[str, Any] | None
) -> tuple[Reader, EnvFacts]:
    """Nothing is reset, so the spec's masks and state are only what the env declares."""
    protocol = protocol or recognise(env)
    if protocol == "smac":
        reader, spec = _open_smac(env, groups)
    elif protocol in ("parallel", "aec"):
        reader, spec = _open_pettingzoo(env, groups, protocol == "aec")
    elif protocol == "multi_agent":
        reader, spec = _open_multi_agent(env, groups)
    else:
        reader, spec = _open_gym(env, groups)
    metadata = find_attribute(env, "metadata", None) or {}
    declared = find_attribute(env, "state_space", None)
    if spec.state_space is None and declared is not None and _method(env, "state"):
        spec = replace(spec, state_space=as_gymnasium(declared))
    spec = replace(
        spec,
        noop_action=find_attribute(env, "noop_action", None),
        render_fps=metadata.get("render_fps") or spec.render_fps,
    )
    return reader, EnvFacts(protocol, spec, find_attribute(env, "render_mode", None))


def recognise(env: Any) -> str:
    if not (hasattr(env, "step") and hasattr(env, "reset")):
        raise TypeError(f"the factory returned {env!r}, which has no step() and reset()")
    bases = {cls.__name__ for cls in type(env).__mro__}
    if bases & {"VectorEnv", "VecEnv"}:
        raise TypeError(f"the factory returned {env!r}, a vector env; it must make a single env")
    gym_like = isinstance(getattr(env, "action_space", None), Space)
    if not gym_like and all(
        hasattr(env, n) for n in ("get_env_info", "get_obs", "get_avail_actions")
    ):
        return "smac"
    if "AECEnv" in bases or (hasattr(type(env), "observe") and hasattr(env, "possible_agents")):
        return "aec"
    if "ParallelEnv" in bases or hasattr(env, "possible_agents"):
        return "parallel"
    if not (hasattr(env, "observation_space") and hasattr(env, "action_space")):
        raise TypeError(
            f"{type(env).__name__} speaks no known protocol: it has neither observation_space and "
            "action_space, nor possible_agents, nor get_env_info()"
        )
    if isinstance(env.action_space, list | tuple):
        return "multi_agent"
    observations, actions = as_gymnasium(env.observation_space), as_gymnasium(env.action_space)
    count = _declared_count(env)
    if count == agent_count(observations) == agent_count(actions) is not None and (
        count != 1 or isinstance(actions, Tuple)
    ):
        return "multi_agent"
    return "gymnasium"


def _declared_count(env: Any) -> int | None:
    metadata = find_attribute(env, "metadata", None) or {}
    counts = [find_attribute(env, name, None) for name in ("n_agents", "num_agents")]
    counts += [metadata.get("n_agents")]
    return next((int(count) for count in counts if isinstance(count, int | np.integer)), None)


def _method(env: Any, name: str) -> Callable[..., Any] | None:
    found = find_attribute(env, name, None)
    return found if callable(found) else None


def _slots(agents: list[Any], groups: Mapping[str, Any] | None) -> tuple[list[Any], dict[str, Any]]:
    """The agents with each group's together, and the groups."""
    members = group_members(agents, groups)
    return [agent for group in members.values() for agent in group], members


def _numbered(count: int, groups: Mapping[str, Any] | None) -> tuple[list[Any], dict[str, Any]]:
    names = [f"agent_{slot}" for slot in range(count)]
    agents, members = _slots(names, groups)
    if agents != names:
        raise ValueError("this env's agents go by position, so groups must keep them in order")
    return agents, members


def _resetter(env: Any) -> Callable[[int | None, Any], Any]:
    """Passes the seed and the options in the way that this env takes them."""
    parameters = inspect.signature(layers(env)[-1].reset).parameters
    seed_method = _method(env, "seed")
    if seed_method and not inspect.signature(seed_method).parameters:
        seed_method = None  # SMAC's only reports the constructor's
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    takes_seed = "seed" in parameters or (takes_any and not seed_method)

    def reset(seed: int | None, options: Any) -> Any:
        keywords = {} if options is None else {"options": options}
        if seed is not None and takes_seed:
            keywords["seed"] = seed
        elif seed is not None and seed_method:
            seed_method(seed)
        return env.reset(**keywords)

    return reset


def _gym_resetter(env: Any, space: Space) -> Callable[[int | None, Any], tuple[Any, Any]]:
    """Old gym returns no info from a reset, and an observation may itself be a pair."""
    reset = _resetter(env)
    pair = isinstance(space, Tuple) and len(space) == 2
    second_keys = set(space[1]) if pair and isinstance(space[1], Dict) else None  # type: ignore[index]

    def reset_with_info(seed: int | None, options: Any) -> tuple[Any, Any]:
        result = reset(seed, options)
        if type(result) is not tuple or len(result) != 2:
            return result, None
        info = result[1][0] if isinstance(result[1], list) and result[1] else result[1]
        is_info = isinstance(info, Mapping) and info.keys() != second_keys
        return result if is_info or result[1] is None else (result, None)

    return reset_with_info


def _time_limit(env: Any, name: str = "_max_episode_steps") -> int | None:
    """By default TimeLimit's. None under a wrapper that may skip or add steps."""
    owner = owner_of(env, name)
    for layer in itertools.takewhile(lambda layer: layer is not owner, layers(env)):
        stepper = next((cls for cls in type(layer).__mro__ if "step" in vars(cls)), object)
        if not (stepper.__name__ in _STEP_FOR_STEP or stepper.__module__.startswith("pettingzoo.")):
            return None
    limit = getattr(owner, name, None)
    return limit if isinstance(limit, int) else None


def _open_gym(env: Any, groups: Mapping[str, Any] | None) -> tuple[Reader, Spec]:
    observations, actions = as_gymnasium(env.observation_space), as_gymnasium(env.action_space)
    agents, members = _numbered(1, groups)
    reset = _gym_resetter(env, observations)
    masks = _method(env, "action_masks") if mask_parts(actions) else None
    reader = readers.GymReader(env, agents, reset, _method(env, "state"), masks)
    limit = _time_limit(env)
    return reader, Spec(agents, observations, actions, groups=members, max_episode_steps=limit)


def _open_multi_agent(env: Any, groups: Mapping[str, Any] | None) -> tuple[Reader, Spec]:
    observations, actions = as_gymnasium(env.observation_space), as_gymnasium(env.action_space)
    count = agent_count(actions)
    if count is None or count != agent_count(observations):
        raise ValueError(
            "a multi_agent env needs an entry for each agent, or arrays whose first axis is the "
            f"agent, in both of its spaces; these are {observations} and {actions}"
        )
    agents, members = _numbered(count, groups)
    reader = readers.MultiAgentReader(
        env,
        agents,
        _gym_resetter(env, observations),
        _method(env, "state"),
        partial(split_value, observations, count),
        partial(join_values, actions),
    )
    return reader, Spec(
        agents,
        [agent_space(observations, slot) for slot in range(count)],
        [agent_space(actions, slot) for slot in range(count)],
        groups=members,
        max_episode_steps=_time_limit(env),
    )


def _open_pettingzoo(env: Any, groups: Mapping[str, Any] | None, aec: bool) -> tuple[Reader, Spec]:
    if not hasattr(env, "possible_agents"):
        raise ValueError(f"{type(env).__name__} needs possible_agents, to give each agent a slot")
    agents, members = _slots(list(env.possible_agents), groups)

    def spaces(kind: str) -> list[Space]:
        getter = getattr(env, f"{kind}_space", None)
        if not callable(getter):
            getter = (getter or getattr(env, f"{kind}_spaces")).__getitem__
        return [as_gymnasium(getter(agent)) for agent in agents]

    reader_class = readers.AecReader if aec else readers.ParallelReader
    # PettingZoo's base classes and wrappers have a state() whether or not the env does.
    methods = filter(callable, (getattr(layer, "state", None) for layer in layers(env)))
    modules = [str(getattr(method, "__module__", "")) for method in methods]
    inherited = all(module.startswith("pettingzoo.utils.") for module in modules)
    state = None if inherited else _method(env, "state")
    return reader_class(env, agents, _resetter(env), state), Spec(
        agents,
        spaces("observation"),
        spaces("action"),
        turn_based=aec,
        groups=members,
        max_episode_steps=None if aec else _time_limit(env, "max_cycles"),
    )


def _open_smac(env: Any, groups: Mapping[str, Any] | None) -> tuple[Reader, Spec]:
    def box(shape: Any) -> Box:
        return Box(-np.inf, np.inf, tuple(np.atleast_1d(shape).tolist()), np.float32)

    info = env.get_env_info()
    agents, members = _numbered(info["n_agents"], groups)
    limit = info.get("episode_limit")
    return readers.SmacReader(env, agents, _resetter(env), env.get_state, limit), Spec(
        agents,
        box(info["obs_shape"]),
        Discrete(info["n_actions"]),
        state_space=box(info["state_shape"]),
        masks=True,
        groups=members,
        max_episode_steps=limit,
    )


def space_of_state(state: Any) -> Space | None:
    """An unbounded space for a global state that the env gives but does not declare."""
    if isinstance(state, Mapping):
        children: dict[Any, Any] = {key: space_of_state(value) for key, value in state.items()}
        fits = children and all(child is not None for child in children.values())
        return Dict(list(children.items())) if fits else None
    try:
        array = np.asarray(state)
    except ValueError:
        return None
    if array.dtype.kind == "b":
        return Box(0, 1, array.shape, np.bool_)
    if array.dtype.kind in "iu" and isinstance(state, np.ndarray):
        return Box(
            np.iinfo(array.dtype).min, np.iinfo(array.dtype).max, array.shape, array.dtype.type
        )
    if array.dtype.kind in "iuf":  # Python's integers may be floats on a later step
        return Box(
            -np.inf,
            np.inf,
            array.shape,
            array.dtype.type if array.dtype.kind == "f" else np.float64,
        )
    return None
