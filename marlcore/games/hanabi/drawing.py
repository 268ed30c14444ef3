"""The picture of a game of Hanabi, as an onlooker or a player sees it."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from marlcore._ext.games.hanabi.core import MOVE_KINDS
from marlcore.games import canvas as paint
from marlcore.games.canvas import Canvas, Color
from marlcore.games.hanabi.tables import is_over
from marlcore.games.hanabi.variants import Variant

SUITS = (paint.RED, paint.YELLOW, paint.GREEN, paint.WHITE, paint.BLUE)
SUIT_NAMES = ("red", "yellow", "green", "white", "blue")
#: Each digit as a path through a grid that is 2 wide and 4 high: an x and a y for each point.
DIGITS = (
    "00 04 24 20 00", "03 14 10", "04 24 22 02 00 20", "04 24 22 02 22 20 00", "04 02 22 24 20",
    "24 04 02 22 20 00", "24 04 00 20 22 02", "04 24 10", "02 04 24 20 00 02 22",
    "22 02 04 24 20 00",
)  # fmt: skip
# Cards lie one unit apart. The board is at x < 0, the hands at x > 0, and the top edge at y = 0.
BOARD_LEFT, BOARD_HEIGHT, SEAT_HEIGHT, PIXELS_PER_UNIT = -5.6, 6.2, 2.0, 44


def draw_table(variant: Variant, table: Any, viewer: int | None = None) -> np.ndarray:
    """`table` is one record of `tables.TABLE`. The seat `viewer` has its cards face down."""
    right = variant.hand_size + 2.3
    height = max(BOARD_HEIGHT, SEAT_HEIGHT * variant.players + 0.2)
    size = 16 * round(max(right - BOARD_LEFT, height) * PIXELS_PER_UNIT / 16)
    canvas = Canvas((BOARD_LEFT, -height), (right, 0), size)
    _draw_board(canvas, variant, table)
    for seat in range(variant.players):
        y = -0.9 - SEAT_HEIGHT * seat
        moving = seat == table["turn"] and not is_over(variant, table)
        canvas.rectangle((0, y - 1.15), (right - 0.2, y + 0.7), paint.FIELD)
        if moving:
            canvas.disc((0.4, y), 0.3, paint.ORANGE)
        _number(canvas, 0.4, y, 0.3, seat, paint.BACKGROUND if moving else paint.GREY)
        _draw_hand(canvas, variant, table, seat, y, seat == viewer)
        if table["last"]["kind"] != MOVE_KINDS["none"] and table["last"]["player"] == seat:
            _draw_last_move(canvas, table["last"], right - 0.8, y)
    return canvas.image


def _draw_board(canvas: Canvas, variant: Variant, table: Any) -> None:
    """The fireworks, each with its discards beneath it; then the deck, the tokens and the lives."""
    rank_starts = np.cumsum(variant.copies)[:-1]
    discarded = table["discarded"][: len(variant.deck)].reshape(variant.colors, -1)
    for color, suit in enumerate(SUITS[: variant.colors]):
        x, height = BOARD_LEFT + 0.75 + color, int(table["fireworks"][color])
        if height:
            _card(canvas, x, -0.9, 1, suit, height)
        else:
            canvas.rectangle((x - 0.4, -1.45), (x + 0.4, -0.35), suit, 0.2)
        for rank, flags in enumerate(np.split(discarded[color], rank_starts)):
            for copy in range(flags.sum()):
                _card(canvas, x + 0.3 * (copy - 1), -1.9 - 0.5 * rank, 0.34, suit, rank + 1)
    _card(canvas, BOARD_LEFT + 0.75, -5.2, 1.1, paint.GREY, len(variant.deck) - int(table["drawn"]))
    for y, count, most, shade in (
        (-4.9, table["tokens"], variant.max_information_tokens, paint.CYAN),
        (-5.5, table["lives"], variant.max_life_tokens, paint.PINK),
    ):
        pitch = 3.7 / max(most, 8)
        for i in range(most):
            center = (BOARD_LEFT + 1.7 + pitch * i, y)
            canvas.disc(center, 0.4 * pitch, shade if i < count else paint.GRID)


def _draw_hand(
    canvas: Canvas, variant: Variant, table: Any, seat: int, y: float, is_hidden: bool
) -> None:
    """Under each card are the colours and ranks that its holder's hints leave possible."""
    last = table["last"]
    hinted = last["kind"] >= MOVE_KINDS["color"] and last["target"] == seat
    for slot, card in enumerate(table["hands"][seat][: table["held"][seat]]):
        x = 1.4 + slot
        if hinted and last["touched"] >> slot & 1:
            canvas.rectangle((x - 0.48, y - 0.63), (x + 0.48, y + 0.63), paint.PURPLE)
        if is_hidden:
            canvas.rectangle((x - 0.4, y - 0.55), (x + 0.4, y + 0.55), paint.GREY)
        else:
            _card(canvas, x, y, 1, SUITS[card["color"]], int(card["rank"]) + 1)
        for color, suit in enumerate(SUITS[: variant.colors]):
            if card["possible_colors"] >> color & 1:
                canvas.disc((x + 0.17 * (color - 2), y - 0.74), 0.065, suit)
        for rank in range(variant.ranks):
            if card["possible_ranks"] >> rank & 1:
                shade = paint.WHITE if card["rank_told"] else paint.GREY
                _number(canvas, x + 0.17 * (rank - 2), y - 0.97, 0.18, rank + 1, shade)


def _draw_last_move(canvas: Canvas, move: Any, x: float, y: float) -> None:
    """A hint in a ring; or a card, with a tick if it scored, a cross if it failed, else a dash."""
    kind, suit, rank = move["kind"], SUITS[move["color"]], int(move["rank"]) + 1
    if kind >= MOVE_KINDS["color"]:
        canvas.ring((x, y), 0.36, paint.PURPLE, 3)
        if kind == MOVE_KINDS["color"]:
            canvas.disc((x, y), 0.22, suit)
        else:
            _number(canvas, x, y, 0.34, rank, paint.WHITE)
        return
    _card(canvas, x, y, 0.7, suit, rank)
    y -= 0.75
    if kind == MOVE_KINDS["discard"]:
        canvas.line((x - 0.2, y), (x + 0.2, y), paint.GREY, 3)
    elif move["scored"]:
        canvas.line((x - 0.2, y), (x - 0.05, y - 0.15), paint.GREEN, 3)
        canvas.line((x - 0.05, y - 0.15), (x + 0.22, y + 0.17), paint.GREEN, 3)
    else:
        canvas.cross((x, y), 0.16, paint.RED, 3)


def _card(canvas: Canvas, x: float, y: float, scale: float, color: Color, number: int) -> None:
    across, up = 0.4 * scale, 0.55 * scale
    canvas.rectangle((x - across, y - up), (x + across, y + up), color)
    _number(canvas, x, y, max(0.45 * scale, 0.22), number, paint.BACKGROUND)


def _number(canvas: Canvas, x: float, y: float, height: float, number: int, color: Color) -> None:
    """A whole number, centred on a point."""
    text, unit = str(number), height / 4
    for place, digit in enumerate(text):
        left = x + unit * (3 * place - 1.5 * len(text) + 0.5)
        points = DIGITS[int(digit)].split()
        path = [(left + unit * int(p[0]), y + unit * (int(p[1]) - 2)) for p in points]
        for start, end in pairwise(path):
            canvas.line(start, end, color, max(1, 0.6 * unit / canvas.pixel))
