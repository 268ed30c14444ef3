"""A game writes through raw pointers. This holds its first frame against its `Spec`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from marlcore._ext.game import Game
from marlcore._ext.probe import observe_into, start_episode
from marlcore.layout.spaces import leaves, mask_parts
from marlcore.layout.spec import Spec, arrange
from marlcore.layout.trees import path_name

_GUARD_BYTES = 1024  # behind each array, and as much again as the array has
_STRAY_BYTES = 16 << 20  # for rows that the Spec does not have
_STRAY_COLUMNS = 64
_FILLS = (0xA5, 0x5A)  # a byte that keeps both was never written


@dataclass
class _Span:
    """Bytes that must all be written, or that must all be left alone."""

    start: int
    stop: int
    name: str
    is_row: bool
    chooser: int | None = None  # whose mask it is: only those who act must write theirs


def _nbytes(dtype: Any, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * np.dtype(dtype).itemsize


class _Frame:
    """As in a batch, a cohort's rows follow each other. Guard bytes lie between the arrays."""

    def __init__(self, spec: Spec) -> None:
        self.spans: list[_Span] = []
        self.size = 0
        owns = [[leaf for _, leaf in leaves(space)] for space in spec.observation_spaces]
        self.obs = np.zeros((len(owns), max(1, *map(len, owns)), 2), np.intp)
        self.masks = np.zeros((len(owns), 1, 2), np.intp)
        if not spec.masks:
            self.masks[..., 1] = self._stray("a mask, but the Spec has masks=False")
        for cohort in arrange(spec):
            agents, slots = spec.agents[cohort.slots], range(len(owns))[cohort.slots]
            for index, (path, leaf) in enumerate(leaves(cohort.observation_space)):
                names = [f"{path_name('obs', path)} of {agent!r}" for agent in agents]
                sizes = [_nbytes(leaf.dtype, owns[slot][index].shape) for slot in slots]
                stride = _nbytes(leaf.dtype, leaf.shape)
                self.obs[cohort.slots, index, 1] = self._array(names, sizes, stride)
            if spec.masks:
                names = [f"the mask of {agent!r}" for agent in agents]
                sizes = [sum(mask_parts(space)) for space in spec.action_spaces[cohort.slots]]
                stride = sum(mask_parts(cohort.action_space))
                self.masks[cohort.slots, 0, 1] = self._array(names, sizes, stride, slots)
        self.columns = [0]
        for path, leaf in [] if spec.state_space is None else leaves(spec.state_space):
            self._column(path_name("state", path), _nbytes(leaf.dtype, leaf.shape))
        self.columns += [self._stray("a state that Spec.state_space lacks")] * _STRAY_COLUMNS
        self.first_info = len(self.columns)
        for key, form in spec.info.items():
            self._column(f"info[{key!r}]", _nbytes(*form))
        self.columns += [self._stray("an info entry that Spec.info lacks")] * _STRAY_COLUMNS

    def _array(
        self, names: list[str], sizes: list[int], stride: int, choosers: Sequence[int] = ()
    ) -> list[int]:
        starts = [self.size + row * stride for row in range(len(names))]
        for row, (start, name, size) in enumerate(zip(starts, names, sizes, strict=True)):
            chooser = choosers[row] if choosers else None
            self.spans.append(_Span(start, start + size, name, True, chooser))
        self.size += len(names) * stride
        self._stray(f"past the {stride} bytes of {names[-1]}", len(names) * stride + _GUARD_BYTES)
        return starts

    def _column(self, name: str, nbytes: int) -> None:
        self.columns += self._array([name], [nbytes], nbytes)

    def _stray(self, name: str, nbytes: int = _STRAY_BYTES) -> int:
        start, self.size = self.size, -(-(self.size + nbytes) // 64) * 64
        self.spans.append(_Span(start, self.size, name, False))
        return start


def check_rows(game: Game, spec: Spec) -> None:
    """Raise ValueError if `observe` writes more or less than `spec` says. Resets env 0."""
    frame = _Frame(spec)
    written, flags = np.zeros(frame.size, bool), np.empty((2, len(spec.agents)), np.uint8)
    columns = np.array(frame.columns, np.intp)
    start_episode(game)
    for fill in _FILLS:
        memory = np.full(frame.size, fill, np.uint8)
        flags[0], flags[1] = 1, 0
        observe_into(game, memory, frame.obs, frame.masks, columns, 1, frame.first_info, flags)
        written |= memory != fill
    acts = flags[0] & flags[1] if spec.turn_based else flags[0]
    who = f"{type(game).__name__}.observe"
    for span in frame.spans:
        own = written[span.start : span.stop]
        if not span.is_row and own.any():
            raise ValueError(f"{who} wrote {span.name}")
        if span.is_row and not own.all() and (span.chooser is None or acts[span.chooser]):
            raise ValueError(
                f"{who} left byte {own.argmin()} of {len(own)} unwritten in {span.name}"
            )
