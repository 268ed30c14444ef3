"""Holds Python envs, in a worker or in the caller, and does what the parent asks of them."""

from __future__ import annotations

import contextlib
import copy
import random
import traceback
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from marlcore._ext.python_envs.python_game import PHASES, PythonGame, Reader
from marlcore._ext.runner import Runner
from marlcore.errors import EnvError
from marlcore.layout.buffers import map_block
from marlcore.layout.columns import Layout
from marlcore.layout.spaces import leaves, same_space
from marlcore.layout.spec import Spec
from marlcore.layout.trees import path_name, tree_get
from marlcore.python_envs.attributes import find_attribute, layers, owner_of, set_attribute
from marlcore.python_envs.factories import Borrowed, Recipe, follow
from marlcore.python_envs.info_store import InfoColumn, Loose
from marlcore.python_envs.protocols import EnvFacts, open_env, space_of_state
from marlcore.vector_env import Invocation

#: A Host method's name and its arguments.
Message = tuple[str, tuple[Any, ...]]


@dataclass(frozen=True)
class BatchPlan:
    """How to build and drive the envs of one batch."""

    recipes: list[Recipe]
    protocol: str | None
    groups: Mapping[str, Any] | None
    action_space: Space | None  # the model's, where there are action mappers
    autoreset: str
    max_episode_steps: int | None
    reads_state: bool
    carry_on: bool  # whether the other envs still run after one has failed
    registrations: dict[str, bytes]


@dataclass(frozen=True)
class FrameExtras:
    """What only a reset shows."""

    masks: bool
    state_space: Space | None


@dataclass
class Reply:
    result: Any = None
    failures: list[EnvError] = field(default_factory=list)
    #: Ragged leaves: (is_final, env, agent or -1, leaf, pickle).
    objects: list[tuple[bool, int, int, int, bytes]] = field(default_factory=list)
    infos: list[Loose] = field(default_factory=list)
    #: The envs of a worker that is gone.
    lost: range | None = None

    def without(self, envs: Container[int]) -> Reply:
        """The values of the envs that did not fail."""
        return Reply(
            objects=[entry for entry in self.objects if entry[1] not in envs],
            infos=[entry for entry in self.infos if entry[1] not in envs],
        )


