"""What users hold: the calls that every source and wrapper shares, and their argument checks."""

from __future__ import annotations

import copy
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space

from marlcore.engine import snapshot as snapshots
from marlcore.engine.actions import ActionRules, as_numpy, draw_seed
from marlcore.engine.seeding import Seeds, expand_seed, sampler_state
from marlcore.layout.spec import Cohort
from marlcore.validation import require_count, require_seconds

Info = dict[str, Any]
StepResult = tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]
Options = Mapping[str, Any] | None
#: `active`, and each cohort's action mask or None.
Acting = tuple[np.ndarray, Sequence[np.ndarray | None]]

Operation = Literal[
    "call", "get_attr", "set_attr", "has_attr", "get_options", "set_options", "render"
]

#: The attributes that describe a batch, but for its size. Wrappers, `concat` and `connect` pass
#: them on.
DESCRIPTION = (
    "agents", "groups", "layout", "autoreset", "max_episode_steps", "noop_action", "turn_based",
    "single_observation_space", "single_action_space", "state_space", "render_mode", "render_fps",
    "has_action_masks", "illegal_policy", "key_axes", "wrapper_tags",
)  # fmt: skip
#: The tag of a batch whose agents move between rows. `info["order"]` has the slot of each row.
MOVES_ROWS = "moves_rows"
#: The tag of a batch whose rewards are scaled, while its returns stay in the env's own units.
SCALES_REWARDS = "scales_rewards"
#: The tag of a simulator whose envs may share one random stream, and may not reset alone.
STEPS_AS_ONE = "steps_as_one"


@dataclass(frozen=True)
class ResetRequest:
    """The options of a reset, once checked. `reset` takes one in their place, to pass them on."""

    mask: np.ndarray  # bool [env]
    options: list[Options] | None  # one for each env
    #: bool [env]: envs whose episode a wrapper has ended. They wait as if it had ended by itself.
    stop: np.ndarray | None = None

    def rows(self, envs: slice) -> ResetRequest:
        stop = None if self.stop is None else self.stop[envs]
        return ResetRequest(self.mask[envs], self.options and self.options[envs], stop)


@dataclass(frozen=True)
class Invocation:
    """A request that reaches some of the envs themselves, with an argument for each."""

    operation: Operation
    name: str
    envs: list[int]
    arguments: list[Any]

    def rows(self, envs: range, shift: int = 0) -> Invocation:
        """Keep what concerns `envs`, and add `shift` to their indices."""
        places = [at for at, env in enumerate(self.envs) if env in envs]
        indices = [self.envs[at] + shift for at in places]
        return Invocation(self.operation, self.name, indices, [self.arguments[at] for at in places])


