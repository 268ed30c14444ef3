"""Reading a line's table of text. Where its columns could be meant in two ways, it is refused."""

from __future__ import annotations

import csv
import math
import re
import statistics
from typing import NamedTuple

import numpy as np

_COMMENT = re.compile(r'"?#(?![A-Z/0]{3,5}[!?]|N/A).*')  # #REF! is a spreadsheet's lost value
_PREAMBLE = re.compile(r"^ *(?:%+|//+)? *(?:[^,;|\t:]*: )? *")  # as in "% columns: x y"
_COLUMN_NAMES = {
    "x": ("x", "xm", "xrefm", "posx", "positionx"),
    "y": ("y", "ym", "yrefm", "posy", "positiony"),
    "speed": ("vxmps", "vx", "v", "vmps", "speed", "speedmps", "velocity", "vxms", "speedms"),
}
_RACE_LINE_COLUMNS = {"x": 1, "y": 2, "speed": 5}  # of s, x, y, psi, kappa, vx, ax
_ADD_A_HEADER = "add a header first, with one name for each column, x_m and y_m among them"


class _Row(NamedTuple):
    number: int
    text: str
    cells: list[str]  # without the empty ones at the end
    width: int  # with them

    def error(self, problem: str) -> ValueError:
        return ValueError(f"line {self.number}: {problem}. It reads {self.text.strip()[:120]!r}")

    def value(self, column: int) -> float | None:
        return _number(self.cells[column]) if column < len(self.cells) else None

    def has_numbers(self) -> bool:
        return any(_number(cell) is not None for cell in self.cells)