class Host:
    """`descriptor` is the batch's shared file. `progress` tells the parent which env is running."""

    def __init__(self, descriptor: int, progress: np.ndarray, owns_process: bool) -> None:
        self._descriptor, self._progress, self._owns_process = descriptor, progress, owns_process
        self._progress[0] = -1
        self._game: PythonGame
        self._runner: Runner
        self._spec: Spec | None = None
        self._traits: FrameExtras | None = None
        self._open: dict[int, Any] = {}
        self._env_of: dict[int, int] = {}  # by the id of its object, which may since have died

    def serve(self, message: Message | None, start: int, stop: int, first: int) -> Reply | None:
        """Act on the message, then run rows `start` to `stop`. An ordinary step has no reply."""
        reply = None
        if message is not None:
            reply = Reply()
            try:
                reply.result = getattr(self, message[0])(*message[1])
            except (Exception, SystemExit) as error:
                reply.failures.append(self._failure(error))
                return reply
        if start == stop:
            return reply
        game = self._game
        game.infos.clear(start, stop)
        while start < stop:
            self._progress[0] = -1
            try:
                self._runner.run(start, stop, first)
                break
            except (Exception, SystemExit) as error:
                reply = reply or Reply()
                reply.failures.append(self._failure(error))
                failed = reply.failures[-1].env_index
                start = failed + 1 if self._plan.carry_on and failed is not None else stop
        self._progress[0] = -1
        if game.objects or game.infos.loose:
            reply = reply or Reply()
            reply.objects, reply.infos = game.objects.copy(), game.infos.loose.copy()
            game.objects.clear()
            game.infos.loose.clear()
        return reply

    def _failure(self, error: BaseException) -> EnvError:
        env, phase = self._progress.tolist()
        self._progress[0] = -1
        failure = EnvError(
            "".join(traceback.format_exception_only(error)).strip(),
            None if env < 0 else env,
            PHASES[phase],
            remote_traceback="".join(traceback.format_exception(error)),
        )
        failure.__cause__ = error  # seen in the calling process only: pickling drops it
        return failure

    @contextlib.contextmanager
    def _running(self, env: int, phase: str) -> Iterator[None]:
        self._progress[:] = env, PHASES.index(phase)
        yield
        self._progress[0] = -1

    def load(self, plan: BatchPlan) -> None:
        self._plan = plan
        on_seed = _seed_globals if self._owns_process else lambda seed: None
        self._game = PythonGame(len(plan.recipes), plan.max_episode_steps, self._progress, on_seed)

    def build(
        self, envs: list[int], kept: dict[int, tuple[dict[str, Any], Any]]
    ) -> dict[int, EnvFacts]:
        """Make those envs, anew if they exist. `kept` has their set attributes and kept options.

        Returns the first one's facts, and that of any other with another time limit.
        """
        described: dict[int | None, tuple[int, EnvFacts]] = {}
        for env in envs:
            with self._running(env, "construct"):
                self._game.readers[env] = None
                with contextlib.suppress(Exception):  # it has failed already
                    self._open.pop(env).close()
                self._open[env] = follow(self._plan.recipes[env], self._plan.registrations)
                self._require_new(env)
                attributes, options = copy.deepcopy(kept.get(env, ({}, None)))
                for name, value in attributes.items():
                    set_attribute(self._open[env], name, value)
                reader, facts = self._read(env, self._open[env])
                described.setdefault(facts.spec.max_episode_steps, (env, facts))
                require_alike(self._spec or next(iter(described.values()))[1].spec, facts.spec)
                reader.kept_options = options
                if self._traits is not None:
                    reader.settle(self._traits.masks, self._traits.state_space is not None)
                self._game.readers[env] = reader
        return dict(described.values())

    def _require_new(self, env: int) -> None:
        innermost = layers(self._open[env])[-1]
        first = self._env_of.setdefault(id(innermost), env)
        if first != env and first in self._open and layers(self._open[first])[-1] is innermost:
            raise ValueError(
                f"the factory returned the same env object as for env {first}; it must make a new "
                "one each time"
            )
        self._env_of[id(innermost)] = env

    def _read(self, index: int, env: Any) -> tuple[Reader, EnvFacts]:
        plan = self._plan
        reader, facts = open_env(env, plan.protocol, plan.groups)
        if not plan.reads_state:
            reader.settle(has_masks=True, has_state=False)
            facts = replace(facts, spec=replace(facts.spec, state_space=None))
        mapper = plan.recipes[index].action_mapper
        if mapper is None or plan.action_space is None:
            return reader, facts
        reader.map_action = _checked_mapper(mapper, facts.spec)
        reader.looks_for_masks = False  # they are of the env's actions, not the model's
        spec = replace(facts.spec, action_space=plan.action_space, masks=False, noop_action=None)
        return reader, replace(facts, spec=spec)

    def bind(self, layout: Layout, extras: FrameExtras | None, resume: bool = False) -> None:
        """Use the block. With `resume`, the next reset writes the frames that the envs hold."""
        self._spec, self._traits = layout.spec, extras
        self._game.bind(layout)
        block, plan = map_block(self._descriptor, 0, layout.nbytes), self._plan
        self._runner = Runner(
            self._game, layout, block, plan.autoreset, plan.max_episode_steps, False
        )
        if extras is not None:
            self.settle(extras, resume)

    def settle(self, extras: FrameExtras, resume: bool = False) -> None:
        self._traits = extras
        for reader in filter(None, self._game.readers):
            reader.settle(extras.masks, extras.state_space is not None)
            reader.already_reset = resume

    def extras(self) -> list[FrameExtras]:
        """Of the frames that the envs hold, after their first reset."""
        return [_extras_of(reader) for reader in filter(None, self._game.readers)]

    def probe(self, env: int) -> list[FrameExtras]:
        """The same before any reset, from a copy that is thrown away so as to disturb no env."""
        with self._running(env, "reset"):
            spare = follow(self._plan.recipes[env], self._plan.registrations)
            try:
                reader, _ = self._read(env, spare)
                reader.restart()
                return [_extras_of(reader)]
            finally:
                getattr(spare, "close", lambda: None)()

    def prime(self, resets: dict[int, tuple[int | None, Any]]) -> None:
        """The seed and the options, where not None, for each env's next reset."""
        for env, (seed, options) in resets.items():
            if (reader := self._game.readers[env]) is not None:
                reader.next_seed = reader.next_seed if seed is None else seed
                reader.next_options, reader.has_next_options = options, options is not None

    def take_actions(self, objects: dict[tuple[int, int, int], Any]) -> None:
        self._game.action_objects = objects

    def share_infos(self, offsets: dict[InfoColumn, int]) -> None:
        for column, offset in list(offsets.items())[len(self._game.infos) :]:
            arrays = column.open(self._descriptor, offset)
            self._game.infos.add_column(column.path, column.per_agent, *arrays)

    def invoke(self, invocation: Invocation) -> list[Any] | AttributeError:
        """A missing attribute is an answer, not a failure of the env."""
        operation, name, results = invocation.operation, invocation.name, []
        for index, argument in zip(invocation.envs, invocation.arguments, strict=True):
            with self._running(index, "call"):
                reader = self._game.readers[index]
                if reader is None:
                    raise RuntimeError("it was lost with its worker; call reset()")
                exists = owner_of(reader.env, name) is not None
                if not exists and operation in ("call", "get_attr"):
                    return AttributeError(f"env {index} has no attribute {name!r}")
                results.append(
                    exists if operation == "has_attr" else _apply(reader, operation, name, argument)
                )
        return results

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for index, env in self._open.items():
                borrowed = isinstance(self._plan.recipes[index].factory, Borrowed)
                if hasattr(env, "close") and not borrowed:
                    stack.callback(env.close)
            self._open = {}


