"""A step's results as a FRAME: a table that names the arrays, then their bytes.

Both sides remember the tables that they have seen, so that the usual step parses no JSON.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from marlcore._ext.recycling import Recycler
from marlcore._ext.wrappers.codec import build, flatten, have_formats
from marlcore.engine.infos import pieces_of
from marlcore.engine.vector_env import StepResult
from marlcore.layout.trees import Path, blank_array, path_name, tree_map
from marlcore.wrappers.remote.wire.columns import Columns, Format
from marlcore.wrappers.remote.wire.messages import FRAME, MAX_REPLY_BYTES, Message, compose
from marlcore.wrappers.remote.wire.values import (
    DTYPES,
    MAX_DEPTH,
    WRONG_FORM,
    WireError,
    pack,
    read_dtype,
    read_shape,
    unpack,
)

MAX_TABLE_ROWS = 1 << 14
#: `obs`, `reward`, `terminated`, `truncated` and the keys of the info, in one dict.
Frame = dict[str, Any]

_REMEMBERED = 256
_OBJECT = np.dtype(object)
_EMPTY = {"dict": dict, "tuple": tuple}
_format_of = attrgetter("dtype", "shape")


def as_result(frame: Frame) -> StepResult:
    pop = frame.pop
    return pop("obs"), pop("reward"), pop("terminated"), pop("truncated"), frame


def _table_rows(tree: Any, path: list[Any]) -> list[list[Any]]:
    if not isinstance(tree, dict | tuple):
        array = np.asarray(tree)
        return [[path, array.dtype.name if array.dtype.name in DTYPES else "object", array.shape]]
    if not tree:
        return [[path, "dict" if isinstance(tree, dict) else "tuple", ()]]
    if isinstance(tree, tuple):
        return [row for at, value in enumerate(tree) for row in _table_rows(value, [*path, at])]
    steps = [key if isinstance(key, str) else [key] for key in tree]
    pairs = zip(steps, tree.values(), strict=True)
    return [row for step, value in pairs for row in _table_rows(value, [*path, step])]


class _Plan:
    """A table, and where its arrays lie for each count of ended envs."""

    def __init__(self, live: list[Format], final: list[Format], count: int) -> None:
        self.live = [(dtype, (count, *shape)) for dtype, shape in live]
        self.final = final
        self.columns = lru_cache(32)(self._columns)

    def _columns(self, ended: int) -> Columns:
        final = [(dtype, (ended, *shape)) for dtype, shape in self.final] if ended else []
        return Columns(self.live + final)


class FrameWriter:
    """The server's side, for one range of envs."""

    def __init__(self, envs: range) -> None:
        self._envs = envs
        self._plans: dict[Any, tuple[bytes, _Plan, bool]] = {}
        #: The keys, formats and plan of the last frame in which no env ended, and in which one did.
        self._last: list[Any] = [(None, [], None)] * 2

    def write(self, request_id: int, result: StepResult) -> list[Any]:
        """The ZeroMQ frames of the reply."""
        obs, reward, terminated, truncated, info = result
        live = {"obs": obs, "reward": reward, "terminated": terminated, "truncated": truncated}
        live.update(info)
        final, ended = live.pop("final"), info["done"].nonzero()[0]
        keys: list[Any] = []
        arrays: list[np.ndarray] = []
        flatten(live, keys, arrays)
        live_arrays = len(arrays)
        if len(ended):  # otherwise the final frame is blank, and follows from the live one
            flatten(final, keys, arrays)
        last_keys, formats, found = self._last[len(ended) > 0]
        if keys != last_keys or not have_formats(arrays, formats):
            formats = list(map(_format_of, arrays))
            form = (*keys, *formats)
            found = self._plans.get(form) or self._plan(form, live, final)
            self._last[len(ended) > 0] = keys, formats, found
        table, plan, native = found
        if 0 < len(ended) < len(self._envs):
            arrays[live_arrays:] = [array.take(ended, 0) for array in arrays[live_arrays:]]
        columns = plan.columns(len(ended))
        if not native:
            arrays = [a.astype(f[0], "C") for a, f in zip(arrays, columns.formats, strict=True)]
        body, numbers = columns.write(arrays, lenient=True)
        head = compose(FRAME, request_id, self._envs, body, None, table, len(ended))
        return columns.frames(head, numbers)

    def _plan(self, form: Any, live: Frame, final: Frame) -> tuple[bytes, _Plan, bool]:
        halves = _table_rows(live, []), _table_rows(final, ["final"])
        formats: tuple[list[Format], list[Format]] = [], []
        for rows, half_formats in zip(halves, formats, strict=True):
            for row in rows:
                path, kind, shape = row
                row[2] = list(shape[1:])
                if kind in _EMPTY:
                    continue
                if shape[:1] != (len(self._envs),):
                    raise ValueError(f"{path_name('info', path)} has no row for each env")
                half_formats.append((DTYPES.get(kind, _OBJECT), shape[1:]))
        table, blob = pack(halves[0] + halves[1], lenient=True)
        if blob:  # a table has no blob, so keys such as NumPy's integers go as plain numbers
            table = pack([[_plain(path), *rest] for path, *rest in halves[0] + halves[1]], True)[0]
        arrays: list[np.ndarray] = []
        flatten((live, final), [], arrays)
        native = all(a.dtype == DTYPES.get(a.dtype.name, _OBJECT) for a in arrays)
        if len(self._plans) >= _REMEMBERED:
            self._plans.clear()
        plan = self._plans[form] = table, _Plan(*formats, len(self._envs)), native
        return plan


def _plain(key: Any) -> Any:
    if isinstance(key, list | tuple):
        return type(key)(map(_plain, key))
    return key.item() if isinstance(key, np.generic) else key