def parse_line_file(text: str, max_points: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Points `[n, 2]`, and speeds `[n]` if the table has them."""
    if "\0" in text:
        raise ValueError("this is not UTF-8 text; save it as CSV in UTF-8")
    lines = text.split("\n")
    if len(lines) > 3 * max_points:
        raise ValueError(f"it has {len(lines):,} lines, and the limit is {max_points:,} points")
    delimiter = _delimiter(lines)
    rows: list[_Row] = []
    captions: list[_Row] = []  # titles, comments and headers, cut into names
    for number, line in enumerate(lines, 1):
        row = _row(number, line, _COMMENT.sub("", line), delimiter)
        if row.has_numbers():
            rows.append(row)
        elif line.strip():
            captions.append(caption := _caption(number, line))
            if rows and row.cells and not _named_columns(caption):
                rows.append(row)  # refused below, unless a header follows
    if not rows:
        raise ValueError("it has no rows of numbers, separated by commas, semicolons or tabs")
    if header := _header(captions, rows):
        columns, width = _named_columns(header), len(header.cells)
        rows = _rows_under(header, columns, rows)
    else:
        columns, width = _unnamed_columns(captions, rows), len(rows[0].cells)
    _require_even(rows, width, delimiter)
    table = np.array([[_finite(row, *column) for column in columns.items()] for row in rows])
    return table[:, :2], table[:, 2] if "speed" in columns else None


def _delimiter(lines: list[str]) -> str:
    """The delimiter of a row in the middle, where titles and notes are least likely."""
    filled = [content for line in lines if (content := _COMMENT.sub("", line).strip())]
    middle = filled[len(filled) // 2] if filled else ""
    return next((mark for mark in ";|\t," if mark in middle.replace(",\t", ",")), " ")


def _row(number: int, text: str, content: str, delimiter: str) -> _Row:
    reader = csv.reader([content.strip("\r ")], delimiter=delimiter, skipinitialspace=True)
    cells = [cell.strip() for cell in next(reader, [])]
    width = len(cells)
    while cells and not cells[-1]:
        cells.pop()
    return _Row(number, text, cells, width)


def _caption(number: int, text: str) -> _Row:
    """A line as column names: in lower case, each joined to its unit, without punctuation."""
    content = _PREAMBLE.sub("", text.replace("#", ""))
    content = re.sub(r" (?=[\[(])", "", re.sub(" +", " ", content))
    row = _row(number, text, content, _delimiter([content]))
    return row._replace(cells=[re.sub(r"[\W_]", "", cell.lower()) for cell in row.cells])


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def _finite(row: _Row, name: str, column: int) -> float:
    if (value := row.value(column)) is None or not math.isfinite(value):
        cell = row.cells[column] if column < len(row.cells) else ""
        raise row.error(f"{name} must be a number, not {cell[:40]!r}")
    return value


def _named_columns(caption: _Row) -> dict[str, int]:
    """The columns of x, y and perhaps speed; none unless the line names both x and y."""
    found = {
        key: caption.cells.index(name)
        for key, spellings in _COLUMN_NAMES.items()
        for name in reversed(spellings)
        if name in caption.cells
    }
    return found if "x" in found and "y" in found else {}


def _header(captions: list[_Row], rows: list[_Row]) -> _Row | None:
    """The line that names x and y and best fits the rows. Others may be repeats, or prose."""
    width = statistics.median_high(row.width for row in rows)
    doubts = [(one, _doubt(one, width)) for one in captions if _named_columns(one)]
    headers = [one for one, doubt in doubts if not doubt]
    if doubts and not headers:
        raise doubts[0][0].error(f"{doubts[0][1]}; {_ADD_A_HEADER}")
    for other in headers[1:]:
        if any(_named_columns(other)[key] != _named_columns(headers[0])[key] for key in "xy"):
            raise other.error(f"it puts x and y in other columns than line {headers[0].number}")
    return max(headers, key=lambda one: len(one.cells) == width, default=None)


def _doubt(caption: _Row, width: int) -> str | None:
    """Why the names of this line may not stand over the columns of rows that wide."""
    names, columns = caption.cells, _named_columns(caption)
    if any(names.count(names[column]) > 1 for column in columns.values()):
        return "it names a column twice"
    if len(names) > width and max(columns.values()) >= len(columns):
        return f"it has {len(names)} names, and the rows have {width} values"
    first, last = sorted((columns["x"], columns["y"]))
    is_spaced = not any(mark in caption.text for mark in ";|\t,")
    if is_spaced and not {"z", "zm"} >= set(names[first + 1 : last]):
        return "the words between x and y may or may not be columns"
    return None


def _rows_under(header: _Row, columns: dict[str, int], rows: list[_Row]) -> list[_Row]:
    """Drop the titles and the row of units. No row that could be a point is dropped."""
    for row in rows:
        if row.number < header.number and any(
            None not in map(row.value, pair) for pair in ((0, 1), (columns["x"], columns["y"]))
        ):
            raise row.error(
                f"it may be a point or a title, above the header on line {header.number}; put "
                "the header first"
            )
    under = [row for row in rows if row.number > header.number]
    start = next((index for index, row in enumerate(under) if row.has_numbers()), None)
    if start is None:
        raise header.error("there are no rows of numbers under this header")
    return under[start:]


def _unnamed_columns(captions: list[_Row], rows: list[_Row]) -> dict[str, int]:
    """Take x and y from the first two columns, unless something speaks against it."""
    first, width = rows[0], len(rows[0].cells)
    for caption in captions:
        if caption.number < first.number and len(caption.cells) == width:
            _require_x_first(caption)
    if first.cells == list(map(str, range(width))) and len(rows) > 1 and "." in rows[1].text:
        raise first.error(f"it may be a point or the columns' numbers; {_ADD_A_HEADER}")
    if width < 3 or len(rows) < 3:
        return {"x": 0, "y": 1}
    table = [[row.value(column) for column in range(min(width, 16))] for row in rows]
    steps = np.diff(np.array(table, np.float64), axis=0)
    rises, more_vary = (steps[:, 0] > 0).all(), (np.abs(steps[:, 2:]) > 0).any()
    if rises and width == 7:
        return _RACE_LINE_COLUMNS
    if rises or (more_vary and (steps[:, 0] >= 0).all()):
        raise first.error(f"the first column never falls, so it may not be x; {_ADD_A_HEADER}")
    if more_vary and not steps[:, 1].any():
        raise first.error(f"the second column never changes, so it may not be y; {_ADD_A_HEADER}")
    return {"x": 0, "y": 1}


def _require_x_first(caption: _Row) -> None:
    """Refuse unknown names such as `lap, px, py`, whose x and y are not the first two."""
    names = caption.cells[:64]
    twins = [
        (index, names.index(twin))
        for index, name in enumerate(names)
        if "x" in name and (twin := name.replace("x", "y")) in names
    ]
    if twins and (0, 1) not in twins:
        raise caption.error("x and y seem not to be the first two columns; name them x_m and y_m")


def _require_even(rows: list[_Row], width: int, delimiter: str) -> None:
    """Refuse a row whose values may have moved into other columns."""
    numbers = [sum(_number(cell) is not None for cell in row.cells) for row in rows]
    usual = statistics.median_high(numbers)
    for row, count in zip(rows, numbers, strict=True):
        if len(row.cells) > width:
            raise row.error(
                f"it has {len(row.cells)} values where {width} are expected; with decimal commas, "
                "separate values by semicolons"
            )
        if delimiter == " " and count == len(row.cells) < usual:
            raise row.error(f"it has {count} of {usual} values, and spaces do not show which")
