"""Holds Python envs, in a worker or in the caller, and does what the parent asks of them."""

from __future__ import annotations

import contextlib
import copy
import numbers
import pickle
import traceback
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space

from marlcore._ext.python_envs.python_game import PHASES, PythonGame, Reader
from marlcore._ext.runner import Runner
from marlcore.engine.vector_env import Invocation
from marlcore.errors import EnvError
from marlcore.layout.columns import Layout
from marlcore.layout.spec import Spec
from marlcore.python_envs.action_mapping import checked_mapper, first_legal_if_masked
from marlcore.python_envs.attributes import find_attribute, layers, owner_of, set_attribute
from marlcore.python_envs.factories import Borrowed, Recipe, follow
from marlcore.python_envs.generators import (
    Entropy,
    States,
    drawing_from,
    global_states,
    seed_globals,
)
from marlcore.python_envs.global_simulators import require_own_simulators, simulators_in_use
from marlcore.python_envs.info_store import InfoColumn, Loose
from marlcore.python_envs.protocols import EnvFacts, open_env, require_alike
from marlcore.python_envs.time_limits import (
    EarlyEndings,
    idle_wrapper_limit,
    shorter_limit,
    time_limit,
)
from marlcore.python_envs.workers.surroundings import Surroundings

#: Something for a host to do, such as `partial(Host.build, envs=...)`. It returns the answer.
HostCall = Callable[["Host"], Any]
FORK_ADVICE = (
    'With start="fork", workers inherit the factories, their keywords, monkeypatches and all else '
    "that the script has set up"
)


@dataclass(frozen=True)
class BatchPlan:
    """How to build and drive the envs of one batch. The fields follow `vectorize`'s arguments."""

    recipes: list[Recipe]
    protocol: str | None
    groups: Mapping[str, Any] | None
    layout: str
    action_space: Space | None  # the model's, where there are action mappers
    autoreset: str
    max_episode_steps: int | None
    action_repeat: int
    illegal: str | None
    terminates_at_limit: bool
    reads_state: bool
    carry_on: bool  # whether the other envs still run after one has failed
    entropy: Entropy | None  # for the global generators, where the envs may be in workers

    def illegal_policy(self, protocol: str, is_mixed: bool) -> str:
        return self.illegal or ("raise" if protocol == "smac" or is_mixed else "pass")

    def asked_limit(self, env: int) -> int | None:
        """The time limit that the user asked for, of the batch or of that env's factory."""
        asked = self.max_episode_steps or self.recipes[env].kwargs.get("max_episode_steps")
        return int(asked) if isinstance(asked, numbers.Integral) and int(asked) > 0 else None


