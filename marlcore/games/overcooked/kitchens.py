"""The classic kitchens, and reading a kitchen from text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from marlcore._ext.games.overcooked.core import SIDE_LIMIT, TILES
from marlcore.validation import unknown_name

#: The five kitchens of Carroll et al. (2019), under the names that overcooked_ai gives them.
CLASSIC = {
    "cramped_room": "XXPXX|O  2O|X1  X|XDXSX",
    "asymmetric_advantages": "XXXXXXXXX|O XSXOX S|X   P 1 X|X2  P   X|XXXDXDXXX",
    "coordination_ring": "XXXPX|X 1 P|D2X X|O   X|XOSXX",
    "forced_coordination": "XXXPX|O X1P|O2X X|D X X|XXXSX",
    "counter_circuit_o_1order": "XXXPPXXX|X  2   X|D XXXX S|X  1   X|XXXOOXXX",
}
#: The step (x, y) of each way that a cook can face, in the order of the actions.
DIRECTIONS = {"north": (0, -1), "south": (0, 1), "east": (1, 0), "west": (-1, 0)}
NAMES = {
    "X": "counter",
    "P": "pot",
    "O": "onion dispenser",
    "T": "tomato dispenser",
    "D": "dish dispenser",
    "S": "serving place",
    " ": "floor",
    "1": "first cook",
    "2": "second cook",
}


class Kitchen:
    """A checked floor plan. x runs east and y south, and a cell is `x * height + y`.

    Attributes:
        rows: The plan as text, with the cooks' starts.
        terrain: The same without the cooks.
        tiles: uint8 `[x, y]`, the codes of the compiled rules.
        starts: Each cook's cell.
        floor: The cells on which a cook can stand.
        pots: Their cells.
        holders: The cells that can hold an item: the pots, then the counters beside a floor.
    """

    def __init__(self, plan: Any) -> None:
        self.rows = rows_of(plan)
        _check(self.rows)
        self.terrain = without_cooks(self.rows)
        self.width, self.height = len(self.rows[0]), len(self.rows)
        letters = np.array([list(row) for row in self.rows]).T
        codes = [[TILES[letter] for letter in row] for row in self.terrain]
        self.tiles = np.array(codes, np.uint8).T.copy()
        floor = self.tiles == TILES[" "]
        beside_floor = np.any([np.roll(floor, way, (0, 1)) for way in DIRECTIONS.values()], axis=0)
        self.starts = [int(np.flatnonzero(letters == cook)[0]) for cook in "12"]
        self.floor: list[int] = np.flatnonzero(floor).tolist()
        self.pots: list[int] = np.flatnonzero(letters == "P").tolist()
        self.holders = self.pots + np.flatnonzero((letters == "X") & beside_floor).tolist()

    def has(self, letter: str) -> bool:
        return any(letter in row for row in self.rows)

    def place(self, cell: int) -> tuple[int, int]:
        return divmod(int(cell), self.height)


def without_cooks(rows: Sequence[str]) -> list[str]:
    return [re.sub("[12]", " ", row) for row in rows]


def rows_of(plan: Any) -> list[str]:
    """The rows of a kitchen that is given by name, as text, or as a list of rows."""
    if isinstance(plan, list | tuple) and all(isinstance(row, str) for row in plan):
        plan = "\n".join(plan) + "\n"
    if not isinstance(plan, str):
        raise TypeError(
            f"kitchen must be a name, a plan as text, a list of rows or a .layout file, "
            f"not {plan!r}"
        )
    text = CLASSIC.get(plan.strip(), plan).removeprefix("\ufeff").replace("|", "\n")
    if text == "counter_circuit":
        raise ValueError(
            "the classic Counter Circuit is 'counter_circuit_o_1order'; overcooked_ai's "
            "'counter_circuit' is another task, with tomatoes, whose .layout file can be given"
        )
    if not re.search("[\r\n]", text):
        raise ValueError(
            f"{unknown_name('kitchen', plan, CLASSIC)}; or give a plan or a .layout file"
        )
    return [row.strip().upper().replace(".", " ") for row in text.splitlines() if row.strip()]


def _check(rows: list[str]) -> None:
    """Rows and columns are counted from 1 here, as an editor counts them."""
    for number, row in enumerate(rows, 1):
        for column, letter in enumerate(row, 1):
            if letter not in NAMES:
                known = ", ".join(f"{key!r} {name}" for key, name in NAMES.items())
                raise ValueError(
                    f"kitchen row {number}, {row!r}, has {letter!r} in column {column}. "
                    f"{'The twin has two cooks. ' * letter.isdigit()}Known: {known}"
                )
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise ValueError(
                f"kitchen row {number}, {row!r}, has {len(row)} cells, but the first has "
                f"{len(rows[0])}; every row needs the same, with no floor at either end"
            )
        edge = row if number in (1, len(rows)) else row[0] + row[-1]
        if set(edge) & set(" 12"):
            raise ValueError(
                f"kitchen row {number}, {row!r}, has floor or a cook on the kitchen's edge; "
                "close it with a counter, 'X'"
            )
    if rows and max(len(rows), len(rows[0])) > SIDE_LIMIT:
        raise ValueError(
            f"the kitchen is {len(rows[0])} by {len(rows)}; a side can be at most {SIDE_LIMIT}"
        )
    letters = "".join(rows)
    for cook in "12":
        if (count := letters.count(cook)) != 1:
            raise ValueError(
                f"the twin has two cooks, so the kitchen needs one {cook!r}, but has {count}"
            )
    for choices in ("P", "D", "S", "OT"):
        if not set(choices) & set(letters):
            missing = " or ".join(f"{NAMES[letter]} ({letter!r})" for letter in choices)
            raise ValueError(f"the kitchen has no {missing}")
