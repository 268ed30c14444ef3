"""Statements, numbers, functions and classes."""

import abc
import contextlib
import copy
import enum
import functools
import math
from collections import namedtuple
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import NamedTuple


def integers(n):
    k = n - 4
    return (
        k // 3,
        k % 3,
        k % -3,
        -k // 2,
        k**2,
        (n + 1) ** -2,
        k << 2,
        k >> 1,
        ~k,
        k & 6,
        divmod(k, 5),
    )


def powers(n):
    return 2**n, 2.0 ** (n - 4), 0.9**n, n**0.5, pow(n, 3), (-1) ** n, 10 ** (n % 3)


def a_negative_power_that_varies(n):
    return (n + 1) ** -n, 2 ** -(n - 4)


def floats(n):
    x = n * 0.75 - 2.5
    return (
        x // 0.4,
        x % -0.4,
        round(x),
        round(x / 7, 2),
        int(x),
        math.floor(x),
        math.ceil(x),
        abs(x),
    )


def division_by_zero(n):
    return 1 / (n - 1), 1 // (n - 2), 1.5 % (n - 3)


def not_a_number(n):
    return int(math.nan if n == 1 else math.inf if n == 2 else 1.5)


def maths(n):
    return (
        math.sqrt(n - 1),
        math.log(n - 1),
        math.atan2(n, 2),
        math.hypot(n, 1),
        math.gcd(n, 6),
        math.dist((0, n), (1, 1)),
        math.comb(n, 2),
        math.exp(-n),
        math.isclose(n, 2),
        math.copysign(1, n - 4),
    )


def unassigned(n):
    for i in range(n):
        if i == 2:
            slot = i
    return slot


def loops(n):
    found, i = [], 0
    while True:
        i += 1
        if i % 2:
            continue
        if i > n:
            break
        for j in range(i, 0, -2):
            if j == 6:
                break
            found.append((i, j))
        else:
            found.append((i, -1))
    while n > 3:
        n -= 3
        if n == 7:
            break
    else:
        n = -n
    return found, n, i


def changing_kinds(n):
    best, total = None, 0
    for i in range(n):
        total += i / 2 if i % 2 else i
        if best is None or i % 5 > best % 5:
            best = i
    word = "many" if n > 4 else n
    return best, total, word, n or None, n and 2.5, 1 < n <= 5 != n


def unpacking(n):
    first, *rest = range(n + 1)
    (a, b), c = (n, n + 1), [1, 2]
    a, b = b, a + b
    x = y = [n]
    x.append(1)
    return first, rest, a, b, c, y, [*rest, *c], (*c, n), (z := n * 2) + z


def _spread(first, /, second=2, *more, scale=1, **named):
    return (first + second + sum(more)) * scale, len(named)


def arguments(n):
    return (
        _spread(n),
        _spread(n, 1, 2, 3, scale=2),
        _spread(*(n, 1), extra=1),
        _spread(n, second=5),
        _spread(n, **{"scale": 3}),
    )


def spreading_a_list(n):
    pair = [i + n for i in range(2)]
    place = (n, 1) if n else None
    return (
        _spread(*place, 4),
        Point(*pair),
        _fibonacci(*pair[:1]),
        math.hypot(*pair),
        list(_neighbours(*pair, 9)),
    )


def _fibonacci(k):
    return k if k < 2 else _fibonacci(k - 1) + _fibonacci(k - 2)


def recursion(n):
    seen = set()

    def fill(at):
        if 0 <= at < n and at not in seen:
            seen.add(at)
            fill(at + 2)
            fill(at - 3)

    fill(0)
    return _fibonacci(n), seen


def _deeper(k):
    return _deeper(k + 1) + 1 if k else 0


def endless_recursion(n):
    return _deeper(n)


def closures(n):
    count = 0

    def bump(by=1):
        nonlocal count
        count += by + n

    for i in range(n):
        bump(i)
    scale = lambda x, k=n: x * k + count
    bump()
    return (
        count,
        scale(2),
        functools.partial(_spread, n)(4),
        functools.reduce(lambda a, b: a * 2 + b, range(n), 1),
    )


def _neighbours(x, y, size):
    for dx, dy in ((0, 1), (1, 0), (0, -1), (-1, 0)):
        if 0 <= x + dx < size and 0 <= y + dy < size:
            yield x + dx, y + dy
    yield from [(x, y)]


def generators(n):
    evens = (i for i in range(n) if i % 2 == 0)
    return (
        list(_neighbours(1, 1, n)),
        sum(evens),
        next((i for i in range(n) if i > 3), None),
        [(i, j) for i in range(n) for j in range(i) if (i + j) % 5 == 0],
    )


