"""`self.rng`. These methods run as they are under `compile=False`, and are compiled otherwise."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from marlcore._ext.callback_game import draw_below, draw_normal, draw_unit
from marlcore.compiled.jit.errors import GameCodeError

_DIRECT_COUNT = 32  # events that are drawn one by one; more are halved first
_SETUP = (
    "self.rng belongs to one env, and setup runs once for all. Draw in reset; or for what all envs "
    "share, use np.random.default_rng(seed) with a seed among the settings"
)


def _is_one(value: Any) -> bool:
    return not hasattr(value, "__len__")


def _require(is_right: Any, problem: str) -> None:
    if not (is_right if _is_one(is_right) else is_right.all()):
        raise ValueError(problem)


def _numbers(value: Any) -> Any:
    return value if _is_one(value) else np.asarray(value)


def _drawn(draw: Callable[..., Any], size: Any, dtype: Any, first: Any = 0, second: Any = 0) -> Any:
    """`draw(first, second)`: once, or for each entry of `size` or else of the parameters."""
    if size is None and _is_one(first) and _is_one(second):
        return draw(first, second)
    values = np.empty(np.add(first, second).shape if size is None else size, dtype)
    flat = values.reshape(-1)
    firsts = first if _is_one(first) else np.full(values.shape, first).ravel()
    seconds = second if _is_one(second) else np.full(values.shape, second).ravel()
    for i in range(len(flat)):
        flat[i] = draw(
            firsts if _is_one(first) else firsts[i], seconds if _is_one(second) else seconds[i]
        )
    return values


class Stream:
    """One env's random numbers, with the arguments and refusals of NumPy's Generator."""

    def __init__(self, state: np.ndarray) -> None:
        self.state = state

    def random(self, size: Any = None, dtype: Any = np.float64) -> Any:
        """A float from 0 up to 1."""
        if np.dtype(dtype) == np.float32:  # rounding must not reach 1
            return _drawn(lambda *_: np.float32(draw_below(self.state, 2**24) / 2**24), size, dtype)
        return _drawn(lambda *_: draw_unit(self.state), size, dtype)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        span = _numbers(high) - _numbers(low)
        _require(span >= 0, "rng.uniform needs a low that is not above high")
        _require(span < math.inf, "rng.uniform needs finite bounds")
        return _drawn(lambda least, width: least + width * self.random(), size, float, low, span)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64) -> Any:
        return _drawn(lambda *_: draw_normal(self.state), size, dtype)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        _require_scale(scale)
        return _drawn(
            lambda mean, spread: mean + spread * draw_normal(self.state), size, float, loc, scale
        )

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        _require_scale(sigma)
        return _drawn(
            lambda own, spread: math.exp(self.normal(own, spread)), size, float, mean, sigma
        )

    def standard_exponential(self, size: Any = None) -> Any:
        return _drawn(lambda *_: -math.log1p(-draw_unit(self.state)), size, float)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        _require_scale(scale)
        return _drawn(lambda own, _: float(own) * self.standard_exponential(), size, float, scale)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        _require_scale(scale)
        draw = lambda mean, spread: mean + self.exponential(spread) - self.exponential(spread)
        return _drawn(draw, size, float, loc, scale)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        _require_scale(scale)
        draw = lambda mean, spread: mean - spread * math.log(self.exponential() + 1e-300)
        return _drawn(draw, size, float, loc, scale)

    def triangular(self, left: float, mode: float, right: float, size: Any = None) -> Any:
        _require(
            left <= mode <= right and left < right, "rng.triangular needs left <= mode <= right"
        )

        def draw(*_: Any) -> float:
            area = self.random() * (right - left)
            if area <= mode - left:
                return left + math.sqrt(area * (mode - left))
            return right - math.sqrt((right - left - area) * (right - mode))

        return _drawn(draw, size, float)

    def standard_gamma(self, shape: Any, size: Any = None) -> Any:
        return self.gamma(shape, 1.0, size)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        _require(_numbers(shape) >= 0, "rng.gamma needs a shape that is not negative")
        _require_scale(scale)
        return _drawn(
            lambda own, spread: _gamma(self, float(own)) * spread, size, float, shape, scale
        )

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        _require((_numbers(a) > 0) & (_numbers(b) > 0), "rng.beta needs a and b above 0")
        return _drawn(lambda x, y: _beta(self, float(x), float(y)), size, float, a, b)

    def dirichlet(self, alpha: Any, size: Any = None) -> np.ndarray:
        weights = np.asarray(alpha, float)
        _require((weights >= 0).all() and weights.sum() > 0, "rng.dirichlet needs alpha above 0")
        values = np.zeros((*_as_shape(size), len(weights)))
        for row in values.reshape(-1, len(weights)):
            left = 1.0
            for i in range(len(row)):
                rest = weights[i + 1 :].sum()
                if weights[i] > 0:
                    row[i] = left * _beta(self, float(weights[i]), float(rest)) if rest else left
                    left -= row[i]
        return values

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        _require(
            (_numbers(lam) >= 0) & (_numbers(lam) < 9e18), "rng.poisson needs a lam from 0 to 9e18"
        )
        return _drawn(lambda own, _: _poisson(self, float(own)), size, int, lam)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        _require(_numbers(n) >= 0, "rng.binomial needs an n that is not negative")
        _require((_numbers(p) >= 0) & (_numbers(p) <= 1), "rng.binomial needs a p from 0 to 1")
        return _drawn(lambda count, own: _binomial(self, int(count), float(own)), size, int, n, p)

    def geometric(self, p: Any, size: Any = None) -> Any:
        _require((_numbers(p) > 0) & (_numbers(p) <= 1), "rng.geometric needs a p above 0, up to 1")

        def draw(own: float, _: Any) -> int:
            return 1 if own == 1 else 1 + int(min(self.exponential() / -math.log1p(-own), 9e18))

        return _drawn(draw, size, int, p)

    def multinomial(self, n: int, pvals: Any, size: Any = None) -> np.ndarray:
        chances = np.asarray(pvals, float)
        is_sound = (chances >= 0).all() and chances.max() <= 1 and chances[:-1].sum() <= 1 + 1e-12
        _require(n >= 0 and is_sound, "rng.multinomial needs an n from 0, and pvals that sum to 1")
        values = np.zeros((*_as_shape(size), len(chances)), int)
        for row in values.reshape(-1, len(chances)):
            left, rest = int(n), 1.0
            for i in range(len(row) - 1):
                row[i] = _binomial(
                    self, left, min(float(chances[i]) / rest, 1.0) if rest > 0 else 0.0
                )
                left, rest = left - int(row[i]), rest - float(chances[i])
            row[-1] = left
        return values

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        """An integer from `low` up to `high`, or from 0 up to `low`."""
        if isinstance(dtype, bool):  # `endpoint` as the fourth argument
            return self.integers(low, high, size, np.int64, dtype)

        def draw(first: Any, last: Any) -> int:
            least, count = int(first), int(last) - int(first) + endpoint
            if count <= 0:
                raise ValueError("rng.integers has no number to draw from: high is not above low")
            if np.dtype(dtype) != np.int64:
                bounds = (
                    (0, 1)
                    if np.dtype(dtype) == np.bool_
                    else (np.iinfo(dtype).min, np.iinfo(dtype).max)
                )
                _require(
                    bounds[0] <= least and least + count - 1 <= bounds[1],
                    "rng.integers has bounds beyond its dtype",
                )
            return least + draw_below(self.state, count)

        return (
            _drawn(draw, size, dtype, 0, low)
            if high is None
            else _drawn(draw, size, dtype, low, high)
        )

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        """An entry of `a`, or of `range(a)`, with the probabilities `p` if they are given."""
        _require(axis == 0, "rng.choice draws along the first axis")
        count = len(range(a)) if _is_one(a) else len(a)
        weights = None if p is None else _probabilities(p, count)
        if size is None:
            at = _position(self, count, weights)
            return at if _is_one(a) else a[at]
        left = np.ones(count) if weights is None else weights.copy()
        chosen = np.empty(size, np.int64)
        flat = chosen.reshape(-1)
        for i in range(len(flat)):
            flat[i] = _position(self, count, left)
            if not replace:
                left[flat[i]] = 0
        return chosen if _is_one(a) else _picked(a, chosen)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Put the items of a list, or an array's entries along an axis, in a random order."""
        items = np.moveaxis(x, axis, 0) if isinstance(x, np.ndarray) else x
        for i in range(len(items) - 1, 0, -1):
            other = draw_below(self.state, i + 1)
            if isinstance(items, np.ndarray) and items.ndim > 1:
                items[i], items[other] = items[other].copy(), items[i].copy()
            else:
                items[i], items[other] = items[other], items[i]

    def permutation(self, x: Any, axis: int = 0) -> Any:
        values = np.arange(x) if _is_one(x) else _picked(x, np.arange(len(x)))
        self.shuffle(values, axis)
        return values


