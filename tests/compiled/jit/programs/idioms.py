"""Idioms of card games, grid worlds and particle games."""

import dataclasses
import enum
from collections import namedtuple

import numpy as np

Cell = namedtuple("Cell", "row column")


class Step(Cell):
    def __add__(self, other):
        return Step(self[0] + other[0], self[1] + other[1])

    def __rmul__(self, times):
        return Step(times * self.row, times * self.column)


class Capped(Cell):
    def __new__(cls, row, column):
        return super().__new__(cls, row or 1, column)


class Deck:
    def __init__(self, top):
        self.cards = [top, 2, 1]

    def __len__(self):
        return len(self.cards)

    def __getitem__(self, at):
        return self.cards[at]


class Side(enum.IntEnum):
    LEFT = 0
    RIGHT = 1

    def __neg__(self):
        return Side(1 - self)

    def __bool__(self):
        return True


class Wall(enum.IntFlag):
    NORTH = 1
    EAST = 2
    SOUTH = 4


@dataclasses.dataclass
class Stock:
    wood: int = 0
    gold: float = 0.5


@dataclasses.dataclass
class Town:
    stock: Stock
    roads: list


def joining_arrays(n):
    parts = [n, [1, 2]]
    parts.append(np.ones(2))
    return (
        np.hstack(parts),
        np.hstack([n, *[np.arange(2) for _ in range(n)]]),
        np.r_[n, np.ones(2), 1:n],
        np.c_[np.ones(2), np.arange(2) * n],
    )


def views_and_masks(n):
    side = None if n > 20 else Side(n % 2)
    grid = np.arange(6.0).reshape(2, 3)
    diagonals = grid.diagonal(), np.diag(grid, 1), grid.diagonal(-1), grid.diagonal(n)
    grid += n
    shares = np.divide(1, grid, out=np.zeros((2, 3)), where=grid > 0)
    return np.concatenate([np.eye(2)[side], [n]]), diagonals, shares


def enums(n):
    side, walls = Side["LEFT" if n % 2 else "RIGHT"], Wall.NORTH
    if n > 1:
        walls |= Wall.SOUTH
    opened = walls & ~Wall.NORTH
    return -side, bool(side), Wall.SOUTH in walls, Wall.NORTH in opened, int(~walls), opened


def fields_by_name(n):
    stock, name = Stock(n), ["wood", "gold", "salt"][n % 3]
    if n % 3 < 2:
        setattr(stock, name, getattr(stock, name) + 1)
    town = Town(stock, [n, 2])
    return (
        getattr(stock, name, -1),
        dataclasses.astuple(town),
        dataclasses.asdict(stock),
        Cell(n, 1)._asdict(),
    )


def a_tuple_that_grows(n):
    bets, path = (), ((0, 0),)
    for at in range(n):
        bets += (at % 2,)
        path = path + ((at, 1),)  # noqa: RUF005
    return bets, path, bets == (0, 1), {(): 1, (0, 1, 0): 2, (0, 1, 0, 1, 0): 3}.get(bets)


def keys_as_sets(n):
    held, wanted = {9: 1, n: 2, 17: 3}, {1, 2, 9}
    keys = held.keys()
    return keys & wanted, keys | wanted, keys - wanted, wanted - keys, keys & {n: 0}.keys()


def special_methods(n):
    step, deck = Step(n, 1), Deck(n)
    joined = (0,) + step  # noqa: RUF005
    return 2 * step, step + Cell(1, 1), joined, np.ones(2) * step, sorted(deck), 5 in deck