class VectorEnv(ABC):
    """A batch of environments, stepped as arrays `[env, agent, ...]`. See docs/batch.md.

    Attributes:
        num_envs: The length of the first axis.
        agents: The name of each slot on the second axis.
        groups: Each group's contiguous slice of the slots.
        layout: "stacked", "grouped" or "padded".
        autoreset: "same_step", "next_step" or "disabled".
        max_episode_steps: The time limit, where one is known.
        noop_action: One agent's do-nothing action, where one is known.
        turn_based: Whether only some living agents act on a step.
        single_observation_space: Of one agent; a dict by group in the grouped layout.
        single_action_space: Likewise.
        state_space: Of one env's global state, or None.
        render_mode: What `render` returns, or None.
        render_fps: Steps per second of real-time playback.
        has_action_masks: Whether the info has an `action_mask`.
        illegal_policy: What a masked action does: "pass", "raise" or "replace".
        key_axes: For each key of the results, what its leading axes stand for.
        wrapper_tags: The `added_tags` of every wrapper within, also behind `concat` or `connect`.
    """

    num_envs: int
    agents: list[Hashable]
    groups: dict[str, slice]
    layout: str
    autoreset: str
    max_episode_steps: int | None
    noop_action: Any
    turn_based: bool
    single_observation_space: Any
    single_action_space: Any
    state_space: Space | None
    render_mode: str | None
    render_fps: float
    has_action_masks: bool
    illegal_policy: str
    key_axes: Mapping[str, str]
    wrapper_tags: frozenset[str]

    @property
    def num_agents(self) -> int:
        return len(self.agents)

    def reset(self, seed: Any = None, options: Any = None) -> tuple[Any, Info]:
        """Start new episodes, and return `(obs, info)` for the whole batch.

        Args:
            seed: An integer, expanded by `spawn_seeds`; a list with a seed or None for each env;
                or None to continue each env's stream.
            options: One dict for all envs, or a list with one for each. In a single dict,
                `"reset_mask"`, bool `[env]`, names the envs to reset; the rest are held.
        """
        seeds = expand_seed(seed, self.num_envs)
        result = self._reset(seeds, reset_request(options, self.num_envs))
        if seeds is not None:
            self._seed_sampler(seeds)
        return result

    @abstractmethod
    def step(self, actions: Any) -> StepResult:
        """Apply `actions`; return `(obs, reward, terminated, truncated, info)`."""

    @abstractmethod
    def send(self, actions: Any) -> None:
        """Start a step, and return while it runs."""

    @abstractmethod
    def recv(self, timeout: float | None = None) -> StepResult:
        """The result of `send`. After a TimeoutError the step goes on: call `recv` again."""

    @abstractmethod
    def close(self) -> None:
        """Release everything. Arrays already returned stay valid. Closing again does nothing."""

    @property
    @abstractmethod
    def closed(self) -> bool:
        """Whether `close` was called."""

    def split(self, n: int) -> list[VectorEnv]:
        """`n` batches over contiguous envs, stepped independently of each other."""
        n = require_count("the number of parts", n, high=self.num_envs)
        parts = self._split_ranges(even_ranges(self.num_envs, n))
        for part in parts:
            part._sampler[:] = sampler_state([draw_seed(self._sampler)])
        return parts

    def sample_actions(self) -> Any:
        """Random legal actions, from a generator that `reset(seed=...)` seeds."""
        active, masks = self.who_acts()
        return self.action_rules.sample(active, masks, self._sampler)

    @abstractmethod
    def running_returns(self) -> np.ndarray:
        """Each slot's return so far in the episode that `obs` shows: float64 `[env, agent]`."""

    def scripted_actions(self) -> Any:
        """The actions of a compiled game's scripted policy, where it has one."""
        raise NotImplementedError(f"{type(self).__name__} has no scripted policy")

    def call(self, name: str, /, *args: Any, envs: Any = None, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each env, or of those in `envs`, and return the results."""
        if name in ("reset", "step", "close"):
            raise ValueError(f"call({name!r}) would go behind the batch's back; use {name}()")
        return tuple(self._for_envs("call", name, envs, (args, kwargs)))

    def get_attr(self, name: str, envs: Any = None) -> tuple[Any, ...]:
        """Each env's value of an attribute, looked up through its wrappers."""
        return tuple(self._for_envs("get_attr", name, envs))

    def has_attr(self, name: str, envs: Any = None) -> bool:
        """Whether every env has the attribute. Its value is not fetched."""
        return all(self._for_envs("has_attr", name, envs))

    def set_attr(self, name: str, values: Any, envs: Any = None) -> None:
        """Set an attribute. A list or tuple has a value for each env; anything else is shared."""
        self._for_envs("set_attr", name, envs, values, spread=True)

    def set_options(self, options: Any, envs: Any = None) -> None:
        """Keep reset options, one dict or one for each env, for every reset that is given none."""
        for one in options if isinstance(options, list | tuple) else [options]:
            _require_env_options(one)
        self._for_envs("set_options", "options", envs, options, spread=True)

    def get_options(self, envs: Any = None) -> tuple[Options, ...]:
        """The reset options that `set_options` last gave each env, or None."""
        return tuple(self._for_envs("get_options", "options", envs))

    def agent_spaces(self, env: int = 0) -> dict[Hashable, tuple[Space, Space]]:
        """Each agent of that env, with its observation and action space before any padding."""
        env_indices(env, self.num_envs)
        return {
            agent: (cohort.observation_space, cohort.action_space)
            for cohort in self.cohorts
            for agent in self.agents[cohort.slots]
        }

    def configuration(self) -> Any:
        """What was built and with which settings, as JSON values. Equal batches give the same."""
        return type(self).__name__

    def render(self, envs: Any = None) -> tuple[Any, ...]:
        """A frame for each env, or for those in `envs`."""
        if self.render_mode is None:
            raise RuntimeError('to render, create the batch with render_mode="rgb_array"')
        return tuple(self._for_envs("render", "render", envs))

    def snapshot(self) -> bytes:
        """Everything that decides what happens next, generators included. Compiled games only."""
        sections = self._sections()
        self.who_acts()  # raises unless episodes are running
        return snapshots.dump(sections)

    def restore(self, snapshot: bytes) -> tuple[Any, Info]:
        """Go back to a snapshot of a batch like this one, and return its `(obs, info)`."""
        snapshots.load(snapshot, self._sections())
        self._restored()
        return self.current_frame()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.num_envs} envs x {self.num_agents} agents>"

    def __reduce__(self) -> Any:
        raise TypeError("a batch cannot be pickled or copied; compiled games offer snapshot()")

    @cached_property
    def _sampler(self) -> np.ndarray:
        return sampler_state(list(os.urandom(16)))

    @cached_property
    def cohorts(self) -> list[Cohort]:
        """The sets of agents that share arrays: each group if grouped, and otherwise one."""
        observations, actions = self.single_observation_space, self.single_action_space
        if self.layout != "grouped":
            return [Cohort(None, slice(0, self.num_agents), observations, actions)]
        return [Cohort(g, slots, observations[g], actions[g]) for g, slots in self.groups.items()]

    @cached_property
    def action_rules(self) -> ActionRules:
        """Reads, checks and draws actions of this batch's form."""
        return ActionRules(self.cohorts, self.agents)

    def current_frame(self) -> tuple[Any, Info]:
        """Return `(obs, info)` again. No env moves."""
        return self.reset(options=ResetRequest(np.zeros(self.num_envs, bool), None))

    def _seed_sampler(self, seeds: Seeds) -> None:
        self._sampler[:] = sampler_state(seeds)

    def _start_reset(self, seeds: Seeds | None, request: ResetRequest) -> Callable[[], Any]:
        """Begin a reset, and return the function that waits for its `(obs, info)`."""
        result = self.reset(seeds, request)
        return lambda: result

    def _layers(self) -> Iterator[VectorEnv]:
        """This batch and all those within it, outermost first."""
        yield self

    def _freeze_afar(self, is_frozen: bool) -> None:  # noqa: B027
        """Begin or end `marlcore.frozen` for wrappers that lie behind this source."""

    def _holders(self, name: str) -> list[VectorEnv]:
        """The outermost wrappers at or within this batch that have that attribute themselves."""
        return []

    def _for_envs(
        self, operation: Operation, name: str, envs: Any, argument: Any = None, spread: bool = False
    ) -> list[Any]:
        if not isinstance(name, str):
            raise TypeError(f"an attribute's name must be a string, not {name!r}")
        indices = env_indices(envs, self.num_envs)
        if spread and isinstance(argument, list | tuple):
            if len(argument) != len(indices):
                raise ValueError(
                    f"a list or tuple gives one value to each env, but {name} has {len(argument)} "
                    f"for {len(indices)} envs"
                )
            return self._invoke(Invocation(operation, name, indices, list(argument)))
        return self._invoke(Invocation(operation, name, indices, [argument] * len(indices)))

    def _sections(self) -> list[snapshots.Section]:
        """The live state that a snapshot holds, innermost layer first."""
        raise NotImplementedError("only compiled games can be snapshotted and restored")

    def _restored(self) -> None:
        """A snapshot has been written into `_sections`."""
        raise NotImplementedError

    @abstractmethod
    def _reset(self, seeds: Seeds | None, request: ResetRequest) -> tuple[Any, Info]: ...

    @abstractmethod
    def _prepare(self, actions: Any) -> Callable[[], None]:
        """The first half of `send`, which may refuse and moves no env. Returns the second half."""

    @abstractmethod
    def _split_ranges(self, ranges: list[range]) -> list[VectorEnv]:
        """As `split`, with a part for each of these ranges of envs."""

    @abstractmethod
    def _invoke(self, invocation: Invocation) -> list[Any]: ...

    @abstractmethod
    def who_acts(self) -> Acting:
        """Return `active` and each cohort's mask or None. Read them before the next step."""

    @abstractmethod
    def _check_reset_request(self, request: ResetRequest) -> None:
        """Raise what `reset` would raise before any env moves."""

    @abstractmethod
    def is_ready(self, timeout: float | None = 0) -> bool | None:
        """Whether `recv` would not wait, after up to `timeout` seconds. None if not sent."""

    @abstractmethod
    def _abandon_step(self) -> None:
        """Let the next reset discard a step that was sent and will not be received."""

    @abstractmethod
    def _move_count(self) -> int:
        """A count that rises whenever these envs move, through whichever handle."""


