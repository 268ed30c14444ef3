"""Recognises the protocol that an env speaks, describes the env, and gives it its Reader."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from marlcore._ext.python_envs import readers
from marlcore._ext.python_envs.python_game import Reader
from marlcore.layout.spaces import as_gymnasium, mask_parts, same_space
from marlcore.layout.spec import Spec, group_members
from marlcore.python_envs.agent_axis import agent_count, agent_space, join_values, split_value
from marlcore.python_envs.attributes import find_attribute, find_method, layers, own_method
from marlcore.python_envs.harl import HarlDialect, spaces_by_agent, speaks_harl
from marlcore.python_envs.resetting import gym_resetter, resetter

PROTOCOLS = (
    "gymnasium",
    "gym",
    "multi_agent",
    "parallel",
    "aec",
    "rllib",
    "smac",
    "harl",
    "harl_fp",
)


@dataclass(frozen=True)
class EnvFacts:
    """What an env tells of itself before any reset."""

    protocol: str
    spec: Spec
    render_mode: str | None
    has_state_method: bool
    #: Why the time limit that was asked for cannot hold, if it cannot.
    shorter_limit: str | None = None

    def same_as(self, other: EnvFacts) -> bool:
        ours, theirs = self.spec, other.spec
        return (
            (self.protocol, ours.max_episode_steps) == (other.protocol, theirs.max_episode_steps)
            and self.shorter_limit == other.shorter_limit
            and same_space(ours.state_space, theirs.state_space)
            and spec_difference(ours, theirs) is None
        )


def open_env(
    env: Any, protocol: str | None, groups: Mapping[str, Any] | None
) -> tuple[Reader, EnvFacts]:
    """Nothing is reset, so the spec's masks and state are only what the env declares."""
    protocol = protocol or recognise(env)
    if protocol == "smac":
        reader, spec = _open_smac(env, groups)
    elif protocol in ("parallel", "aec"):
        reader, spec = _open_pettingzoo(env, groups, protocol == "aec")
    elif protocol == "rllib":
        reader, spec = _open_rllib(env, groups)
    elif protocol == "multi_agent":
        reader, spec = _open_multi_agent(env, groups)
    elif protocol in ("harl", "harl_fp"):
        reader, spec = _open_harl(env, groups, protocol == "harl_fp")
    else:
        reader, spec = _open_gym(env, groups)
    metadata = find_attribute(env, "metadata", None) or {}
    has_state = protocol == "smac" or find_method(env, "state") is not None
    declared = find_attribute(env, "state_space", None) if has_state else None
    if spec.state_space is None and declared is not None:
        spec = replace(spec, state_space=as_gymnasium(declared))
    spec = replace(
        spec,
        noop_action=find_attribute(env, "noop_action", None),
        render_fps=metadata.get("render_fps") or spec.render_fps,
    )
    return reader, EnvFacts(
        protocol, spec, find_attribute(env, "render_mode", None), reader.reads_state()
    )


def recognise(env: Any) -> str:
    if not (hasattr(env, "step") and hasattr(env, "reset")):
        raise TypeError(f"the factory returned {env!r}, which has no step() and reset()")
    bases = {cls.__name__ for cls in type(env).__mro__}
    if bases & {"VectorEnv", "VecEnv"}:
        raise TypeError(f"the factory returned {env!r}, a vector env; it must make a single env")
    if speaks_harl(env):
        return "harl"
    gym_like = isinstance(getattr(env, "action_space", None), Space)
    if not gym_like and all(
        hasattr(env, n) for n in ("get_env_info", "get_obs", "get_avail_actions")
    ):
        return "smac"
    observes = hasattr(type(env), "observe") and hasattr(env, "possible_agents")
    if "AECEnv" in bases or (observes and "ParallelEnv" not in bases):
        return "aec"
    if "ParallelEnv" not in bases and _is_rllibs(env, bases):
        return "rllib"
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
    count = agent_count(actions)
    could_be_joint = count == agent_count(observations) is not None
    if could_be_joint and (count != 1 or isinstance(actions, Tuple)):
        return "multi_agent" if count == _declared_count(env) else "gymnasium"
    return "gymnasium"


def _is_rllibs(env: Any, bases: set[str]) -> bool:
    """RLlib's MultiAgentEnv is a Gymnasium env, whose `action_space` is no method."""
    if find_method(env, "action_space"):
        return False
    names_agents = hasattr(env, "possible_agents") or hasattr(env, "get_agent_ids")
    is_subclass = bool(bases & {"MultiAgentEnv", "Env"})
    return names_agents and (is_subclass or bool(find_method(env, "get_action_space")))


def _declared_count(env: Any) -> int | None:
    metadata = find_attribute(env, "metadata", None) or {}
    counts = [find_attribute(env, name, None) for name in ("n_agents", "num_agents")]
    counts += [metadata.get("n_agents")]
    return next((int(count) for count in counts if isinstance(count, int | np.integer)), None)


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