def _picked(items: Any, places: np.ndarray) -> Any:
    """Those items, as an array if they are numbers or rows of them, and otherwise as a list."""
    if isinstance(items, np.ndarray) or holds_numbers(items):
        return np.asarray(items)[places]
    return [items[at] for at in places]


def holds_numbers(items: Any) -> bool:
    """The translator answers this from the kinds of the items."""
    if isinstance(items, list | tuple | range):
        return all(map(holds_numbers, items))
    return isinstance(items, int | float | np.number | np.bool_ | np.ndarray)


def _as_shape(size: Any) -> Any:
    return () if size is None else (size,) if _is_one(size) else size


def _require_scale(scale: Any) -> None:
    _require(np.logical_not(_numbers(scale) < 0), "a scale of self.rng cannot be negative")


def _probabilities(p: Any, count: int) -> np.ndarray:
    given = np.asarray(p)
    _require(
        given.ndim == 1 and len(given) == count, "rng.choice needs a probability for each choice"
    )
    weights = given.astype(float)
    _require(weights >= 0, "rng.choice has a probability that is negative or NaN")
    slack = 3.5e-4 if given.dtype == np.float32 else 1.5e-8  # the roots of their precisions
    _require(abs(weights.sum() - 1) <= slack, "rng.choice needs probabilities that sum to 1")
    return weights


