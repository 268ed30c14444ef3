"""Floor plans: arrays `[y, x]` of `x` for a shelf's home, `.` for a highway and `g` for a goal."""

from __future__ import annotations

import numpy as np

from marlcore._ext.games.warehouse.core import CELL

MAX_SIDE = 255
#: In the order of their numbers, with the step in y and x that each takes.
HEADINGS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


def plan_of_blocks(rows: int, columns: int, height: int) -> np.ndarray:
    """Blocks of shelves, two wide. The bottom middle one is left out, as the way to the goals."""
    if columns % 2 == 0:
        raise ValueError(
            f"shelf_columns must be odd, such as {columns - 1} or {columns + 1}, not {columns}"
        )
    y, x = np.indices(_require_size(rows * (height + 1) + 2, 3 * columns + 1))
    bottom, middle = y == y.max(), x // 3 == columns // 2
    homes = (x % 3 > 0) & (y % (height + 1) > 0) & ~bottom
    homes &= ~(middle & (y // (height + 1) == rows - 1))
    return np.select([homes, bottom & middle & (x % 3 > 0)], ["x", "g"], ".")


def parse_plan(text: str) -> np.ndarray:
    """Case, blanks, blank lines and the kind of line end do not matter."""
    lines = enumerate(text.removeprefix("\N{BYTE ORDER MARK}").splitlines(), 1)
    rows = {number: "".join(line.lower().split()) for number, line in lines if line.strip()}
    width = len(next(iter(rows.values()), ""))
    for number, row in rows.items():
        if strangers := [mark for mark in row if mark not in "x.g"]:
            raise ValueError(
                f"line {number} of the floor plan has {strangers[0]!r}; a plan is text in which "
                "'x' is a shelf, '.' a highway and 'g' a goal"
            )
        if len(row) != width:
            raise ValueError(
                f"line {number} of the floor plan has {len(row)} cells, but the first has {width}"
            )
    if not any("g" in row for row in rows.values()):
        raise ValueError("the floor plan has no goal; mark at least one cell 'g'")
    _require_size(len(rows), width)
    return np.array([list(row) for row in rows.values()])


def plan_text(plan: np.ndarray) -> str:
    return "\n".join(map("".join, plan.tolist()))


def empty_cells(plan: np.ndarray) -> np.ndarray:
    """The cells' bytes without shelves or robots: `[area + 1]`, the last being the outside."""
    return np.append(CELL["goal"] * (plan == "g"), CELL["outside"]).astype(np.uint8)


def floor_tables(plan: np.ndarray) -> dict[str, np.ndarray]:
    """What the rules look up. Cells are numbered in reading order."""
    (height, width), (y, x) = plan.shape, np.indices(plan.shape).reshape(2, -1)
    ahead = [
        (y + dy).clip(0, height - 1) * width + (x + dx).clip(0, width - 1)
        for dy, dx in HEADINGS.values()
    ]
    homes, stocked = np.flatnonzero(plan == "x"), empty_cells(plan)
    stocked[homes] = CELL["shelf"]
    return {
        "stocked": stocked,
        "xy": np.column_stack([x, y]).astype(np.uint8),
        "ahead": np.column_stack(ahead).astype(np.uint16),
        "highway": (plan != "x").ravel().astype(np.uint8),
        "homes": homes.astype(np.uint16),
        "goals": np.flatnonzero(plan == "g").astype(np.uint16),
    }


def _require_size(height: int, width: int) -> tuple[int, int]:
    if max(height, width) > MAX_SIDE:
        raise ValueError(
            f"the floor is {height} cells high and {width} wide, but the limit is {MAX_SIDE}"
        )
    return height, width
