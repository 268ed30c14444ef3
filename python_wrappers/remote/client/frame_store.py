"""A frame whose rows can be replaced, the envs' own infos with their changing keys included."""

from __future__ import annotations

from typing import Any

import numpy as np

from marlcore.engine.infos import Piece, assemble, empty_piece, pieces_of
from marlcore.layout.trees import Path, tree_map
from marlcore.wrappers.remote.wire.frames import Frame

_ALL = slice(None)


class FrameStore:
    """It takes its form from the first frame written, and is zero where nothing has been."""

    def __init__(self, num_envs: int) -> None:
        self.arrays: Frame = {}
        self._num_envs = num_envs
        self._infos: dict[tuple[Any, ...], Piece] = {}

    def write(self, rows: Any, frame: Frame, taken: Any = _ALL) -> None:
        """Copy the rows `taken` of `frame`, but for its final frame, to `rows`."""

        def put(target: np.ndarray, source: np.ndarray) -> None:
            target[rows] = source[taken]

        for key, value in frame.items():
            if key not in ("env", "final"):
                if key not in self.arrays:
                    self.arrays[key] = tree_map(lambda array: self._blank(array, 1)[0], value)
                tree_map(put, self.arrays[key], value)
        given = {
            (path, values.dtype, values.shape[1:], present.ndim): (values, present)
            for path, (values, present) in pieces_of(frame.get("env", {}))
        }
        for kind in self._infos.keys() - given.keys():
            values, present = self._infos[kind]
            values[rows], present[rows] = None if values.dtype.hasobject else 0, False
            if not present.any():
                del self._infos[kind]
        for kind, piece in given.items():
            if kind not in self._infos:
                self._infos[kind] = self._blank(piece[0], piece[1].ndim)
            tree_map(put, self._infos[kind], piece)

    def read(self, rows: slice = _ALL, read_only: bool = False) -> Frame:
        """A copy."""

        def copy(array: np.ndarray) -> np.ndarray:
            copied = array[rows].copy()
            copied.flags.writeable = not read_only
            return copied

        pieces: dict[Path, list[Piece]] = {}
        for kind, piece in self._infos.items():
            pieces.setdefault(kind[0], []).append(tree_map(copy, piece))
        return {**tree_map(copy, self.arrays), "env": assemble(pieces, read_only)}

    def _blank(self, like: np.ndarray, lead_axes: int) -> Piece:
        lead = (self._num_envs, *like.shape[1:lead_axes])
        return empty_piece(lead, like.dtype, like.shape[lead_axes:])