class _Positions(dict):
    """A tuple while it is being built."""


def _place(root: dict[Any, Any], path: list[Any], leaf: Any) -> None:
    if not isinstance(path, list) or not 0 < len(path) <= MAX_DEPTH:
        raise WireError(f"{path!r:.80} is not a path")
    node = root
    for depth, step in enumerate(path, 1):
        if type(node) is not (_Positions if type(step) is int else dict):
            raise WireError(f"the path {path!r:.80} does not fit the others")
        (key,) = [step] if type(step) in (str, int) else step
        if depth < len(path):
            node = node.setdefault(key, _Positions() if type(path[depth]) is int else {})
        elif key in node:
            raise WireError(f"the path {path!r:.80} is in the table twice")
        else:
            node[key] = leaf


def _finished(node: Any) -> Any:
    if type(node) is _Positions:
        return tuple(_finished(node[at]) for at in range(len(node)))
    return {key: _finished(child) for key, child in node.items()} if type(node) is dict else node


class _Table:
    """A table that has been checked against what the handshake promised."""

    def __init__(self, text: bytes, count: int, check: Callable[[Frame], None]) -> None:
        rows = unpack(text, b"")
        if not isinstance(rows, list) or len(rows) > MAX_TABLE_ROWS:
            raise WireError(f"a table is a list of at most {MAX_TABLE_ROWS} rows")
        trees: tuple[dict[Any, Any], dict[Any, Any]] = {}, {}
        formats: tuple[list[Format], list[Format]] = [], []
        for path, kind, shape in rows:
            is_final = path[0] == "final"
            if formats[True] and not is_final:
                raise WireError("the table's final arrays must come last")
            if kind in _EMPTY:
                _place(trees[is_final], path[is_final:], _EMPTY[kind]())
                continue
            _place(trees[is_final], path[is_final:], len(formats[is_final]))
            dtype = _OBJECT if kind == "object" else read_dtype(kind)
            formats[is_final].append((dtype, read_shape(shape)))
        for half_formats in formats:
            if (
                count * sum(d.itemsize * math.prod(shape) for d, shape in half_formats)
                > MAX_REPLY_BYTES
            ):
                raise WireError(
                    f"a frame is past the limit of {MAX_REPLY_BYTES} bytes", "oversized"
                )
        live, final = (_finished({**tree, "env": tree.get("env", {})}) for tree in trees)
        self.plan = _Plan(*formats, count)
        self.live, self.final = live, final  # trees of indices into the arrays
        self._count = count
        self._recycler = Recycler(count)

        def outline(tree: Any, half_formats: list[Format]) -> Frame:
            return tree_map(
                lambda at: np.empty((0, *half_formats[at][1]), half_formats[at][0]), tree
            )

        check({**outline(live, formats[0]), "final": outline(final, formats[1])})

    def final_arrays(self, rows: list[np.ndarray], ended: np.ndarray) -> list[np.ndarray]:
        """Whole and read-only, from the rows of the envs that ended."""
        if not len(ended):
            return self._blank
        if len(ended) < self._count:
            return [self._recycler.spread(column, ended) for column in rows]
        for array in rows:
            array.flags.writeable = False
        return rows

    @cached_property
    def _blank(self) -> list[np.ndarray]:
        return [blank_array(dtype, (self._count, *shape)) for dtype, shape in self.plan.final]


class FrameReader:
    """The client's side, for one range of envs. `expected` is path -> the format of a row."""

    def __init__(self, envs: range, expected: dict[Path, Format]) -> None:
        self._envs, self._expected = envs, expected
        self._tables: dict[bytes, _Table] = {}

    def read(self, message: Message) -> Frame:
        envs = self._envs
        if message.kind != FRAME or message.first != envs.start or message.count != len(envs):
            raise WireError(f"expected a FRAME of envs {envs.start} to {envs.stop - 1}")
        if message.ended > len(envs):
            raise WireError(f"{message.ended} of {len(envs)} envs cannot have ended")
        table = self._tables.get(message.table) or self._learn(message.table)
        try:
            arrays = table.plan.columns(message.ended).read(message)
        except WRONG_FORM as error:
            raise WireError(str(error)) from None
        frame = build(table.live, arrays)
        ended = frame["done"].nonzero()[0]
        if len(ended) != message.ended:
            raise WireError(f"{len(ended)} envs are done, but the header says {message.ended}")
        rows = arrays[len(table.plan.live) :]
        frame["final"] = build(table.final, table.final_arrays(rows, ended))
        return frame

    def _learn(self, text: bytes) -> _Table:
        try:
            table = _Table(text, len(self._envs), self._check)
        except WireError:
            raise
        except WRONG_FORM as error:
            raise WireError(f"the table is malformed: {type(error).__name__}: {error}") from None
        if len(self._tables) >= _REMEMBERED:
            self._tables.clear()
        self._tables[text] = table
        return table

    def _check(self, outline: Frame) -> None:
        """`outline` is a frame of no envs."""
        for path, (dtype, shape) in self._expected.items():
            if "action_mask" in path[:2] and "action_mask" not in outline:
                continue
            found: Any = outline
            for key in path:
                keys = range(len(found)) if isinstance(found, tuple) else found
                found = found[key] if isinstance(found, dict | tuple) and key in keys else None
            if not isinstance(found, np.ndarray) or (found.dtype, found.shape[1:]) != (
                dtype,
                shape,
            ):
                raise WireError(f"the table needs {list(path)} as {dtype.name} {list(shape)}")
        for entries in (outline["env"], outline["final"]["env"]):
            for path, (values, present) in pieces_of(entries):
                if present.dtype != bool or values.shape[: present.ndim] != present.shape:
                    raise WireError(f"the mask of {['env', *path]} does not fit it")
