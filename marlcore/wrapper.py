"""`VectorWrapper`: four hooks on whole batches, and everything else carried through."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from marlcore._ext.recycling import SMALL_BYTES, Recycler
from marlcore.engine.actions import ActionRules
from marlcore.engine.forwarding import Forwarder
from marlcore.engine.frames import (
    Frame,
    Outcome,
    as_step,
    overlay,
    put_together,
    silence,
    take_apart,
)
from marlcore.engine.infos import with_keys_of
from marlcore.engine.seeding import Seeds
from marlcore.engine.snapshot import Section
from marlcore.engine.wrapper_episodes import EpisodeBooks
from marlcore.layout.axes import AXES
from marlcore.layout.columns import OUTCOME_KEYS
from marlcore.layout.spec import by_slot, cohort_masks
from marlcore.layout.trees import Path, path_name, tree_get, tree_items, tree_map
from marlcore.validation import require_choice
from marlcore.vector_env import MOVES_ROWS, Acting, Info, ResetRequest, StepResult, VectorEnv

_HOOKS = ("transform_actions", "transform_outcome", "transform_frame", "remember")
_NOT_OF_A_FRAME = frozenset((*OUTCOME_KEYS, "final"))
_UNSEEN, _RESTORED = -1, -2  # in place of the `episode_step` of the frame last remembered


class VectorWrapper(Forwarder):
    """Changes a batch through up to four hooks. See docs/wrappers.md.

    A frame is a dict of `obs`, `alive`, `active`, `episode_step`, `env`, and where they exist
    `state`, `action_mask` and keys that inner wrappers add. Hooks get the wrapped env's frames.
    They may change the dict that they are given, but not its arrays. In `__init__`, set whichever
    of the batch's attributes change, such as `single_observation_space`; the rest follow `env`.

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
        frame_rows: Within a hook, which of this batch's envs the frame's rows are.
        in_reset: Within a hook, whether the call is a reset.
    """

    frame_keys: ClassVar[tuple[str | Path, ...] | None] = None
    per_env_state: ClassVar[tuple[str, ...]] = ()
    shared_state: ClassVar[tuple[str, ...]] = ()
    added_axes: ClassVar[Mapping[str, str]] = {}
    added_tags: ClassVar[tuple[str, ...]] = ()
    rowwise: ClassVar[bool] = False
    keeps_returns: ClassVar[bool] = False
    copies_actions: ClassVar[bool] = True
    frame_rows: np.ndarray
    in_reset: bool

    def __init__(self, env: VectorEnv) -> None:
        name = type(self).__name__
        if not isinstance(env, VectorEnv):
            raise TypeError(
                f"{name} wraps a batch from marlcore.vectorize or marlcore.make, not {env!r}"
            )
        super().__init__(env)
        for key, axes in self.added_axes.items():
            require_choice(f"axes of {key!r}", axes, AXES)
            if key in env.key_axes or key in ("env", "final"):
                raise ValueError(f"{name} adds the key {key!r}, which the batch has already")
        self._hooks = {h for h in _HOOKS if getattr(type(self), h) is not getattr(VectorWrapper, h)}
        self._first_env = 0  # within the whole batch
        self._remembered_steps = np.full(env.num_envs, _UNSEEN, np.int32)
        self._start_handle()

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
    def env_ids(self) -> np.ndarray:
        """Within a hook, which envs of the whole batch the frame's rows are, under `split` too."""
        return self._first_env + self.frame_rows

    def successor(self, key: str) -> Any:
        """Within `transform_outcome`, that key of the frame that the step led to."""
        live, final, done = self._successors
        if not done.any():
            return live[key]
        return overlay({key: live[key], "env": {}}, {key: final[key], "env": {}}, done)[key]

    def acted_frame(self) -> Frame:
        """The `frame_keys` of the frame that the next actions answer."""
        self._catch_up()
        return dict(self._frame)

    def new_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """As `np.empty`, but faster: it reuses large arrays that the caller has dropped."""
        return self._recycler.empty(shape, dtype)

    @cached_property
    def key_axes(self) -> Mapping[str, str]:  # type: ignore[override]
        return {**self.env.key_axes, **self.added_axes}

    @property
    def wrapper_tags(self) -> frozenset[str]:  # type: ignore[override]
        return self.env.wrapper_tags.union(self.added_tags)

    @cached_property
    def action_rules(self) -> ActionRules:
        return (
            ActionRules(self.cohorts, self.agents) if self._own_actions else self.env.action_rules
        )

    def scripted_actions(self) -> Any:
        return super().scripted_actions() if self._own_actions else self.env.scripted_actions()

    def running_returns(self) -> np.ndarray:
        return self._books.returns.copy() if self._keeps_books else self.env.running_returns()

    def configuration(self) -> Any:
        return [type(self).__name__, self.snapshot_settings(), self.env.configuration()]

    def who_acts(self) -> Acting:
        acting = self.env.who_acts()
        if self._hooks:
            self._catch_up()
        return self._own_acting or acting

    def current_frame(self) -> tuple[Any, Info]:
        with self._state_unchanged():
            return super().current_frame()

    def split_ranges(self, ranges: list[range]) -> list[VectorEnv]:
        state = {name: getattr(self, name) for name in (*self.per_env_state, "_remembered_steps")}
        books = self._books if self._keeps_books else None
        parts: list[VectorEnv] = []
        for envs, inner in zip(ranges, self.env.split_ranges(ranges), strict=True):
            rows, part = slice(envs.start, envs.stop), object.__new__(type(self))
            vars(part).update(vars(self), env=inner, num_envs=len(envs), _kept_actions=[])
            vars(part).update(tree_map(itemgetter(rows), state), _books=books and books.rows(rows))
            part._first_env += envs.start
            part._start_handle()
            parts.append(part)
        return parts

    def _start_handle(self) -> None:
        """Set up what a batch does not share with its parts."""
        self._seen_at: int | None = None  # the wrapped env's move count when `_frame` was taken
        self._frame: Frame = {}
        self._own_acting: Acting | None = None
        self._blank_final: Frame | None = None
        self._recycler = Recycler(self.num_envs)
        self._all_rows = np.arange(self.num_envs)
        vars(self).update(frame_rows=self._all_rows, in_reset=False)

    @cached_property
    def _own_actions(self) -> bool:
        """Whether actions here mean something else than to the wrapped env."""
        same_space = self.single_action_space is self.env.single_action_space
        return not same_space or self.agents != self.env.agents

    @property
    def _keeps_books(self) -> bool:
        return "transform_outcome" in self._hooks and not self.keeps_returns

    @cached_property
    def _books(self) -> EpisodeBooks:
        shape = self.num_envs, self.num_agents
        return EpisodeBooks(np.zeros(shape), np.zeros(shape, np.uint8))

    def _catch_up(self) -> None:
        """Take the current frame if the envs moved through another handle, or before we existed."""
        if self._seen_at != self.env.move_count():
            self.env.who_acts()  # raises if this is no time to act
            with self._state_unchanged():
                self._reset(None, ResetRequest(np.zeros(self.num_envs, bool), None))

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
        return "transform_outcome" in self._hooks and _UNSEEN not in self._remembered_steps

    def _inner_actions(self, actions: Any) -> Any:
        if not self._hooks:
            return actions
        self._catch_up()
        if "transform_actions" not in self._hooks:
            return actions
        rules = self.action_rules
        if self._own_actions:  # masks and shared ranges are left to the wrapped env
            actions = rules.checked(actions, *self.who_acts(), "pass")
        else:
            arrays = rules.read(actions, self.num_envs)
            actions = rules.nest([a.copy() for a in arrays] if self.copies_actions else arrays)
        return self.transform_actions(actions, dict(self._frame))

    def _reset(self, seeds: Seeds | None, request: ResetRequest) -> tuple[Any, Info]:
        stale = self._seen_at != self.env.move_count()
        obs, info = super()._reset(seeds, request)
        if not self._hooks:
            return obs, info
        if stale:
            self._frame = {}
        obs, _, _, _, info = self._receive(as_step(obs, info), request.mask)
        return obs, info

    def _receive(self, result: StepResult, reset_mask: np.ndarray | None = None) -> StepResult:
        if not self._hooks:
            return result
        vars(self)["in_reset"] = reset_mask is not None
        outcome, frame, final = take_apart(result)
        self._successors = frame, final, outcome["done"]
        shown, final = self._show(outcome, frame, final, reset_mask)
        if "transform_outcome" in self._hooks:
            previous = self._frame or self._kept(frame, shown)
            outcome, ended = self._outcome(outcome, previous, frame, shown)
            if ended is not None:
                frame, shown, final = self._end_episodes(ended, outcome, frame, shown, final)
            if self._keeps_books:
                alive, order = self._by_slot(shown["alive"], frame), self._order_of(previous)
                self._books.record(outcome, alive, frame["episode_step"], order)
        del self._successors
        self._note_acting(frame, shown)
        if "transform_actions" in self._hooks or "transform_outcome" in self._hooks:
            self._frame = self._kept(frame, shown)
        self._seen_at = self.env.move_count()
        return put_together(outcome, shown, final)

    def _show(
        self, outcome: Outcome, frame: Frame, final: Frame, reset_mask: np.ndarray | None
    ) -> tuple[Frame, Frame]:
        """Run the two frame hooks, and return the live and the final frame as they make them."""
        done, valid, own_final = outcome["done"], outcome["valid"], None
        if "remember" in self._hooks:
            if self.autoreset == "same_step" and np.count_nonzero(done):
                if np.count_nonzero(ended := done & valid):  # a crash only repeats a frame
                    self.remember({**final, "active": np.zeros_like(frame["active"])}, ended)
                own_final = self._final_frame(final, done)
            self._remember_live(frame, self._new_rows(done, valid, reset_mask))
        if "transform_frame" not in self._hooks:
            return frame, final
        shown = self._transformed(frame)
        if own_final is None:
            own_final = self._final_frame(final, done) if done.any() else self._no_final(shown)
        return shown, own_final

    def _new_rows(self, done: np.ndarray, valid: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """Bool `[env]`: the envs whose live frame was not shown before this call."""
        if self.autoreset == "same_step":
            return np.ones(self.num_envs, bool) if mask is None else mask | done
        if mask is not None:
            return mask.copy()
        return valid | ~done if self.autoreset == "next_step" else valid.copy()

    def _remember_live(self, frame: Frame, rows: np.ndarray) -> None:
        """A frame is new too if the wrapper was put on since, or its env was stepped directly."""
        seen, steps = self._remembered_steps, frame["episode_step"]
        rows |= (seen != steps) & (seen != _RESTORED)
        seen[:] = steps
        if np.count_nonzero(rows):
            self.remember(dict(frame), rows)

    def _transformed(self, frame: Frame) -> Frame:
        if not frame.keys().isdisjoint(self.added_axes):
            taken = next(key for key in self.added_axes if key in frame)
            raise ValueError(
                f"{type(self).__name__} adds the key {taken!r}, which a wrapper within it adds "
                "too; give that one another name"
            )
        shown = self._returned("transform_frame", self.transform_frame(dict(frame)))
        if not shown.keys().isdisjoint(_NOT_OF_A_FRAME):
            taken = next(key for key in shown if key in _NOT_OF_A_FRAME)
            raise ValueError(
                f"{type(self).__name__}.transform_frame adds the key {taken!r}, which the info "
                "has already; give it another name"
            )
        return shown

    def _final_frame(self, final: Frame, done: np.ndarray) -> Frame:
        """Transform the final frame. The result is read-only, and zero where no episode ended."""
        if "transform_frame" not in self._hooks:
            return final
        ended, spread = done.nonzero()[0], self._recycler.spread
        #: id -> an array that the hook gets, kept alive, and the inner array that it stands for.
        originals: dict[int, tuple[np.ndarray, np.ndarray]] = {}

        def hand_in(array: np.ndarray) -> np.ndarray:
            rows = array.take(ended, axis=0) if self.rowwise else array
            originals[id(rows)] = rows, array
            return rows

        def hand_out(array: np.ndarray) -> np.ndarray:
            if id(array) in originals:
                return originals[id(array)][1]
            return spread(array if self.rowwise else array[ended], ended)

        given = tree_map(hand_in, final)
        vars(self)["frame_rows"] = ended if self.rowwise else self._all_rows
        try:
            result = self._transformed({**given, "active": np.zeros(given["alive"].shape, bool)})
        finally:
            vars(self)["frame_rows"] = self._all_rows
        del result["active"]
        return tree_map(hand_out, result)

    def _no_final(self, shown: Frame) -> Frame:
        """The final frame of a step on which no episode ended."""
        if self._blank_final is None:
            arrays = {key: shown[key] for key in shown if key not in ("active", "env")}
            none = self._all_rows[:0]
            self._blank_final = tree_map(lambda a: self._recycler.spread(a[:0], none), arrays)
        blank = tree_map(lambda array: array, self._blank_final)
        return {**blank, "env": with_keys_of(shown["env"], {})}

    def _outcome(
        self, inner: Outcome, previous: Frame, frame: Frame, shown: Frame
    ) -> tuple[Outcome, np.ndarray | None]:
        """Run the outcome hook. Also return the envs whose episodes it ends, if there are any."""
        name = f"{type(self).__name__}.transform_outcome"
        outcome = self._returned(
            "transform_outcome", self.transform_outcome(dict(inner), dict(previous))
        )
        if missing := [key for key in OUTCOME_KEYS if key not in outcome]:
            raise ValueError(f"{name} dropped {missing}")
        if outcome["truncated"] is not inner["truncated"]:
            done = outcome["done"].nonzero()[0]
            outcome["timeout"] = np.zeros(self.num_envs, bool)
            outcome["timeout"][done] = outcome["truncated"][done].any(1)
        if not self._keeps_books:
            return outcome, None
        shape, reward = self._books.returns.shape, np.asarray(outcome["reward"], np.float32)
        if reward.shape != shape:
            raise ValueError(f"{name} gave rewards of the shape {reward.shape}, not {shape}")
        if np.count_nonzero(outcome["valid"]) < self.num_envs:
            reward = np.where(outcome["valid"][:, None], reward, np.float32(0))
        outcome["reward"] = reward
        same_flags = all(outcome[key] is inner[key] for key in ("terminated", "truncated"))
        if inner["terminated"].shape != shape or (same_flags and not self._books.has_own_flags()):
            return outcome, None
        inner_flags = inner["terminated"] | inner["truncated"]
        alive, order = self._by_slot(shown["alive"], frame), self._order_of(previous)
        ended = self._books.settle_flags(outcome, inner_flags, alive, order)
        if not ended.any():
            return outcome, None
        outcome["episode_length"] = np.where(ended, frame["episode_step"], inner["episode_length"])
        return outcome, ended

    def _end_episodes(
        self, ended: np.ndarray, outcome: Outcome, frame: Frame, shown: Frame, final: Frame
    ) -> tuple[Frame, Frame, Frame]:
        """Have the wrapped env reset or hold those envs. Return its frame, ours and the final."""
        last = tree_map(np.array, shown)
        cut = self._by_slot(outcome["truncated"], self._frame or frame)
        if (order := self._order_of(frame)) is not None:
            cut = np.take_along_axis(cut, order, 1)
        last["alive"] &= cut
        last["active"][:] = False
        silence(last, self.cohorts, ~last["alive"])
        restarts = self.autoreset == "same_step"
        request = ResetRequest(ended & restarts, None, None if restarts else ended)
        after, following, _ = take_apart(as_step(*self.env.reset(None, request)))
        outcome["crashed"] = outcome["crashed"] | after["crashed"]
        next_shown = last
        if restarts:
            if "remember" in self._hooks:
                self._remember_live(following, ended.copy())
            next_shown = self._transformed(following)
        return (
            overlay(frame, following, ended),
            overlay(shown, next_shown, ended),
            overlay(final, last, ended, read_only=True),
        )

    def _order_of(self, frame: Frame) -> np.ndarray | None:
        """The slot of each row, where an inner wrapper moves agents between rows."""
        return frame.get("order") if MOVES_ROWS in self.env.wrapper_tags else None

    def _by_slot(self, values: np.ndarray, frame: Frame) -> np.ndarray:
        order = self._order_of(frame)
        return values if order is None else by_slot(values, order)

    def _note_acting(self, frame: Frame, shown: Frame) -> None:
        masks = shown.get("action_mask")
        if shown["active"] is frame["active"] and masks is frame.get("action_mask"):
            self._own_acting = None
            return
        if masks is not None:
            self.has_action_masks = True
        by_cohort = cohort_masks(self.cohorts, masks)
        private = [None if mask is None else np.array(mask, bool, order="C") for mask in by_cohort]
        self._own_acting = np.array(shown["active"], bool, order="C"), private

    def _kept(self, frame: Frame, shown: Frame) -> Frame:
        """What the hooks will read of `frame`, safe from a caller who writes into `shown`."""
        handed_out: list[np.ndarray] = []

        def protect(array: np.ndarray) -> np.ndarray:
            if array.nbytes <= SMALL_BYTES:
                return array.copy()
            handed_out[:] = handed_out or [leaf for _, leaf in tree_items(shown)]
            if not any(np.may_share_memory(array, leaf) for leaf in handed_out):
                return array
            copy = self.new_array(array.shape, array.dtype)
            copy[...] = array
            return copy

        kept: dict[Any, Any] = {}
        for key in frame if self.frame_keys is None else (*self.frame_keys, "order"):
            if isinstance(key, tuple):
                kept[key] = tree_map(protect, tree_get(frame, key))
            elif key in frame:
                kept[key] = tree_map(protect, frame[key])
        return kept

    def _declared_arrays(self) -> dict[str, np.ndarray]:
        names = (*self.per_env_state, *self.shared_state)
        leaves = tree_items({name: getattr(self, name) for name in names})
        return {path_name(path[0], path[1:]): array for path, array in leaves}

    def _sections(self) -> list[Section]:
        """A wrapper without state adds nothing, so its snapshots open with or without it."""
        sections, arrays = self.env._sections(), self._declared_arrays()
        if self._keeps_books:
            arrays |= {"_returns": self._books.returns, "_roles": self._books.roles}
        if arrays:
            identity = {"kind": type(self).__name__, "settings": self.snapshot_settings()}
            sections.append(Section(identity, arrays, _add_roles))
        return sections

    def _restored(self) -> None:
        self.env._restored()
        self._seen_at, self._remembered_steps[:] = None, _RESTORED

    def _returned(self, hook: str, result: Any) -> dict[str, Any]:
        if not isinstance(result, dict):
            raise TypeError(f"{type(self).__name__}.{hook} must return a dict, not {result!r:.80}")
        return result


def _add_roles(stored: Section) -> None:
    """Snapshots of 0.1 lack the roles. The living take theirs again on the next frame."""
    if "_returns" in stored.arrays:
        stored.arrays.setdefault("_roles", np.zeros(stored.arrays["_returns"].shape, np.uint8))