def _position(rng: Stream, count: int, weights: Any) -> int:
    """An index below `count`, in proportion to `weights` if there are any."""
    if count <= 0:
        raise ValueError("rng.choice has nothing to choose from")
    if weights is None:
        return draw_below(rng.state, count)
    total, last = 0.0, -1
    for i in range(count):
        total += float(weights[i])
        last = i if weights[i] > 0 else last
    if last < 0:
        raise ValueError("rng.choice has nothing left to choose from")
    left = total * draw_unit(rng.state)
    for i in range(last):
        left -= float(weights[i])
        if left < 0:
            return i
    return last


def _log_gamma(rng: Stream, shape: float) -> float:
    """The log of a gamma variate, by the method of Marsaglia and Tsang (2000)."""
    log = 0.0 if shape >= 1 else -rng.standard_exponential() / shape
    d = shape + (shape < 1) - 1 / 3
    while True:
        x = draw_normal(rng.state)
        root = 1 + x / math.sqrt(9 * d)
        if root > 0:
            v = root * root * root
            if -rng.standard_exponential() < x * x / 2 + d * (1 - v + math.log(v)):
                return log + math.log(d * v)


def _gamma(rng: Stream, shape: float) -> float:
    return math.exp(_log_gamma(rng, shape)) if 0 < shape < math.inf else shape


def _beta(rng: Stream, a: float, b: float) -> float:
    odds = _log_gamma(rng, a) - _log_gamma(rng, b)
    return 1 / (1 + math.exp(min(-odds, 700.0)))


def _binomial(rng: Stream, count: int, chance: float) -> int:
    """The median of many uniform numbers is a beta variate, and tells which half to look into."""
    found = 0
    while count > _DIRECT_COUNT:
        rank = count // 2 + 1
        middle = _beta(rng, float(rank), float(count + 1 - rank))
        if middle < chance:
            found, count, chance = found + rank, count - rank, (chance - middle) / (1 - middle)
        else:
            count, chance = rank - 1, chance / middle
    for _ in range(count):
        found += draw_unit(rng.state) < chance
    return found


def _poisson(rng: Stream, time: float) -> int:
    """The arrivals within that time. The time of a late one is a gamma variate."""
    found = 0
    while time > _DIRECT_COUNT:
        rank = int(time * 0.875)
        arrival = _gamma(rng, float(rank))
        if arrival > time:
            return found + _binomial(rng, rank - 1, time / arrival)
        found, time = found + rank, time - arrival
    left, least = draw_unit(rng.state), math.exp(-time)
    while left > least:
        found, left = found + 1, left * draw_unit(rng.state)
    return found


class _Unseeded(Stream):
    """`self.rng` in `setup`. Objects may keep it, and then draw from their own env's stream."""

    def __init__(self) -> None:
        pass

    @property
    def state(self) -> np.ndarray:  # type: ignore[override]
        raise GameCodeError(_SETUP)


UNSEEDED = _Unseeded()
for _function in (_position, _log_gamma, _gamma, _beta, _binomial, _poisson):
    vars(_function)["is_shared"] = True  # the translator emits it once, rather than inline