def exceptions(n):
    log = []
    for i in range(n):
        try:
            log.append([10, 20][i] // i)
        except ZeroDivisionError:
            log.append(-1)
        except (IndexError, KeyError):
            if i == 12:
                raise
            continue
        else:
            log.append(-2)
        finally:
            log.append(i)
    assert n != 5, f"{n} is five"
    if n == 3:
        raise NotImplementedError(f"no {n}")
    return log


def suppressing(n):
    items = [1, 2]
    with contextlib.suppress(ValueError):
        items.remove(n)
    return items


class Suit(enum.Enum):
    CLUBS, HEARTS, SPADES = "c", "h", "s"

    @property
    def is_red(self):
        return self is Suit.HEARTS


class Turn(enum.IntEnum):
    LEFT, AHEAD, RIGHT = -1, 0, 1

    def mirrored(self):
        return Turn(-self)


class Heading(enum.Enum):
    NORTH, EAST = (0, 1), (1, 0)


def enums(n):
    suit, turn = list(Suit)[n % 3], Turn(n % 3 - 1)
    dx, dy = (Heading.NORTH if n % 2 else Heading.EAST).value
    return (
        suit,
        suit.name,
        suit.value,
        suit.is_red,
        turn.mirrored(),
        turn + 1,
        turn is Turn.LEFT,
        Suit("h"),
        dx,
        dy,
        len(Suit),
        suit in (Suit.CLUBS, Suit.SPADES),
        Suit["CLUBS"],
        {s: i for i, s in enumerate(Suit)}[suit],
        Turn(n // 8),
    )


def matching(n):
    match (n % 2, Turn(n % 3 - 1)):
        case (0, Turn.LEFT):
            return "even"
        case (1, turn) if turn > 0:
            return turn
        case (0 | 1, Turn.AHEAD):
            return 1.5
    return None


class Unit(abc.ABC):
    armour = 1

    def __init__(self, health, target=None):
        self._health, self.target, self.__secret = health, target, 7

    @property
    def health(self):
        return self._health

    @health.setter
    def health(self, value):
        self._health = max(value, 0)

    @abc.abstractmethod
    def damage(self): ...

    def attack(self):
        if self.target:
            self.target.health -= self.damage() - self.target.armour + self.__secret % 2

    @classmethod
    def fresh(cls):
        return cls(10)

    @staticmethod
    def gap(first, second):
        return abs(first.health - second.health)


class Archer(Unit):
    def damage(self):
        return 3


class Knight(Archer):
    armour = 2

    def __init__(self, health, *, lance=1):
        super().__init__(health * 2)
        self.lance = lance

    def damage(self):
        return super().damage() + self.lance


def inheritance(n):
    army = [Archer.fresh() if i % 3 else Knight(i, lance=n) for i in range(n)]
    for unit, other in zip(army, army[1:] + army[:1]):
        unit.target = other
    for unit in army:
        unit.attack()
    return [
        (
            u.health,
            isinstance(u, Knight),
            type(u) is Archer,
            hasattr(u, "lance"),
            Unit.gap(u, u.target),
            getattr(u, "lance", 0),
            type(u).__name__,
        )
        for u in army
    ]


@dataclass
class Ship:
    x: float = 0
    cargo: list = field(default_factory=list)
    escort: "Ship | None" = None

    def __post_init__(self):
        self.cargo.append(0)


@dataclass(frozen=True, order=True, slots=True)
class Card:
    rank: int
    suit: str = "s"


def identity(n):
    ships = [Ship(i) for i in range(n + 2)]
    ships[0], ships[1] = ships[1], ships[0]
    gone = ships.pop()
    ships[0].escort = gone
    gone.x += 0.5
    twin = Ship(1)
    return ships, twin == ships[0], twin is ships[0], twin in ships, ships[0].escort is gone


def dataclasses(n):
    cards = [Card(i * 5 % 7, "sh"[i % 2]) for i in range(n)]
    return (
        sorted(cards),
        max(cards, default=None),
        len(set(cards + cards)),
        Card(5, "h") in cards,
        replace(Card(n), suit="c"),
        {c: 1 for c in cards}.get(Card(0)),
    )


def copies(n):
    ship = Ship(n, [n], Ship())
    shallow, deep = copy.copy(ship), copy.deepcopy(ship)
    ship.cargo.append(5)
    ship.escort.x = 3
    grid = [[0] * 2 for _ in range(n)]
    other = copy.deepcopy(grid)
    for row in grid:
        row[0] = 1
    return shallow, deep, other


class Vector:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __mul__(self, k):
        return Vector(self.x * k, self.y * k)

    __rmul__ = __mul__

    def __neg__(self):
        return -1 * self

    def __eq__(self, other):
        return isinstance(other, Vector) and (self.x, self.y) == (other.x, other.y)

    def __hash__(self):
        return hash((self.x, self.y))

    def __lt__(self, other):
        return self.x < other.x

    def __iter__(self):
        yield self.x
        yield self.y

    def __len__(self):
        return 2

    def __getitem__(self, at):
        return (self.x, self.y)[at]


def operators(n):
    v = Vector(n, 1) + 0.5 * Vector(2, n)
    v += -Vector(1, 1)
    x, y = v
    return (
        x,
        y,
        v != Vector(n, 0),
        tuple(min(v, Vector(2, 2))),
        Vector(1, 1) in {Vector(n, 1)},
        v[n % 2],
        list(v),
    )


Point = namedtuple("Point", "x y")


class Bid(NamedTuple):
    price: float
    who: int = -1

    def doubled(self):
        return self._replace(price=2 * self.price)


def named_tuples(n):
    point, space = Point(n, y=2), SimpleNamespace(a=n)
    space.a += 1
    return (
        point.x,
        point == (n, 2),
        Bid(n).doubled(),
        max([Bid(2.0, 0), Bid(n, 1)]).who,
        space.a,
        Point(*point)._replace(x=1),
    )


def words(n):
    name = f"agent_{n}"
    group, number = name.split("_")
    return (
        name,
        int(number),
        group.upper(),
        name[-1],
        name[1:4],
        "_1" in name,
        name.startswith("ag"),
        "-".join(str(i) for i in range(n)),
        f"{n / 3:.2f}|{n:>3}",
        name < "agent_3",
        "ab" * n,
        ord(name[0]),
        chr(97 + n),
        name.replace("a", "b"),
        "%d!" % n,
        f"{(n, n / 2, None, -0.0)} {1.0 - n}",
        "NESW".index("ES"[n % 2]),
    )