def _open_gym(env: Any, groups: Mapping[str, Any] | None) -> tuple[Reader, Spec]:
    observations, actions = as_gymnasium(env.observation_space), as_gymnasium(env.action_space)
    agents, members = _numbered(1, groups)
    reset = gym_resetter(env, observations)
    masks = find_method(env, "action_masks") if mask_parts(actions) else None
    reader = readers.GymReader(env, agents, reset, find_method(env, "state"), masks)
    reader.could_be_multi_agent = agent_count(actions) == agent_count(observations) is not None
    return reader, Spec(agents, observations, actions, groups=members)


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
        gym_resetter(env, observations),
        find_method(env, "state"),
        partial(split_value, observations, count),
        partial(join_values, actions, as_list=isinstance(env.action_space, list)),
    )
    return reader, Spec(
        agents,
        [agent_space(observations, slot) for slot in range(count)],
        [agent_space(actions, slot) for slot in range(count)],
        groups=members,
    )


def _open_harl(
    env: Any, groups: Mapping[str, Any] | None, state_by_agent: bool
) -> tuple[Reader, Spec]:
    observations, actions = map(spaces_by_agent, (env.observation_space, env.action_space))
    if len(observations) != len(actions):
        raise ValueError(
            f"there are {len(observations)} observation spaces for {len(actions)} action spaces"
        )
    agents, members = _numbered(len(actions), groups)
    dialect = HarlDialect(env, observations[0], len(agents), state_by_agent)
    reader = readers.HarlReader(
        env,
        agents,
        gym_resetter(env, observations),
        find_method(env, "state") or dialect.state,
        partial(split_value, observations, len(agents)),
        partial(join_values, actions, as_list=isinstance(env.action_space, list)),
        dialect,
    )
    return reader, Spec(agents, list(observations), list(actions), groups=members)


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
    methods = filter(None, (own_method(layer, "state") for layer in layers(env)))
    modules = [str(getattr(method, "__module__", "")) for method in methods]
    inherited = bool(modules) and all(name.startswith("pettingzoo.utils.") for name in modules)
    state = None if inherited else find_method(env, "state")
    return reader_class(env, agents, resetter(env), state), Spec(
        agents,
        spaces("observation"),
        spaces("action"),
        turn_based=aec,
        groups=members,
    )


def _open_rllib(env: Any, groups: Mapping[str, Any] | None) -> tuple[Reader, Spec]:
    """Only a reset shows whether agents wait, so the spec leaves room for turns."""
    names = getattr(env, "possible_agents", None) or getattr(env, "agents", None)
    names = names or getattr(env, "action_spaces", None)
    names = names or sorted(getattr(env, "_agent_ids", ()), key=str)
    if not names and isinstance(getattr(env, "action_space", None), Dict):
        names = env.action_space.keys()
    if not names:
        raise ValueError(f"{type(env).__name__} needs possible_agents, to give each agent a slot")
    agents, members = _slots(list(names), groups)

    def space_of(kind: str, agent: Any) -> Space:
        getter = find_method(env, f"get_{kind}_space")
        if getter and not getter.__module__.startswith("ray.rllib.env.multi_agent_env"):
            return as_gymnasium(getter(agent))
        shared = getattr(env, f"{kind}_spaces", None) or getattr(env, f"{kind}_space")
        return as_gymnasium(shared[agent] if agent in getattr(shared, "keys", tuple)() else shared)

    return readers.RllibReader(env, agents, resetter(env), find_method(env, "state")), Spec(
        agents,
        [space_of("observation", agent) for agent in agents],
        [space_of("action", agent) for agent in agents],
        turn_based=True,
        groups=members,
    )


def _open_smac(env: Any, groups: Mapping[str, Any] | None) -> tuple[Reader, Spec]:
    def box(shape: Any) -> Box:
        return Box(-np.inf, np.inf, tuple(np.atleast_1d(shape).tolist()), np.float32)

    info = env.get_env_info()
    agents, members = _numbered(info["n_agents"], groups)
    return readers.SmacReader(env, agents, resetter(env), env.get_state), Spec(
        agents,
        box(info["obs_shape"]),
        Discrete(info["n_actions"]),
        state_space=box(info["state_shape"]),
        masks=True,
        groups=members,
    )


def spec_difference(first: Spec, other: Spec) -> str | None:
    """Say why two envs' rows are not alike, if they are not."""
    if list(first.agents) != list(other.agents) or first.turn_based != other.turn_based:
        return (
            f"the same agents and turns, but this one has {other.agents} and the first has "
            f"{first.agents}"
        )
    for kind in ("observation", "action"):
        spaces = getattr(first, f"{kind}_spaces"), getattr(other, f"{kind}_spaces")
        checked = None
        for agent, expected, found in zip(first.agents, *spaces, strict=True):
            if checked != (id(expected), id(found)) and not same_space(expected, found):
                return (
                    f"the same spaces, but agent {agent!r} has the {kind} space {found} here and "
                    f"{expected} in the first env"
                )
            checked = id(expected), id(found)
    return None


def require_alike(first: Spec, other: Spec) -> None:
    if difference := spec_difference(first, other):
        hint = '. With layout="padded" they may differ' * (first.turn_based == other.turn_based)
        raise ValueError(f"the envs of a batch need {difference}{hint}")
