"""The shared memory through which Python envs' own infos reach the caller."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from marlcore.engine.infos import Piece, assemble, empty_piece
from marlcore.layout.buffers import PrivateMemory, SharedFile
from marlcore.layout.trees import Path

#: Entries past these limits still arrive, but pickled.
MAX_COLUMNS = 256
MAX_COLUMN_BYTES = 256 << 20
_OBJECT = np.dtype(object)
#: (is_final, env, agent or -1, path, pickle)
Loose = tuple[bool, int, int, Path, bytes]


class InfoColumn(NamedTuple):
    """Shared room for the values of one key, dtype and shape, in the live and the final frame."""

    path: Path
    per_agent: bool
    dtype: np.dtype
    shape: tuple[int, ...]
    lead: tuple[int, ...]  # (2, envs) or (2, envs, agents)

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.lead) * (np.prod(self.shape) * self.dtype.itemsize + 1))

    def open(self, block: np.ndarray) -> Piece:
        count = int(np.prod(self.lead))
        values = block[:-count].view(self.dtype).reshape(*self.lead, *self.shape)
        return values, block[-count:].view(bool).reshape(self.lead)

    def absent(self, num_envs: int) -> Piece:
        """A piece of this form that gives no value, and takes no room for one."""
        lead = num_envs, *self.lead[2:]
        return np.broadcast_to(np.zeros((), self.dtype), lead + self.shape), np.zeros(lead, bool)


class InfoStore:
    """Reads what the hosts' InfoWriters wrote, and gives new kinds of number a column.

    A key keeps the widest form that it has had anywhere in the batch, so that a part and the whole
    show it alike. Once its shape has varied it is an array of objects, and gets no more columns.
    """

    def __init__(self, file: SharedFile | PrivateMemory, num_envs: int, num_agents: int) -> None:
        self._file, self._num_envs, self._num_agents = file, num_envs, num_agents
        self.offsets: dict[InfoColumn, int] = {}
        self._arrays: list[tuple[Path, Piece]] = []
        self._forms: dict[Path, list[InfoColumn]] = {}
        self._branches: set[Path] = set()  # the keys that have held a dict

    def read(self, envs: range, final: bool, loose: Sequence[Loose]) -> dict[Any, Any]:
        """The info of `envs`. Numbers found among `loose` get columns for later steps."""
        pieces: dict[Path, list[Piece]] = {}
        rows = int(final), slice(envs.start, envs.stop)
        for path, (values, present) in self._arrays:
            if np.count_nonzero(given := present[rows]):
                pieces.setdefault(path, []).append((values[rows].copy(), given.copy()))
        gathered: dict[InfoColumn, Piece] = {}
        for is_final, env, agent, path, data in loose:
            if is_final != final:
                continue
            value = pickle.loads(data)
            lead = (2, self._num_envs) if agent < 0 else (2, self._num_envs, self._num_agents)
            column = self._form_of(InfoColumn(path, agent >= 0, *_format_of(value), lead))
            if (piece := gathered.get(column)) is None:
                piece = empty_piece((len(envs), *lead[2:]), column.dtype, column.shape)
                pieces.setdefault(path, []).append(gathered.setdefault(column, piece))
            place = env - envs.start if agent < 0 else (env - envs.start, agent)
            piece[0][place], piece[1][place] = value, True
        for column in gathered:
            self._share(column)
        for path, own in pieces.items():
            if len(forms := self._forms[path]) > 1:
                own += [form.absent(len(envs)) for form in forms]
        return assemble(pieces, final, self._branches)

    def _form_of(self, column: InfoColumn) -> InfoColumn:
        """Note the form of a value, and return the one that it is kept in."""
        forms = self._forms.setdefault(column.path, [])
        if forms and column.shape != forms[0].shape and column not in forms:
            column = InfoColumn(column.path, column.per_agent, _OBJECT, (), column.lead)
        if column not in forms:
            forms.append(column)
            self._branches.update(column.path[:depth] for depth in range(1, len(column.path)))
        return column

    def _share(self, column: InfoColumn) -> None:
        fits = len(self.offsets) < MAX_COLUMNS and column.nbytes <= MAX_COLUMN_BYTES
        if fits and not column.dtype.hasobject and column not in self.offsets:
            offset = self._file.reserve(column.nbytes)
            self._arrays.append((column.path, column.open(self._file.map(offset, column.nbytes))))
            self.offsets[column] = offset


def _format_of(value: Any) -> tuple[np.dtype, tuple[int, ...]]:
    if type(value) in (bool, int, float, np.ndarray) or isinstance(value, np.number | np.bool_):
        array = np.asarray(value)
        if array.dtype.kind in "biufc":
            dtype = array.dtype
            return dtype if dtype.isnative else dtype.newbyteorder("="), array.shape
    return _OBJECT, ()
