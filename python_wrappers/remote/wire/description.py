"""The handshake: what a server says of its batch, and the client's checks of it."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Collection
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from marlcore import VectorEnv, learnt_state
from marlcore._ext.actions import ILLEGAL_POLICIES
from marlcore._ext.runner import AUTORESET_MODES
from marlcore.concatenation import first_difference
from marlcore.engine.actions import ActionRules
from marlcore.engine.block_batch import MAX_ENVS
from marlcore.engine.vector_env import MOVES_ROWS, Acting
from marlcore.layout.axes import AXES, KEY_AXES
from marlcore.layout.spaces import is_ragged, leaves, mask_parts
from marlcore.layout.spec import LAYOUTS, Cohort, by_cohort, cohort_masks, group_members
from marlcore.layout.trees import Path
from marlcore.validation import require_choice, require_count
from marlcore.wrappers.remote.wire.columns import Format, action_columns
from marlcore.wrappers.remote.wire.messages import DEFAULT_MAX_REQUEST_BYTES, MAX_REPLY_BYTES
from marlcore.wrappers.remote.wire.values import WRONG_FORM, WireError, read_dtype, read_shape

#: Of all the spaces of one description together.
MAX_SPACE_ELEMENTS = 1 << 26
#: Offered only where wrappers learn.
FREEZING = ("freeze", "thaw")
OPERATIONS = (
    "call", "get_attr", "set_attr", "has_attr", "set_options", "render", "scripted_actions",
    "check_reset",
)  # fmt: skip


MAX_RANGES = 1024


def not_exposed(name: Any, names: Collection[str]) -> str:
    return (
        f"the server does not list the name {name!r:.80}; start it with expose=[...] or --expose. "
        f"It lists {', '.join(map(repr, sorted(names))) or 'none'}"
    )


def describe(env: VectorEnv, names: Collection[str], max_request_bytes: int) -> dict[str, Any]:
    def by_group(space: Any) -> Any:
        if env.layout != "grouped":
            return describe_space(space)
        return {group: describe_space(space[group]) for group in env.groups}

    own_spaces = env.action_rules.own_spaces
    return {
        "num_envs": env.num_envs,
        "agents": list(env.agents),
        "groups": [[name, slots.stop - slots.start] for name, slots in env.groups.items()],
        "layout": env.layout,
        "autoreset": env.autoreset,
        "observation_space": by_group(env.single_observation_space),
        "action_space": by_group(env.single_action_space),
        "state_space": None if env.state_space is None else describe_space(env.state_space),
        "agent_action_spaces": list(map(describe_space, own_spaces)) if own_spaces else None,
        "masks": bool(env.has_action_masks),
        "illegal": env.illegal_policy,
        "turn_based": bool(env.turn_based),
        "max_episode_steps": env.max_episode_steps and int(env.max_episode_steps),
        "noop_action": env.noop_action,
        "render_mode": env.render_mode,
        "render_fps": float(env.render_fps),
        "ranges": True,
        "operations": [*OPERATIONS, *(FREEZING if learnt_state(env) else ())],
        "names": sorted(names),
        "max_request_bytes": max_request_bytes,
        "axes": {key: axes for key, axes in env.key_axes.items() if key not in KEY_AXES},
        "tags": sorted(env.wrapper_tags),
        "configuration": hashlib.sha256(repr(env.configuration()).encode()).hexdigest(),
        "reset_codes": True,
        **(_describe_kinds(env) if env.layout == "padded" else {}),
    }


def _describe_kinds(env: VectorEnv) -> dict[str, Any]:
    """Each distinct set of agents with their own spaces, and which of them each env has."""
    kinds: dict[Any, tuple[int, Any]] = {}  # the spaces are kept, so that their ids stay theirs
    of_envs = []
    for index in range(env.num_envs):
        by_agent = env.agent_spaces(index)
        key = tuple((agent, id(spaces[0]), id(spaces[1])) for agent, spaces in by_agent.items())
        of_envs.append(kinds.setdefault(key, (len(kinds), by_agent))[0])
    described = [
        [[agent, *map(describe_space, spaces)] for agent, spaces in by_agent.items()]
        for _, by_agent in kinds.values()
    ]
    return {"env_kinds": described, "kind_of_env": of_envs if len(kinds) > 1 else None}


def describe_space(space: Any) -> dict[str, Any]:
    match space:
        case spaces.Box():
            low, high = (_bound(values) for values in (space.low, space.high))
            form = {"dtype": space.dtype.name, "shape": list(map(int, space.shape))}
            return {"type": "Box", **form, "low": low, "high": high}
        case spaces.Discrete():
            values = {"n": int(space.n), "start": int(space.start)}
            return {"type": "Discrete", "dtype": np.dtype(space.dtype).name, **values}
        case spaces.MultiDiscrete():
            values = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", "dtype": np.dtype(space.dtype).name, **values}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Dict():
            pairs = [[key, describe_space(child)] for key, child in space.spaces.items()]
            return {"type": "Dict", "spaces": pairs}
        case spaces.Tuple() | spaces.OneOf():
            kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return {"type": kind, "spaces": list(map(describe_space, space.spaces))}
        case spaces.Text():
            lengths = {"min_length": space.min_length, "max_length": space.max_length}
            return {"type": "Text", **lengths, "characters": "".join(space.character_list)}
        case spaces.Sequence():
            feature = describe_space(space.feature_space)
            return {"type": "Sequence", "space": feature, "stack": space.stack}
        case spaces.Graph():
            edges = None if space.edge_space is None else describe_space(space.edge_space)
            return {"type": "Graph", "nodes": describe_space(space.node_space), "edges": edges}
    raise TypeError(f"the space {space!r} cannot be served: only Gymnasium's own kinds travel")


def _bound(values: np.ndarray) -> Any:
    return values.flat[0].item() if values.size and (values == values.flat[0]).all() else values


class _SpaceReader:
    def __init__(self) -> None:
        self._budget = MAX_SPACE_ELEMENTS

    def read(self, given: dict[str, Any]) -> Space:
        match given["type"]:
            case "Box":
                dtype, shape = read_dtype(given["dtype"]), self._shape(given["shape"])
                low, high = (
                    np.broadcast_to(np.asarray(default if value is None else value, dtype), shape)
                    for value, default in ((given.get("low"), -np.inf), (given.get("high"), np.inf))
                )
                return spaces.Box(low.copy(), high.copy(), shape, dtype.type)
            case "Discrete":
                dtype = read_dtype(given.get("dtype", "int64"))
                extra: dict[str, Any] = {} if dtype == np.int64 else {"dtype": dtype}  # since 1.2
                return spaces.Discrete(given["n"], start=given.get("start", 0), **extra)
            case "MultiDiscrete":
                dtype = read_dtype(given.get("dtype", "int64"))
                return spaces.MultiDiscrete(given["nvec"], dtype.type, start=given.get("start"))
            case "MultiBinary":
                self._shape(given["n"] if isinstance(given["n"], list) else [given["n"]])
                return spaces.MultiBinary(given["n"])
            case "Dict":
                return spaces.Dict([(key, self.read(child)) for key, child in given["spaces"]])
            case "Tuple":
                return spaces.Tuple(map(self.read, given["spaces"]))
            case "OneOf":
                return spaces.OneOf(map(self.read, given["spaces"]))
            case "Text":
                lengths = {name: given[name] for name in ("min_length", "max_length")}
                return spaces.Text(**lengths, charset=given["characters"])
            case "Sequence":
                return spaces.Sequence(self.read(given["space"]), stack=given.get("stack", False))
            case "Graph":
                parts: list[Any] = [
                    given.get(n) and self.read(given[n]) for n in ("nodes", "edges")
                ]
                return spaces.Graph(*parts)
        raise WireError(f"{given['type']!r:.80} is not a type of space")

    def _shape(self, given: Any) -> tuple[int, ...]:
        shape = read_shape(given)
        self._budget -= math.prod(shape)
        if self._budget < 0:
            raise WireError(f"the spaces have more than {MAX_SPACE_ELEMENTS} elements", "oversized")
        return shape


class ServerDescription:
    """A server's batch. `attributes` holds those of a `VectorEnv`, but for its size."""

    def __init__(self, given: Any) -> None:
        try:
            self._read(given)
        except WireError:
            raise
        except KeyError as error:
            raise WireError(f"the description lacks {error}") from None
        except (*WRONG_FORM, AssertionError) as error:  # Gymnasium's spaces assert
            raise WireError(f"the description is malformed: {error}") from None

    def _read(self, given: dict[str, Any]) -> None:
        given = _DEFAULTS | given
        self.num_envs = require_count("num_envs", given["num_envs"], high=MAX_ENVS)
        self.ranges = bool(given["ranges"])
        self.operations, self.names = (list(map(str, given[k])) for k in ("operations", "names"))
        self.max_request_bytes = require_count("max_request_bytes", given["max_request_bytes"])
        agents, groups, start = list(given["agents"]), {}, 0
        for name, size in given["groups"] or [["agent", len(agents)]]:
            groups[name] = slice(start, start := start + require_count("a group's size", size))
        group_members(agents, groups)
        if start != len(agents):
            raise WireError(f"the groups have {start} agents, not {len(agents)}")
        layout, read = require_choice("layout", given["layout"], LAYOUTS), _SpaceReader().read
        kinds = given["observation_space"], given["action_space"]
        self.cohorts = (
            [Cohort(g, slots, *(read(kind[g]) for kind in kinds)) for g, slots in groups.items()]
            if layout == "grouped"
            else [Cohort(None, slice(0, len(agents)), *map(read, kinds))]
        )
        limit, state = given["max_episode_steps"], given["state_space"]
        self.attributes: dict[str, Any] = {
            "agents": agents,
            "groups": groups,
            "layout": layout,
            "autoreset": require_choice("autoreset mode", given["autoreset"], AUTORESET_MODES),
            "max_episode_steps": limit and require_count("max_episode_steps", limit),
            "noop_action": given["noop_action"],
            "turn_based": bool(given["turn_based"]),
            "single_observation_space": by_cohort(
                self.cohorts, [cohort.observation_space for cohort in self.cohorts]
            ),
            "single_action_space": by_cohort(
                self.cohorts, [cohort.action_space for cohort in self.cohorts]
            ),
            "state_space": None if state is None else read(state),
            "render_mode": given["render_mode"] and str(given["render_mode"]),
            "render_fps": float(given["render_fps"]),
            "has_action_masks": bool(given["masks"]),
            "illegal_policy": require_choice("policy", given["illegal"], ILLEGAL_POLICIES),
            "key_axes": {k: require_choice("axes", a, AXES) for k, a in given["axes"].items()}
            | KEY_AXES,
            "wrapper_tags": frozenset(map(str, given["tags"] or ())),
        }
        self.moves_rows = MOVES_ROWS in self.attributes["wrapper_tags"]
        self.configuration, self.reset_codes = given["configuration"], bool(given["reset_codes"])
        self._kinds = [
            {agent: (read(observations), read(actions)) for agent, observations, actions in kind}
            for kind in given["env_kinds"]
        ]
        self._kind_of_env = given["kind_of_env"] and [self._kinds[k] for k in given["kind_of_env"]]
        self.formats = self._frame_formats()
        elements = sum(
            cohort.size * math.prod(leaf.shape or ())
            for cohort in self.cohorts
            for _, leaf in leaves(cohort.action_space)
        )
        if elements > MAX_SPACE_ELEMENTS or self.num_envs * len(agents) > MAX_REPLY_BYTES:
            raise WireError("the batch is past the wire's limits", "oversized")
        own_spaces = given["agent_action_spaces"] and list(map(read, given["agent_action_spaces"]))
        self.rules = ActionRules(self.cohorts, agents, own_spaces)
        action_columns(self.rules, self.num_envs)  # raises if they cannot be sent

    def _frame_formats(self) -> dict[Path, Format]:
        """The arrays that every FRAME has, with the format of one env's row."""
        agents = (len(self.attributes["agents"]),)
        shared: dict[Path, Any] = {("alive",): (bool, agents), ("episode_step",): (np.int32, ())}

        def add(root: Path, space: Space, lead: tuple[int, ...]) -> None:
            for path, leaf in leaves(space):
                form = (object, lead) if is_ragged(leaf) else (leaf.dtype, (*lead, *leaf.shape))
                shared[*root, *path] = form

        for cohort in self.cohorts:
            group = () if cohort.name is None else (cohort.name,)
            add(("obs", *group), cohort.observation_space, (cohort.size,))
            if width := sum(mask_parts(cohort.action_space)):
                shared["action_mask", *group] = bool, (cohort.size, width)
        if self.attributes["state_space"] is not None:
            add(("state",), self.attributes["state_space"], ())
        formats = {
            **{(key,): (np.float32, agents) for key in ("reward", "episode_return")},
            **{(key,): (bool, agents) for key in ("terminated", "truncated", "active")},
            **{(key,): (bool, ()) for key in ("done", "timeout", "valid", "crashed")},
            ("episode_length",): (np.int32, ()),
            **shared,
            **{("final", *path): form for path, form in shared.items()},
        }
        return {path: (np.dtype(dtype), shape) for path, (dtype, shape) in formats.items()}

    def acting(self, frame: dict[str, Any]) -> Acting:
        return frame["active"], cohort_masks(self.cohorts, frame.get("action_mask"))

    def agent_spaces(self, env: int) -> dict[Any, tuple[Space, Space]] | None:
        if not self._kinds:
            return None
        return dict(self._kind_of_env[env] if self._kind_of_env else self._kinds[0])

    def change_in(self, later: ServerDescription) -> str | None:
        """Why a server that has come back is not the batch that it was, if it is not."""
        if later.num_envs != self.num_envs:
            return "num_envs"
        if difference := self.difference(later, "max_episode_steps"):
            return difference
        are_known = self.configuration is not None and later.configuration is not None
        return "other settings" if are_known and self.configuration != later.configuration else None

    def difference(self, other: ServerDescription, *also: str) -> str | None:
        """What keeps two servers from making one batch."""
        found = first_difference(
            self.attributes.__getitem__, other.attributes.__getitem__, ["illegal_policy", *also]
        )
        return None if found is None else "{}: {!r:.200} and {!r:.200}".format(*found)


_DEFAULTS: dict[str, Any] = {
    "groups": None,
    "layout": "stacked",
    "autoreset": "same_step",
    "state_space": None,
    "agent_action_spaces": None,
    "masks": False,
    "illegal": "pass",
    "turn_based": False,
    "max_episode_steps": None,
    "noop_action": None,
    "render_mode": None,
    "render_fps": 30,
    "ranges": False,
    "axes": {},
    "tags": None,
    "configuration": None,
    "reset_codes": False,
    "env_kinds": [],
    "kind_of_env": None,
    "operations": [],
    "names": [],
    "max_request_bytes": DEFAULT_MAX_REQUEST_BYTES,
}
