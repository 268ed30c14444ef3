"""`VectorWrapper`: three hooks on whole batches, and everything else carried through."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from marlcore._ext.recycling import SMALL_BYTES, Recycler
from marlcore._ext.wrappers.rows import count_returns
from marlcore.engine.actions import ActionRules
from marlcore.engine.infos import with_keys_of
from marlcore.engine.seeding import Seeds
from marlcore.engine.snapshot import Section
from marlcore.layout.columns import OUTCOME_KEYS
from marlcore.layout.spec import by_slot, cohort_masks
from marlcore.layout.trees import tree_items, tree_map
from marlcore.vector_env import (
    DESCRIPTION,
    Acting,
    Info,
    Invocation,
    ResetRequest,
    StepResult,
    VectorEnv,
)

Frame = dict[str, Any]
Outcome = dict[str, Any]


class VectorWrapper(VectorEnv):
    """Changes a batch through up to three hooks. See docs/wrappers.md.

    A frame is a dict of `obs`, `alive`, `active`, `episode_step`, `env`, and where they exist
    `state`, `action_mask` and keys that inner wrappers add. Hooks get the wrapped env's frames.
    They may change the dict that they are given, but not its arrays. In `__init__`, set whichever
    of the batch's attributes change, such as `single_observation_space`; the rest follow `env`.

    Attributes:
        env: The wrapped batch.
        frame_keys: The keys that `transform_actions` and `transform_outcome` read. Those arrays
            are copied if the caller gets them too, so naming few saves time. None means all.
        per_env_state: Names of the wrapper's own `[env, ...]` arrays, which `split` slices and
            snapshots hold. Update them in place.
        rowwise: Set it if `transform_frame` treats each row alone, by no per-env state. It then
            gets only the rows of the final frame that ended.
    """

    frame_keys: ClassVar[tuple[str, ...] | None] = None
    per_env_state: ClassVar[tuple[str, ...]] = ()
    rowwise: ClassVar[bool] = False
    #: Cleared by a wrapper whose `transform_outcome` leaves the episode returns true.
    _recounts_returns: ClassVar[bool] = True

    def __init__(self, env: VectorEnv) -> None:
        if not isinstance(env, VectorEnv):
            raise TypeError(
                f"{type(self).__name__} wraps a batch from marlcore.vectorize or marlcore.make, "
                f"not {env!r}"
            )
        self.env = env
        self.num_envs = env.num_envs
        self._hooks = {
            hook
            for hook in ("actions", "outcome", "frame")
            if getattr(type(self), f"transform_{hook}")
            is not getattr(VectorWrapper, f"transform_{hook}")
        }
        self._forget()

    def transform_actions(self, actions: Any, frame: Frame) -> Any:
        """The wrapped env's actions, from the caller's (a checked copy) for `frame`."""
        return actions

    def transform_outcome(self, outcome: Outcome, previous_frame: Frame) -> Outcome:
        """Change `reward`, `terminated` or `truncated`, which answer actions on `previous_frame`.

        `outcome` also has `done`, `valid` and the rest of the info that is not of a frame. A reset
        passes through too, with nothing valid.
        """
        return outcome

    def transform_frame(self, frame: Frame) -> Frame:
        """Change or add arrays. It gets the live frame and, if any env ended, the final one."""
        return frame

    def __getattr__(self, name: str) -> Any:
        if name in DESCRIPTION:
            return getattr(self.env, name)
        if name == "env":
            raise AttributeError(f"{type(self).__name__}.__init__ must call super().__init__(env)")
        return object.__getattribute__(self, name)

    def step(self, actions: Any) -> StepResult:
        return self._receive(self.env.step(self._inner_actions(actions)))

    def send(self, actions: Any) -> None:
        self.env.send(self._inner_actions(actions))

    def recv(self, timeout: float | None = None) -> StepResult:
        return self._receive(self.env.recv(timeout))

    def close(self) -> None:
        self.env.close()

    @property
    def closed(self) -> bool:
        return self.env.closed

    def scripted_actions(self) -> Any:
        if self._own_actions:
            return super().scripted_actions()
        return self.env.scripted_actions()

    def _forget(self) -> None:
        self._seen_at: int | None = None  # the wrapped env's clock when `_frame` was taken
        self._frame: Frame = {}
        self._own_acting: Acting | None = None
        self._blank_final: Frame | None = None
        self._recycler = Recycler(self.num_envs)

    @property
    def _sampler(self) -> np.ndarray:
        return self.env._sampler

    @cached_property
    def _own_actions(self) -> bool:
        """Whether actions here mean something else than to the wrapped env."""
        return self.single_action_space is not self.env.single_action_space or (
            self.agents != self.env.agents
        )

    @cached_property
    def action_rules(self) -> ActionRules:
        return (
            ActionRules(self.cohorts, self.agents) if self._own_actions else self.env.action_rules
        )

    @cached_property
    def _returns(self) -> np.ndarray:
        return np.zeros((self.num_envs, self.num_agents))

    def _catch_up(self) -> None:
        """Take the current frame if the envs moved through another handle, or before we existed."""
        if self._seen_at != self.env.move_count():
            self.env.who_acts()  # raises if this is no time to act
            self.current_frame()

    def _prepare(self, actions: Any) -> Callable[[], None]:
        return self.env._prepare(self._inner_actions(actions))

    def _inner_actions(self, actions: Any) -> Any:
        if not self._hooks:
            return actions
        self._catch_up()
        if "actions" not in self._hooks:
            return actions
        return self.transform_actions(self._checked(actions), dict(self._frame))

    def _checked(self, actions: Any) -> Any:
        """A copy that the hook may change. Masks and shared ranges are left to the env."""
        if self._own_actions:
            return self.action_rules.checked(actions, *self.who_acts(), "pass")
        return self.action_rules.nest(
            [array.copy() for array in self.action_rules.read(actions, self.num_envs)]
        )

    def who_acts(self) -> Acting:
        active, masks = self.env.who_acts()
        if self._hooks:
            self._catch_up()
        if self._own_acting is not None:
            return self._own_acting
        return active, masks

    def _reset(self, seeds: Seeds | None, request: ResetRequest) -> tuple[Any, Info]:
        stale = self._seen_at != self.env.move_count()
        obs, info = self.env.reset(seeds, request)
        if stale:
            self._frame = {}
        reward = np.zeros(info["episode_return"].shape, np.float32)
        flags = np.zeros((2, *reward.shape), bool)
        obs, _, _, _, info = self._receive((obs, reward, flags[0], flags[1], info))
        return obs, info

    def _receive(self, result: StepResult) -> StepResult:
        if not self._hooks:
            return result
        obs, reward, terminated, truncated, info = result
        outcome: Outcome = dict(info, reward=reward, terminated=terminated, truncated=truncated)
        final = outcome.pop("final")
        frame = {key: obs if key == "obs" else outcome.pop(key) for key in (*final, "active")}
        shown = frame
        if "frame" in self._hooks:
            shown = _returned(self, "transform_frame", self.transform_frame(dict(frame)))
            final = self._final_frame(final, shown, outcome["done"])
            self._note_acting(frame, shown)
        if "outcome" in self._hooks:
            outcome = self._outcome(outcome, dict(self._frame or frame), frame)
        if self._hooks != {"frame"}:
            self._frame = self._kept(frame, shown)
        self._seen_at = self.env.move_count()
        info = {**outcome, **shown, "final": final}
        return (
            info.pop("obs"), info.pop("reward"), info.pop("terminated"), info.pop("truncated"), info
        )  # fmt: skip

    def _outcome(self, outcome: Outcome, previous: Frame, frame: Frame) -> Outcome:
        truncated, order = outcome["truncated"], previous.get("order")
        outcome = _returned(self, "transform_outcome", self.transform_outcome(outcome, previous))
        if missing := [key for key in OUTCOME_KEYS if key not in outcome]:
            raise ValueError(f"{type(self).__name__}.transform_outcome dropped {missing}")
        done, valid = outcome["done"], outcome["valid"]
        if outcome["truncated"] is not truncated:
            ended = done.nonzero()[0]
            outcome["timeout"] = np.zeros(self.num_envs, bool)
            outcome["timeout"][ended] = outcome["truncated"][ended].any(1)
        if not self._recounts_returns:
            return outcome
        returns, reward = self._returns, np.asarray(outcome["reward"], np.float32)
        if reward.shape != returns.shape:
            raise ValueError(
                f"{type(self).__name__}.transform_outcome gave rewards of the shape "
                f"{reward.shape}, not {returns.shape}"
            )
        if np.count_nonzero(valid) < self.num_envs:
            reward = np.where(valid[:, None], reward, np.float32(0))
        outcome["reward"] = reward
        if order is not None:  # rows were moved by an inner wrapper, but returns stay in slot order
            reward = by_slot(reward, order)
        outcome["episode_return"] = count_returns(
            returns, reward, valid, done, frame["episode_step"]
        )
        return outcome

    def _final_frame(self, final: Frame, shown: Frame, done: np.ndarray) -> Frame:
        """The hook's result on the final frame: read-only, and zero where no episode ended."""
        ended, spread = done.nonzero()[0], self._recycler.spread
        if not len(ended):
            if self._blank_final is None:
                arrays = {key: shown[key] for key in shown if key not in ("active", "env")}
                self._blank_final = tree_map(lambda array: spread(array[:0], ended), arrays)
            blank = tree_map(lambda array: array, self._blank_final)
            return {**blank, "env": with_keys_of(shown["env"], {})}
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
        result = self.transform_frame({**given, "active": np.zeros(given["alive"].shape, bool)})
        del result["active"]
        return tree_map(hand_out, result)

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
        keys = frame if self.frame_keys is None else (*self.frame_keys, "order")
        handed_out: list[np.ndarray] = []

        def protect(array: np.ndarray) -> np.ndarray:
            if array.nbytes <= SMALL_BYTES:
                return array.copy()
            handed_out[:] = handed_out or [leaf for _, leaf in tree_items(shown)]
            shared = any(np.may_share_memory(array, leaf) for leaf in handed_out)
            return self._copy(array) if shared else array

        return {key: tree_map(protect, frame[key]) for key in keys if key in frame}

    def _copy(self, array: np.ndarray) -> np.ndarray:
        copy = self._recycler.empty_like(array)
        copy[...] = array
        return copy

    def split_ranges(self, ranges: list[range]) -> list[VectorEnv]:
        state = self._state_arrays()
        parts: list[VectorEnv] = []
        for envs, inner in zip(ranges, self.env.split_ranges(ranges), strict=True):
            part = object.__new__(type(self))
            part.__dict__.update(self.__dict__, env=inner, num_envs=len(envs))
            part.__dict__.update({n: array[envs.start : envs.stop] for n, array in state.items()})
            part._forget()
            parts.append(part)
        return parts

    def _state_arrays(self) -> dict[str, np.ndarray]:
        counts = "outcome" in self._hooks and self._recounts_returns
        names = (*self.per_env_state, *(["_returns"] if counts else []))
        return {name: getattr(self, name) for name in names}

    def _sections(self) -> list[Section]:
        """A wrapper without state adds nothing, so its snapshots open with or without it."""
        sections, identity = self.env._sections(), {"kind": type(self).__name__}
        if arrays := self._state_arrays():
            sections.append(Section({**identity, "settings": self._settings()}, arrays))
        return sections

    def _settings(self) -> dict[str, Any]:
        """What a snapshot must share with this wrapper, as JSON values."""
        return {}

    def _restored(self) -> None:
        self.env._restored()
        self._seen_at = None

    def check_reset_request(self, request: ResetRequest) -> None:
        self.env.check_reset_request(request)

    def _invoke(self, invocation: Invocation) -> list[Any]:
        return self.env._invoke(invocation)

    def is_ready(self, timeout: float | None = 0) -> bool | None:
        return self.env.is_ready(timeout)

    def abandon_step(self) -> None:
        self.env.abandon_step()

    def move_count(self) -> int:
        return self.env.move_count()


def _returned(wrapper: VectorWrapper, hook: str, result: Any) -> dict[str, Any]:
    if not isinstance(result, dict):
        raise TypeError(f"{type(wrapper).__name__}.{hook} must return a dict, not {result!r:.80}")
    return result