def wait(parts: Iterable[VectorEnv], timeout: float | None = None) -> list[VectorEnv]:
    """The `parts` whose sent step has finished, once any has; none after `timeout` seconds."""
    timeout, parts, start = require_seconds("timeout", timeout), list(parts), time.monotonic()
    while True:
        states = [part.is_ready() for part in parts]
        if all(state is None for state in states):
            raise RuntimeError("wait() would never return: call send() on a part first")
        waited = time.monotonic() - start
        if any(states) or (timeout is not None and waited >= timeout):
            return [part for part, ready in zip(parts, states, strict=True) if ready]
        if waited < 0.002:
            os.sched_yield()
        else:
            time.sleep(min(waited / 20, 0.005))


def even_ranges(count: int, parts: int) -> list[range]:
    return [range(a, b) for a, b in pairwise(count * i // parts for i in range(parts + 1))]


def env_indices(envs: Any, num_envs: int) -> list[int]:
    """Indices from None (all), an index, a slice, a bool mask or a sequence of indices."""
    if envs is None or isinstance(envs, slice):
        return list(range(num_envs)[envs or slice(None)])
    chosen = np.atleast_1d(list(envs) if isinstance(envs, set | range) else envs)
    if chosen.dtype == bool and chosen.shape == (num_envs,):
        return np.flatnonzero(chosen).tolist()
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
        raise TypeError(f"envs must be indices, a slice or a mask of {num_envs}, not {envs!r}")
    if (outside := (chosen < -num_envs) | (chosen >= num_envs)).any():
        raise IndexError(f"there is no env {chosen[outside][0]} in a batch of {num_envs}")
    return (chosen % num_envs).tolist()


def _require_env_options(options: Any) -> None:
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"options must be a dict, or a list with one for each env, not {options!r}")
    if options and "reset_mask" in options:
        raise ValueError("reset_mask belongs in a single dict of options given to reset()")


def reset_request(options: Any, num_envs: int) -> ResetRequest:
    """Check what `reset` was given as options."""
    if isinstance(options, ResetRequest):
        return options
    mask = np.ones(num_envs, bool)
    if isinstance(options, Mapping) and "reset_mask" in options:
        mask = as_numpy(options["reset_mask"]).copy()
        if mask.dtype != bool:
            raise TypeError(f"reset_mask must have dtype bool, not {mask.dtype}")
        if mask.shape != (num_envs,):
            raise ValueError(f"reset_mask must have the shape {(num_envs,)}, not {mask.shape}")
        options = copy.copy(options) if isinstance(options, dict) else dict(options)
        del options["reset_mask"]  # from a copy, which keeps the class of the caller's dict
        options = options or None
    if options is None:
        return ResetRequest(mask, None)
    each = list(options) if isinstance(options, list | tuple) else [options] * num_envs
    if len(each) != num_envs:
        raise ValueError(f"there are {len(each)} dicts of options for {num_envs} envs")
    for one in each:
        _require_env_options(one)
    return ResetRequest(mask, each)