def _apply(reader: Reader, operation: str, name: str, argument: Any) -> Any:
    if operation == "set_attr":
        return set_attribute(reader.env, name, argument)
    if operation == "set_options":
        reader.kept_options = argument
        return None
    if operation == "render":
        return reader.env.render()
    value = find_attribute(reader.env, name)
    return value(*argument[0], **argument[1]) if operation == "call" and callable(value) else value


def _seed_globals(seed: int) -> None:
    """For envs that draw from the global generators."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


def _extras_of(reader: Reader) -> FrameExtras:
    state_space = None if reader.state is None else space_of_state(reader.state)
    return FrameExtras(any(mask is not None for mask in reader.masks), state_space)


def require_alike(first: Spec, other: Spec) -> None:
    if list(first.agents) != list(other.agents) or first.turn_based != other.turn_based:
        raise ValueError(
            f"the envs of a batch need the same agents and turns, but this one has {other.agents} "
            f"and the first has {first.agents}"
        )
    for kind in ("observation", "action"):
        spaces = getattr(first, f"{kind}_spaces"), getattr(other, f"{kind}_spaces")
        checked = None
        for agent, expected, found in zip(first.agents, *spaces, strict=True):
            if checked != (id(expected), id(found)) and not same_space(expected, found):
                raise ValueError(
                    f"the envs of a batch need the same spaces, but agent {agent!r} has the "
                    f"{kind} space {found} here and {expected} in the first env"
                )
            checked = id(expected), id(found)


def _checked_mapper(mapper: Callable[[Any], Any], spec: Spec) -> Callable[[int, Any], Any]:
    parts = [leaves(space) for space in spec.action_spaces]

    def map_action(slot: int, action: Any) -> Any:
        mapped = mapper(action)
        for path, space in parts[slot]:
            try:
                fits = _fits(space, tree_get(mapped, path))
            except (KeyError, IndexError, TypeError, ValueError):
                fits = False
            if not fits:
                raise ValueError(
                    f"agent {spec.agents[slot]!r}: the action mapper turned {action!r} into "
                    f"{mapped!r}, where {path_name('action', path)} is not in {space}"
                )
        return mapped

    return map_action


def _fits(space: Space, value: Any) -> bool:
    if not isinstance(space, Box):
        return space.contains(value)
    array = np.asarray(value)  # a Box passes unclipped
    kinds = "biuf" if space.dtype is not None and space.dtype.kind == "f" else "biu"
    return array.shape == space.shape and array.dtype.kind in kinds and not np.isnan(array).any()