@dataclass(frozen=True)
class FrameExtras:
    """What only a reset shows: whether there are masks, a global state, and agents who wait."""

    masks: bool
    state_space: Space | None
    waiting_agents: bool = False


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
    """`map_memory(offset, nbytes)` gives the batch's memory. `progress` tells which env runs."""

    def __init__(
        self, map_memory: Callable[[int, int], np.ndarray], progress: np.ndarray, owns_process: bool
    ) -> None:
        self._map_memory, self._progress, self._owns_process = map_memory, progress, owns_process
        self._is_fresh = self._is_mixed = False
        #: The global generators as they were when the first env of each kind was built.
        self._first_draws: dict[int, States] = {}
        self._progress[0] = -1
        self._game: PythonGame
        self._runner: Runner
        self._spec: Spec | None = None
        self._extras: FrameExtras | None = None
        self._open: dict[int, Any] = {}
        self._env_of: dict[int, int] = {}  # by the id of its object, which may since have died
        #: Those that are not the envs'. It is None once the envs are known to share none.
        self._callers_simulators: set[str] | None = simulators_in_use()

    def serve(self, call: HostCall | None, start: int, stop: int, first: int) -> Reply | None:
        """Make the call, then run rows `start` to `stop`. An ordinary step has no reply."""
        reply = None
        if call is not None:
            reply = Reply()
            try:
                reply.result = call(self)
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
                if self._callers_simulators is not None and stop - start > 1:
                    self._progress[0] = -1
                    if not self._is_mixed:
                        require_own_simulators(self._callers_simulators)
                    self._callers_simulators = None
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
        if self._is_fresh and failure.phase in ("construct", "reset") and failure.remote_traceback:
            failure.remote_traceback += f"\nIf this env works in the script itself: {FORK_ADVICE}."
        failure.__cause__ = error  # seen in the calling process only: pickling drops it
        return failure

    @contextlib.contextmanager
    def _running(self, env: int, phase: str) -> Iterator[None]:
        self._progress[:] = env, PHASES.index(phase)
        yield
        self._progress[0] = -1

    def arrive(self, surroundings: Surroundings, plan: bytes) -> None:
        """Set a fresh interpreter up. The plan is unpickled last, as that imports the envs."""
        self._is_fresh = True
        surroundings.install()
        self.load(pickle.loads(plan))

    def load(self, plan: BatchPlan) -> None:
        self._plan = plan
        on_seed = seed_globals if self._owns_process else lambda seed: None
        self._game = PythonGame(
            len(plan.recipes), plan.max_episode_steps, plan.action_repeat, self._progress, on_seed
        )

    def build(
        self, envs: list[int], kept: dict[int, tuple[dict[str, Any], Any]]
    ) -> dict[int, EnvFacts]:
        """Make those envs, anew if they exist. `kept` has their set attributes and kept options.

        Returns each one's facts. Envs that are alike share one object, which keeps the reply small.
        """
        kinds: list[EnvFacts] = []
        described = {}
        for env in envs:
            with self._running(env, "construct"):
                self._game.readers[env] = None
                with contextlib.suppress(Exception):  # it has failed already
                    self._open.pop(env).close()
                draws = global_states() if self._plan.entropy is None else None
                self._open[env] = self._construct(env)
                self._require_new(env)
                attributes, options = copy.deepcopy(kept.get(env, ({}, None)))
                for name, value in attributes.items():
                    set_attribute(self._open[env], name, value)
                reader, facts = self._read(env, self._open[env])
                if not attributes:  # `set_attr` may have changed the limit
                    facts = replace(facts, shorter_limit=self._watch_limit(env, reader))
                facts = described[env] = next((k for k in kinds if k.same_as(facts)), facts)
                if not any(facts is kind for kind in kinds):
                    kinds.append(facts)
                    if draws:
                        self._first_draws.setdefault(env, draws)
                if self._spec is not None and not self._is_mixed:
                    require_alike(self._spec, facts.spec)
                reader.kept_options, reader.spec = options, facts.spec
                if self._extras is not None:
                    reader.settle(self._extras.masks, self._extras.state_space)
                if self._spec is not None:
                    self._game.fit(reader)
                self._game.readers[env] = reader
        return described

    def _construct(self, env: int) -> Any:
        recipe, entropy = self._plan.recipes[env], self._plan.entropy
        if entropy is None:
            return follow(recipe)
        with contextlib.nullcontext() if self._owns_process else drawing_from(global_states()):
            entropy.seed_for(env)
            return follow(recipe)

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
        reader.protocol = facts.protocol
        facts = replace(facts, spec=replace(facts.spec, max_episode_steps=self._note_limit(reader)))
        if plan.action_repeat > 1 and plan.illegal_policy(facts.protocol, False) != "pass":
            reader.mend_action = partial(first_legal_if_masked, facts.spec.action_spaces)
        if not plan.reads_state:
            reader.settle(has_masks=True, state_space=None)
            facts = replace(facts, spec=replace(facts.spec, state_space=None))
        mapper = plan.recipes[index].action_mapper
        if mapper is None or plan.action_space is None:
            return reader, facts
        reader.map_action = checked_mapper(mapper, facts.spec)
        reader.looks_for_masks = False  # they are of the env's actions, not the model's
        spec = replace(facts.spec, action_space=plan.action_space, masks=False, noop_action=None)
        return reader, replace(facts, spec=spec)

    def bind(
        self, layout: Layout, is_mixed: bool, extras: FrameExtras | None, resume: bool = False
    ) -> None:
        """Use the block. With `resume`, the next reset writes the frames that the envs hold."""
        self._spec, self._extras, self._is_mixed = layout.spec, extras, is_mixed
        self._game.bind(layout, is_mixed)
        block, plan = self._map_memory(0, layout.nbytes), self._plan
        limit, repeat = plan.max_episode_steps, plan.action_repeat
        self._runner = Runner(self._game, layout, block, plan.autoreset, limit, False, repeat)
        if extras is not None:
            self.settle(extras, resume)

    def settle(self, extras: FrameExtras, resume: bool = False) -> None:
        self._extras = extras
        for reader in filter(None, self._game.readers):
            reader.settle(extras.masks, extras.state_space)
            reader.already_reset = resume

    def extras(self) -> list[FrameExtras]:
        """Describe the frames that the envs hold, after their first reset."""
        return [_extras_of(reader) for reader in filter(None, self._game.readers)]

    def probe(
        self, envs: list[int], kept: dict[int, tuple[dict[str, Any], Any]], rebuild: bool
    ) -> list[FrameExtras]:
        """Reset those envs early, to see their frames. `rebuild` then closes and replaces them.

        No second env stands beside them, as a process may be able to hold only one simulator.
        """
        found = []
        for env in envs:
            with self._running(env, "reset"), drawing_from(global_states()):
                reader = self._reader(env)
                reader.restart()
                found.append(_extras_of(reader))
            if rebuild and not isinstance(self._plan.recipes[env].factory, Borrowed):
                with drawing_from(self._first_draws.get(env) or global_states()):
                    self.build([env], kept)
        return found

    def _watch_limit(self, env: int, reader: Reader) -> str | None:
        """Return what will cut the limit short that the user or the factory asked for."""
        if (asked := self._plan.asked_limit(env)) is None:
            return idle_wrapper_limit(reader.env, reader.protocol)
        reader.watch_limit(asked, EarlyEndings(reader.env, asked))
        return shorter_limit(reader.env, reader.protocol, asked)

    def _note_limit(self, reader: Reader) -> int | None:
        plan = self._plan
        limit = time_limit(reader.env, reader.protocol, plan.terminates_at_limit)
        reader.own_limit = limit or 0
        if plan.terminates_at_limit:
            reader.terminates_at = limit or plan.max_episode_steps or 0
            if not reader.terminates_at:
                raise ValueError(
                    "terminates_at_limit needs this env's time limit, which it does not show; "
                    "pass it as max_episode_steps"
                )
        return limit

    def _reader(self, env: int) -> Reader:
        if (reader := self._game.readers[env]) is None:
            raise RuntimeError("it was lost with its worker; call reset()")
        return reader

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
            arrays = column.open(self._map_memory(offset, column.nbytes))
            self._game.infos.add_column(column.path, column.per_agent, *arrays)

    def invoke(
        self, invocation: Invocation
    ) -> tuple[list[Any], dict[int, int | None]] | AttributeError:
        """Return the results, and the time limits of the envs that may have changed theirs.

        A missing attribute is an answer, not a failure of the env.
        """
        limits = {}
        operation, name, results = invocation.operation, invocation.name, []
        for index, argument in zip(invocation.envs, invocation.arguments, strict=True):
            with self._running(index, "call"):
                reader = self._reader(index)
                exists = owner_of(reader.env, name) is not None
                if not exists and operation in ("call", "get_attr"):
                    return AttributeError(f"env {index} has no attribute {name!r}")
                results.append(
                    exists if operation == "has_attr" else _apply(reader, operation, name, argument)
                )
                if operation in ("call", "set_attr"):
                    before = reader.own_limit
                    limits[index] = self._note_limit(reader)
                    if reader.own_limit != before:  # the user has set a new limit
                        reader.watch_limit(0, None)
        return results, limits

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for index, env in self._open.items():
                borrowed = isinstance(self._plan.recipes[index].factory, Borrowed)
                if hasattr(env, "close") and not borrowed:
                    stack.callback(self._close_env, index, env)
            self._open = {}

    def _close_env(self, index: int, env: Any) -> None:
        with self._running(index, "close"):
            env.close()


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


def _extras_of(reader: Reader) -> FrameExtras:
    has_masks = any(mask is not None for mask in reader.masks)
    return FrameExtras(has_masks, reader.shown_state_space(), reader.has_waiting_agents())
