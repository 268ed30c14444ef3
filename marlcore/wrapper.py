"""`VectorWrapper`: four hooks on whole batches, and everything else carried through."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from marlcore._ext.recycling import Recycler
from marlcore._ext.wrappers.stages import UNSEEN, Stage
from marlcore.engine.actions import ActionRules
from marlcore.engine.forwarding import Forwarder
from marlcore.engine.frames import Frame, Outcome, overlay, silence
from marlcore.engine.infos import with_keys_of
from marlcore.engine.seeding import Seeds
from marlcore.engine.snapshot import Section
from marlcore.engine.vector_env import (
    MOVES_ROWS,
    SCALES_REWARDS,
    Acting,
    Info,
    ResetRequest,
    StepResult,
    VectorEnv,
)
from marlcore.layout.axes import AXES
from marlcore.layout.spec import cohort_masks
from marlcore.layout.trees import Path, detached, path_name, tree_items, tree_map
from marlcore.validation import require_choice, require_seconds

_HOOKS = ("transform_actions", "transform_outcome", "transform_frame", "remember")
#: A wrapper that overrides one of these is called as a batch, and starts a stack of its own.
_CALLS = ("step", "send", "recv", "reset", "who_acts")


class VectorWrapper(Forwarder):
    """Changes a batch through up to four hooks. See docs/wrappers.md.

    A frame is a dict of `obs`, `alive`, `active`, `episode_step`, `env`, and where they exist
    `state`, `action_mask` and keys that inner wrappers add. Hooks get the wrapped env's frames.
    They may change the dict that they are given, but not its arrays. In `__init__`, set whichever
    of the batch's attributes change, such as `single_observation_space`; the rest follow `env`.

    A subclass may override `step` alone, as Gymnasium's wrappers do. `send` then only keeps the
    actions, and `recv` calls that `step`, so that nothing goes round it.

    Attributes:
        env: The wrapped batch.
        frame_keys: The keys, or paths of keys, that `transform_actions` and `transform_outcome`
            read. Those arrays are copied if the caller gets them too, so naming few saves time.
            None means all.
        per_env_state: Names of the wrapper's own `[env, ...]` arrays, or dicts and tuples of them.
            `split` slices them and snapshots hold them. Update them in place.
        shared_state: Likewise for arrays of the whole batch, which parts share.
        added_axes: For each key that the wrapper adds, its leading axes: "env", "agent", "pair"
            (agent by agent) or "cohort" (arranged as `obs` is).
        added_tags: Words that wrappers further out find in `wrapper_tags`.
        rowwise: Set it if `transform_frame` treats each row alone, and reads per-env state only
            at `frame_rows`. It then gets only the rows of the final frame that ended.
        keeps_returns: Set it if `transform_outcome` passes the episode returns on itself, as when
            it only moves agents. They are then not counted again, and its flags end no episode.
        copies_actions: Clear it if `transform_actions` leaves the caller's arrays as they are.
    """

    frame_keys: ClassVar[tuple[str | Path, ...] | None] = None
    per_env_state: ClassVar[tuple[str, ...]] = ()
    shared_state: ClassVar[tuple[str, ...]] = ()
    added_axes: ClassVar[Mapping[str, str]] = {}
    added_tags: ClassVar[tuple[str, ...]] = ()
    rowwise: ClassVar[bool] = False
    keeps_returns: ClassVar[bool] = False
    copies_actions: ClassVar[bool] = True

    def __init__(self, env: VectorEnv) -> None:
        name = type(self).__name__
        if not isinstance(env, VectorEnv):
            raise TypeError(
                f"{name} wraps a batch from marlcore.vectorize or marlcore.make, not {env!r}"
            )
        for key, axes in self.added_axes.items():
            require_choice(f"axes of {key!r}", axes, AXES)
            if key in env.key_axes or key in ("env", "final"):
                raise ValueError(f"{name} adds the key {key!r}, which the batch has already")
        self._hooks = set(filter(self._overrides, _HOOKS))
        if self._counts_returns and SCALES_REWARDS in env.wrapper_tags:
            raise ValueError(
                f"{name} would add up NormalizeReward's scaled rewards as episode_return. Put "
                "NormalizeReward around it, or set keeps_returns if it need not change the returns"
            )
        sends_itself = self._overrides("send") or self._overrides("recv")
        self._steps_in_recv = self._overrides("step") and not sends_itself
        self._first_env = 0  # within the whole batch
        self._remembered_steps = np.full(env.num_envs, UNSEEN, np.int32)
        self._wrap(env)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "env" and "_stage" in vars(self):
            self._attach(self._stage)

    def transform_actions(self, actions: Any, frame: Frame) -> Any:
        """Return the wrapped env's actions, from the caller's (a checked copy) for `frame`."""
        return actions

    def transform_outcome(self, outcome: Outcome, previous_frame: Frame) -> Outcome:
        """Change `reward`, `terminated` or `truncated`, which answer actions on `previous_frame`.

        `outcome` also has `done`, `valid` and the rest of the info that is not of a frame. A reset
        passes through too, with nothing valid. Once every agent that is left has been flagged,
        the episode ends.
        """
        return outcome

    def transform_frame(self, frame: Frame) -> Frame:
        """Change or add arrays. It gets the live and the final frame, and changes no state."""
        return frame

    def remember(self, frame: Frame, rows: np.ndarray) -> None:
        """Update the wrapper's state. `rows`, bool `[env]`, marks the envs whose frame is new.

        It sees each frame of each env once, in order, just before that frame is transformed. An
        episode's last frame comes before the next one's first, whose `episode_step` is 0.
        """

    def snapshot_settings(self) -> dict[str, Any]:
        """What a snapshot must share with this wrapper, as JSON values."""
        return {}

    @property
    def frame_rows(self) -> np.ndarray:
        """Within a hook, which of this batch's envs the frame's rows are."""
        return self._stage.frame_rows

    @property
    def env_ids(self) -> np.ndarray:
        """Within a hook, which envs of the whole batch the frame's rows are, under `split` too."""
        return self._first_env + self._stage.frame_rows

    @property
    def in_reset(self) -> bool:
        """Within a hook, whether the call is a reset."""
        return self._stage.in_reset

    def successor(self, key: str) -> Any:
        """Within `transform_outcome`, that key of the frame that the step led to."""
        live, final, done = self._stage.successors(self)
        if final is None:
            return live[key]
        return overlay({key: live[key], "env": {}}, {key: final[key], "env": {}}, done)[key]

    def acted_frame(self) -> Frame:
        """The `frame_keys` of the frame that the next actions answer."""
        self._stage.catch_up(self)
        return dict(self._stage.frame)

    def new_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """As `np.empty`, but faster: it reuses large arrays that the caller has dropped."""
        return self._recycler.empty(shape, dtype)

    def step(self, actions: Any) -> StepResult:
        return self._stage.step(self, actions)

    def send(self, actions: Any) -> None:
        if self._steps_in_recv:
            self._prepare(actions)()
        else:
            self._stage.source().send(self._stage.inner_actions(self, actions))

    def recv(self, timeout: float | None = None) -> StepResult:
        if self._kept_actions:
            require_seconds("timeout", timeout)
            return self.step(self._kept_actions.pop())
        return self._stage.receive(self, self._stage.source().recv(timeout))

    @cached_property
    def key_axes(self) -> Mapping[str, str]:  # type: ignore[override]
        return {**self.env.key_axes, **self.added_axes}

    @property
    def wrapper_tags(self) -> frozenset[str]:  # type: ignore[override]
        return self.env.wrapper_tags.union(self.added_tags)

    @cached_property
    def action_rules(self) -> ActionRules:
        if self._changes_actions:
            return ActionRules(self.cohorts, self.agents)
        return self.env.action_rules

    def scripted_actions(self) -> Any:
        return super().scripted_actions() if self._changes_actions else self.env.scripted_actions()

    def running_returns(self) -> np.ndarray:
        return self._books[0].copy() if self._books else self.env.running_returns()

    def configuration(self) -> Any:
        return [type(self).__name__, self.snapshot_settings(), self.env.configuration()]

    def who_acts(self) -> Acting:
        return self._stage.who_acts(self)

    def current_frame(self) -> tuple[Any, Info]:
        with self._state_unchanged():
            return super().current_frame()

    def is_ready(self, timeout: float | None = 0) -> bool | None:
        return True if self._kept_actions else self.env.is_ready(timeout)

    def _abandon_step(self) -> None:
        self._kept_actions.clear()
        self.env._abandon_step()

    def _split_ranges(self, ranges: list[range]) -> list[VectorEnv]:
        """A part has views of the per-env state, and shares every other attribute."""
        names = *self.per_env_state, "_remembered_steps", "_books"
        per_env = {name: getattr(self, name) for name in names}
        shared = {name: value for name, value in vars(self).items() if name != "_stage"}
        parts: list[VectorEnv] = []
        for envs, inner in zip(ranges, self.env._split_ranges(ranges), strict=True):
            parts.append(part := type(self).__new__(type(self)))
            vars(part).update(shared | tree_map(itemgetter(slice(envs.start, envs.stop)), per_env))
            part._first_env += envs.start
            part._wrap(inner)
        return parts

    def _wrap(self, env: VectorEnv) -> None:
        """Set up what a batch does not share with its parts."""
        vars(self).update(env=env, num_envs=env.num_envs, _recycler=Recycler(env.num_envs))
        self._kept_actions: list[Any] = []  # one entry between a `send` and a `recv` that steps

    @cached_property
    def _stage(self) -> Stage:
        """It is made on first use, when a subclass has set its attributes."""
        moves_rows = MOVES_ROWS in self.env.wrapper_tags
        memory = self._recycler, self._remembered_steps, self._books or None
        return self._attach(Stage(self, self._hooks, self._changes_actions, moves_rows, *memory))

    def _attach(self, stage: Stage) -> Stage:
        env: Any = self.env
        is_stage = isinstance(env, VectorWrapper) and not any(map(env._overrides, _CALLS))
        stage.attach(env, env._stage if is_stage else None)
        return stage

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(VectorWrapper, method)

    def _is_at_work(self) -> bool:
        return super()._is_at_work() or ("_stage" in vars(self) and self._stage.running > 0)

    @cached_property
    def _changes_actions(self) -> bool:
        """Whether actions here mean something else than to the wrapped env."""
        same_space = self.single_action_space is self.env.single_action_space
        return not same_space or self.agents != self.env.agents

    @property
    def _counts_returns(self) -> bool:
        return "transform_outcome" in self._hooks and not self.keeps_returns

    @cached_property
    def _books(self) -> Any:
        """Where it changes rewards or flags: the running returns and the roles, `[env, slot]`."""
        if not self._counts_returns:
            return ()
        shape = self.num_envs, self.num_agents
        return np.zeros(shape), np.zeros(shape, np.uint8)

    def _prepare(self, actions: Any) -> Callable[[], None]:
        if not (self._steps_in_recv or self._overrides("send")):
            return self._stage.source()._prepare(self._stage.inner_actions(self, actions))
        self._require_unsent("step")
        self.who_acts()  # raises if this is no time to act
        kept = detached(actions)
        return partial(self._kept_actions.append if self._steps_in_recv else self.send, kept)

    def _reset(self, seeds: Seeds | None, request: ResetRequest) -> tuple[Any, Info]:
        self._require_unsent("reset")
        return self._stage.reset(self, seeds, request)

    def _require_unsent(self, action: str) -> None:
        if self._kept_actions:
            raise RuntimeError(f"cannot {action}: a step has been sent; call recv() first")

    @contextmanager
    def _state_unchanged(self) -> Iterator[None]:
        """Looking at a frame again runs hooks that may count their calls, so undo what they do."""
        saved = [
            (array, array.copy())
            for layer in self._layers()
            if isinstance(layer, VectorWrapper) and layer._may_count_calls()
            for array in layer._declared_arrays().values()
        ]
        yield
        for array, copy in saved:
            array[...] = copy

    def _may_count_calls(self) -> bool:
        """`remember` gets no frame twice, and what it learns from a first frame must stay."""
        if "remember" not in self._hooks:
            return True
        return "transform_outcome" in self._hooks and UNSEEN not in self._remembered_steps

    def _declared_arrays(self) -> dict[str, np.ndarray]:
        names = (*self.per_env_state, *self.shared_state)
        leaves = tree_items({name: getattr(self, name) for name in names})
        return {path_name(path[0], path[1:]): array for path, array in leaves}

    def _sections(self) -> list[Section]:
        """A wrapper without state adds nothing, so its snapshots open with or without it."""
        sections, arrays = self.env._sections(), self._declared_arrays()
        arrays |= dict(zip(("_returns", "_roles"), self._books, strict=False))
        if arrays:
            identity = {"kind": type(self).__name__, "settings": self.snapshot_settings()}
            sections.append(Section(identity, arrays))
        return sections

    def _restored(self) -> None:
        self.env._restored()
        self._stage.forget()

    # The driver calls the methods below, on the few steps that need them.

    _overlay = staticmethod(overlay)

    def _look_again(self) -> None:
        with self._state_unchanged():
            self._stage.reset(self, None, ResetRequest(np.zeros(self.num_envs, bool), None))

    def _ending(self, shown: Frame, ended: np.ndarray, cut: np.ndarray) -> tuple[Frame, Any]:
        """Return the frame as an episode's last, and the request that ends those envs."""
        last = tree_map(np.array, shown)
        last["alive"] &= cut
        last["active"][:] = False
        silence(last, self.cohorts, ~last["alive"])
        restarts = self.autoreset == "same_step"
        return last, ResetRequest(ended & restarts, None, None if restarts else ended)

    def _acting_in(self, shown: Frame) -> Acting:
        """A copy of who acts in the frame, which the caller cannot write to."""
        if (masks := shown.get("action_mask")) is not None:
            vars(self)["has_action_masks"] = True
        by_cohort = cohort_masks(self.cohorts, masks)
        private = [None if mask is None else np.array(mask, bool, order="C") for mask in by_cohort]
        return np.array(shown["active"], bool, order="C"), private

    @staticmethod
    def _blank_info(live: Info) -> Info:
        return with_keys_of(live, {})
