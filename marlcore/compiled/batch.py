"""The source whose rows come from a compiled game's threads."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from marlcore.compiled.simulation import MemoryRows, Simulation
from marlcore.compiled.snapshots import game_section
from marlcore.engine.block_batch import BlockBatch, reset_commands
from marlcore.engine.seeding import Seeds
from marlcore.engine.snapshot import Section
from marlcore.engine.source import IDLE, INTERRUPTED
from marlcore.engine.vector_env import Invocation, ResetRequest, StepResult
from marlcore.errors import EnvError, UnknownOptionError
from marlcore.layout.spaces import pad_to, space_tree
from marlcore.layout.trees import detached, tree_map
from marlcore.validation import unknown_name


class CompiledBatch(BlockBatch):
    """A range of a simulation's envs. Only the `owner`, the whole batch, closes the simulation."""

    def __init__(
        self,
        simulation: Simulation,
        envs: range,
        started: np.ndarray,
        illegal: str,
        render_mode: str | None,
        owner: bool = True,
    ) -> None:
        super().__init__(envs, started, simulation.autoreset, illegal)
        self._simulation, self._game, self._owner = simulation, simulation.game, owner
        self._run = simulation.run_of(envs)
        self._displaced: list[tuple[int, MemoryRows]] = []  # kept options, while others are in use
        self._attach(simulation.block)
        self.state_space, self.turn_based = self._spec.state_space, self._spec.turn_based
        self.max_episode_steps = simulation.block.transitions(self._spec.max_episode_steps)
        self.render_mode = render_mode
        self.has_action_masks = any(simulation.block.layout.mask_widths)

    def scripted_actions(self) -> Any:
        self._require_running("choose actions")
        actions = self._game.scripted_actions(self._envs.start, self._envs.stop)
        by_group = isinstance(actions, dict) and actions.keys() == self.groups.keys()
        if by_group == (self.layout == "grouped"):
            return actions
        if by_group:
            in_order = [actions[group] for group in self.groups]
            return tree_map(_joined, space_tree(self.single_action_space), *in_order)
        return {
            cohort.name: tree_map(
                partial(_own_part, cohort.slots), space_tree(cohort.action_space), actions
            )
            for cohort in self.cohorts
        }

    def configuration(self) -> Any:
        identity = game_section(self._simulation, self._envs).describe()["identity"]
        return {key: value for key, value in identity.items() if key != "num_envs"}

    def _launch(self) -> None:
        self._outlet.prepare()
        self._run.post()

    def _stage_reset(self, seeds: Seeds | None, request: ResetRequest) -> Any:
        options = request.options or []
        chosen = [env for env, one in enumerate(options) if one is not None and request.mask[env]]
        rows = self._parse(self._simulation.option_rows, chosen, [options[env] for env in chosen])
        return seeds, request, rows

    def _launch_reset(self, staged: Any) -> None:
        seeds, request, options = staged
        if seeds is not None:
            envs = [env for env in np.flatnonzero(request.mask).tolist() if seeds[env] is not None]
            given = np.array([seeds[env] for env in envs], np.uint64)
            self._game.seed(np.array(envs, np.int64) + self._envs.start, given)
        memory = self._simulation.memory
        self._displaced = [(env, {n: memory[n][env].copy() for n in rows}) for env, rows in options]
        self._write(options)
        self._outlet.prepare(reset_commands(request))
        self._run.post()

    def _wait(self, timeout: float | None) -> bool:
        return self._run.wait(timeout)

    def _collect(self) -> StepResult:
        if self._displaced:
            self._discard()
        if isinstance(error := self._run.error, EnvError) and error.env_index in self._envs:
            steps = self._simulation.block.rows("steps", range(self._game.num_envs))
            error.episode_step = int(steps[error.env_index])
            error.env_index = self._envs.index(error.env_index or 0)
            raise error
        if isinstance(error, KeyboardInterrupt | SystemExit):  # in a game that runs as Python
            raise error
        if error is not None:
            raise EnvError(f"the game {self._simulation.name} raised {error!r}") from error
        return self._outlet.collect()

    def _discard(self) -> None:
        self._run.wait()
        self._write(self._displaced)
        self._displaced = []

    def _perform(self, invocation: Invocation) -> list[Any]:
        for handle in (self, *self._relatives):
            if isinstance(handle, CompiledBatch):
                handle._discard()
        game, name, operation = self._game, invocation.name, invocation.operation
        envs = [self._envs[env] for env in invocation.envs]
        store = getattr(game, "object_store", None)
        if operation == "set_attr" and store and name in store.names:
            store.assign(name, envs, invocation.arguments)
            return []
        if operation in ("set_attr", "set_options"):
            parse = (
                self._simulation.option_rows
                if operation == "set_options"
                else self._attribute_rows(name)
            )
            self._write(self._parse(parse, invocation.envs, invocation.arguments))
            if operation == "set_options":
                kept = map(detached, invocation.arguments)
                self._simulation.kept_options.update(zip(envs, kept, strict=True))
            return []
        if operation == "get_options":
            return [detached(self._simulation.kept_options.get(env)) for env in envs]
        if operation == "render":
            self._require_running("render")
            return [game.draw(env) for env in envs]
        settings = self._simulation.settings
        try:
            attribute, known = game.attribute(name), True
        except AttributeError:
            attribute, known = None, name in game.memory or name in settings
        if operation == "has_attr":
            return [known]
        if not known:
            names = [*game.memory, *settings]
            raise AttributeError(unknown_name(f"{self._simulation.name} attribute", name, names))
        if name in game.memory:
            return [game.memory[name][env].copy() for env in envs]
        if name in game.episode_settings:
            stored = game.episode_settings[name][envs].tolist()
            return [game.settings[name].from_stored(name, number) for number in stored]
        if isinstance(attribute, property) and attribute.fget:  # it takes the index of an env
            return [attribute.fget(env) for env in envs]
        # A setting that was left as None has the value that the game found for it.
        value = attribute if settings.get(name) is None else settings[name]
        if operation == "call" and callable(value):
            args, kwargs = invocation.arguments[0]
            return [value(env, *args, **kwargs) for env in envs]
        return [value] * len(envs)

    def _attribute_rows(self, name: str) -> Any:
        return lambda value: self._game.parse_attribute(name, value)

    def _parse(
        self, parse: Any, envs: list[int], values: list[Any]
    ) -> list[tuple[int, MemoryRows]]:
        """Every env's rows, ready to be written, so that a bad value changes none of them."""
        parsed: dict[int, dict[str, np.ndarray]] = {}
        for env, value in zip(envs, values, strict=True):
            if id(value) in parsed:
                continue
            try:
                rows = parsed[id(value)] = {}
                for name, row in parse(value).items():
                    rows[name] = np.empty_like(self._simulation.memory[name][0, ...])
                    rows[name][...] = row
            except ValueError as error:
                kind = UnknownOptionError if isinstance(error, UnknownOptionError) else ValueError
                raise kind(f"env {env}: {error}") from None
        return [(self._envs[env], parsed[id(v)]) for env, v in zip(envs, values, strict=True)]

    def _write(self, rows_by_env: list[tuple[int, MemoryRows]]) -> None:
        for env, rows in rows_by_env:
            for name, row in rows.items():
                self._simulation.memory[name][env] = row

    def _sections(self) -> list[Section]:
        self._require_state("snapshot or restore", IDLE, INTERRUPTED)
        self._discard()
        return [self._with_samplers(game_section(self._simulation, self._envs))]

    def _restored(self) -> None:
        self._started[:] = True
        self._state = IDLE

    def _part(self, envs: range) -> CompiledBatch:
        return CompiledBatch(
            self._simulation, *self._rows_of(envs), self.illegal_policy, self.render_mode, False
        )

    def _release(self) -> None:
        if self._owner:
            self._simulation.close()
        elif self._state:
            self._drop_step()


def _joined(leaf: Any, *groups: np.ndarray) -> np.ndarray:
    """A game writes its scripted actions in its own layout, which need not be the batch's."""
    return np.concatenate(
        [pad_to(group, (*group.shape[:2], *leaf.shape)) for group in groups], axis=1
    )


def _own_part(slots: slice, leaf: Any, array: np.ndarray) -> np.ndarray:
    return array[:, slots, *map(slice, leaf.shape)]
