"""The parts of a declaration of a game's memory: one env's arrays, with shapes and bounds.

Each part checks a snapshot's array, parses its share of a scene, and describes a row as that share.
`DeclaredGame` puts them together.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from marlcore.games.fields import require_fields, require_list
from marlcore.validation import require_choice, require_count, require_number


class Range(NamedTuple):
    """One number of a record. Without a default, a scene must give it."""

    low: float
    high: float
    default: float | None = None

    def parse(self, name: str, value: Any, dtype: DTypeLike) -> float:
        if np.dtype(dtype).kind == "f":
            return require_number(name, value, self.low, self.high)
        return require_count(name, value, int(self.low), int(self.high))

    def describe(self, number: float) -> Any:
        return number


class Choice(NamedTuple):
    """One number of a record, which a scene gives as the word, or the bool, of that index."""

    words: tuple[Any, ...]
    default: Any = None

    @property
    def low(self) -> int:
        return 0

    @property
    def high(self) -> int:
        return len(self.words) - 1

    def parse(self, name: str, value: Any, dtype: DTypeLike) -> float:
        return self.words.index(require_choice(f"value of {name}:", value, self.words))

    def describe(self, number: float) -> Any:
        return self.words[int(number)]


class Records(NamedTuple):
    """Rows of a `Table`, which a scene gives as a list of dicts.

    Attributes:
        length: How many rows.
        columns: The keys of a dict, in the order of a row.
        absent: The row that fills the rest, where the list may be shorter.
    """

    length: int
    columns: Mapping[str, Range | Choice]
    absent: tuple[float, ...] | None = None

    def parse(self, key: str, value: Any, dtype: DTypeLike) -> list[Any]:
        records = require_list(f"the scene's {key}", value, None if self.absent else self.length)
        if len(records) > self.length:
            raise ValueError(
                f"the scene has {len(records)} {key}, but this game has room for {self.length}"
            )
        required = [name for name, column in self.columns.items() if column.default is None]
        optional = [name for name in self.columns if name not in required]
        rows: list[Any] = [self.absent] * self.length
        for index, record in enumerate(records):
            require_fields(f"{key}[{index}]", record, required, optional)
            rows[index] = [
                column.parse(f"{key}[{index}]'s {name}", record.get(name, column.default), dtype)
                for name, column in self.columns.items()
            ]
        return rows

    def describe(self, rows: np.ndarray) -> list[dict[str, Any]]:
        columns = self.columns.items()
        return [
            {name: column.describe(one) for (name, column), one in zip(columns, row, strict=True)}
            for row in rows.tolist()
            if tuple(row) != self.absent
        ]

    def allows(self, rows: np.ndarray) -> np.ndarray:
        low, high = np.array([(one.low, one.high) for one in self.columns.values()], rows.dtype).T
        inside = (rows >= low) & (rows <= high)
        return inside | (rows == self.absent).all(-1, keepdims=True) if self.absent else inside


class Table:
    """An array `[row, column]`, whose rows are lists of `Records` with a key each in a scene."""

    in_scene, settable = True, False

    def __init__(self, dtype: DTypeLike, **lists: Records) -> None:
        self.dtype, self._lists = dtype, lists
        (width,) = {len(records.columns) for records in lists.values()}
        self.shape: tuple[int, ...] = (sum(records.length for records in lists.values()), width)

    def scene_keys(self, name: str) -> dict[str, bool]:
        """Each of its keys in a scene, and whether a scene must have it."""
        return dict.fromkeys(self._lists, True)

    def parse(self, name: str, scene: Mapping[str, Any]) -> np.ndarray:
        lists = [one.parse(key, scene[key], self.dtype) for key, one in self._lists.items()]
        return np.array([row for rows in lists for row in rows], self.dtype).reshape(self.shape)

    def describe(self, name: str, row: np.ndarray) -> dict[str, Any]:
        return {key: records.describe(rows) for key, records, rows in self._split(row)}

    def allows(self, array: np.ndarray) -> np.ndarray:
        return np.concatenate([one.allows(rows) for _, one, rows in self._split(array)], axis=-2)

    def _split(self, array: np.ndarray) -> zip[tuple[str, Records, np.ndarray]]:
        ends = np.cumsum([records.length for records in self._lists.values()])
        return zip(self._lists, self._lists.values(), np.split(array, ends[:-1], -2), strict=True)


@dataclass(frozen=True)
class Field:
    """An array of numbers, which a scene gives as one number or as nested lists.

    Attributes:
        dtype: Of the array. With an integer or a bool, only whole numbers are taken.
        shape: Of one env's row.
        low: The least value, which broadcasts to `shape`. NaN is never taken.
        high: The greatest, likewise.
        default: The row of a scene that leaves it out. Without one, a scene must give it.
        key: Its key in a scene; by default the array's name.
        reach: The bounds in a snapshot, where play leads beyond what a user may give.
        in_scene: False for what `reset` works out or clears.
        settable: Whether `set_attr` may write it.
    """

    dtype: DTypeLike
    shape: tuple[int, ...]
    low: ArrayLike
    high: ArrayLike
    _: KW_ONLY
    default: ArrayLike | None = None
    key: str | None = None
    reach: tuple[ArrayLike, ArrayLike] | None = None
    in_scene: bool = True
    settable: bool = False

    def scene_keys(self, name: str) -> dict[str, bool]:
        """Its key in a scene, and whether a scene must have it."""
        return {self.key or name: self.default is None and 0 not in self.shape}

    def parse(self, name: str, scene: Mapping[str, Any]) -> np.ndarray:
        if (key := self.key or name) in scene:
            return self.parse_row(key, scene[key])
        return np.full(self.shape, 0 if self.default is None else self.default, self.dtype)

    def parse_row(self, name: str, value: Any) -> np.ndarray:
        """`value` as one env's row, if it is fit to be that."""
        kind = np.dtype(self.dtype).kind
        if not self.shape and kind != "b":
            bounds = Range(np.asarray(self.low).item(), np.asarray(self.high).item())
            return np.array(bounds.parse(name, value, self.dtype), self.dtype)
        try:
            numbers = np.asarray(value, np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{name} must be an array of numbers: {error}") from None
        if 0 in self.shape and not numbers.size:
            return np.zeros(self.shape, self.dtype)
        if numbers.shape != self.shape:
            raise ValueError(
                f"{name} must have shape {self.shape} for each env, not {numbers.shape}"
            )
        low, high = (np.broadcast_to(end, self.shape) for end in (self.low, self.high))
        fits = (numbers >= low) & (numbers <= high) & ((kind == "f") | (numbers == numbers.round()))
        if not fits.all():
            at = tuple(np.argwhere(~fits)[0].tolist())
            rule = "lie between {:g} and {:g}" if kind == "f" else "be whole numbers from {} to {}"
            raise ValueError(
                f"{name} must {rule.format(low[at], high[at])}, but has {numbers[at]} at {list(at)}"
            )
        return numbers.astype(self.dtype)

    def describe(self, name: str, row: np.ndarray) -> dict[str, Any]:
        return {self.key or name: row.tolist()}

    def allows(self, array: np.ndarray) -> np.ndarray:
        # The bounds are rounded as a value that lies on one of them was.
        low, high = (np.asarray(end, self.dtype) for end in self.reach or (self.low, self.high))
        return (array >= low) & (array <= high)
