"""The tables from the literature, and checking a user's own."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from marlcore.games.fields import require_fields
from marlcore.validation import require_choice, require_count, require_number

NAMES = ("climbing", "penalty", "two_step")
MAX_PLAYERS, MAX_NUMBERS, LARGEST_PAYOFF = 24, 2**24, 1e9
_LISTS = (list, tuple, np.ndarray)
_FORMS = (
    "A table has an axis for each player. Where payoffs differ, each cell lists one for each "
    "player, or payoffs is a dict of tables by agent, {'agent_0': ..., 'agent_1': ...}"
)


class Stages(NamedTuple):
    """One round of a game, which starts in stage 0. A cell is a joint action, in C order."""

    payoffs: np.ndarray  # float32 [stage, cell, one for all or one for each player]
    following: np.ndarray  # uint8 [stage, cell]: a later stage, or 0 at the round's end
    choices: tuple[int, ...]  # how many actions each player has


def stages_of(payoffs: Any, k: float | None, players: int | None) -> Stages:
    name = require_choice("payoffs", payoffs, NAMES) if isinstance(payoffs, str) else None
    if k is not None and name != "penalty":
        raise ValueError("k is a setting of payoffs='penalty' alone")
    if name and players not in (None, 2):
        raise ValueError(f"{name!r} is a game for 2 players, not {players}")
    if name == "two_step":
        paid = np.array([[0, 0, 0, 0], [7, 7, 7, 7], [0, 1, 1, 8]], np.float32)
        following = np.array([[1, 1, 2, 2], [0] * 4, [0] * 4], np.uint8)
        return Stages(paid[..., None], following, (2, 2))
    if name == "climbing":
        payoffs = [[11, -30, 0], [-30, 7, 0], [0, 6, 5]]
    elif name == "penalty":
        k = require_number("k, which is a cost,", 100 if k is None else k, 0, LARGEST_PAYOFF)
        payoffs = [[0 - k, 0, 10], [0, 2, 0], [10, 0, 0 - k]]  # -k would be -0.0
    if players is not None:
        require_count("players", players, 1, MAX_PLAYERS)
    table = (_by_agent if isinstance(payoffs, Mapping) else _by_cell)(payoffs, players)
    require_count("the number of players", table.ndim - 1, 1, MAX_PLAYERS)
    cells = np.ascontiguousarray(table.reshape(1, -1, table.shape[-1]))
    return Stages(cells, np.zeros(cells.shape[:2], np.uint8), table.shape[:-1])


def best_actions(stages: Stages) -> np.ndarray:
    """`[stage, player]`: the joint action that leads to the round's highest total payoff."""
    values, best = np.zeros(len(stages.payoffs)), np.zeros(len(stages.payoffs), np.intp)
    for stage in reversed(range(len(values))):
        totals = stages.payoffs[stage].sum(1, np.float64) + values[stages.following[stage]]
        values[stage], best[stage] = totals.max(), totals.argmax()
    return np.stack(np.unravel_index(best, stages.choices), axis=1).astype(np.int64)


def _by_cell(payoffs: Any, players: int | None) -> np.ndarray:
    """`[*choices, 1 or players]` from one table."""
    table = _numbers("payoffs", payoffs)
    others = table.ndim - 1
    if players is None and others > 1 and others in (table.shape[0], table.shape[-1]):
        raise ValueError(
            f"payoffs has shape {table.shape}, which could be a shared payoff for {table.ndim} "
            f"players, or a payoff each for {others}; say which with players=. {_FORMS}"
        )
    if players in (None, table.ndim):
        return table[..., None]
    if players == others == table.shape[-1]:
        return table
    raise ValueError(f"payoffs has shape {table.shape}, unfit for {players} players. {_FORMS}")


def _by_agent(payoffs: Mapping[Any, Any], players: int | None) -> np.ndarray:
    """`[*choices, players]` from a table for each agent."""
    count = require_count("the number of tables", players or len(payoffs), 1, MAX_PLAYERS)
    agents = [f"agent_{index}" for index in range(count)]
    require_fields("payoffs", payoffs, agents)
    tables = [_numbers(f"payoffs[{agent!r}]", payoffs[agent], count) for agent in agents]
    for agent, table in zip(agents, tables, strict=True):
        if table.ndim != count or table.shape != tables[0].shape:
            raise ValueError(
                f"payoffs[{agent!r}] has shape {table.shape}, but all {count} tables need one "
                "shape, with an axis for each player, in the order of the agents"
            )
    return np.stack(tables, axis=-1)


def _numbers(name: str, table: Any, copies: int = 1) -> np.ndarray:
    """A table as float32. The size is checked first, from the first entry at each depth."""
    if np.ma.is_masked(table):
        raise ValueError(f"{name} has masked cells, but every joint action needs a payoff")
    if hasattr(table, "__array__"):  # such as a tensor or a data frame
        table = np.asarray(table)
    shape: list[int] = []
    first = table
    while _is_list(first) and len(shape) <= MAX_PLAYERS + 1:
        if not len(first):
            raise ValueError(f"{name}{'[0]' * len(shape)} is empty, but a player needs an action")
        shape.append(len(first))
        first = np.asarray(first)[0] if isinstance(first, np.ndarray) else first[0]
    if not shape:
        raise TypeError(f"{name} must be a table of numbers, or one of {NAMES}, not {table!r:.80}")
    if len(shape) > MAX_PLAYERS + 1 or copies * math.prod(shape) > MAX_NUMBERS:
        raise ValueError(
            f"{name} is too large: the limits are {MAX_PLAYERS} players and {MAX_NUMBERS:,} numbers"
        )
    _require_regular(name, table, tuple(shape))
    try:
        numbers = np.asarray(table, np.float64)
    except OverflowError:
        raise ValueError(f"{name} has a payoff larger than {LARGEST_PAYOFF:g}") from None
    if not (fits := np.abs(numbers) <= LARGEST_PAYOFF).all():
        at = np.unravel_index(fits.argmin(), fits.shape)
        raise ValueError(
            f"{name}{''.join(f'[{index}]' for index in at)} is {numbers[at]}, but a payoff must "
            f"lie between {-LARGEST_PAYOFF:g} and {LARGEST_PAYOFF:g}"
        )
    return numbers.astype(np.float32)


def _is_list(value: Any) -> bool:
    return isinstance(value, _LISTS) and getattr(value, "ndim", 1) > 0


def _require_regular(name: str, value: Any, shape: tuple[int, ...]) -> None:
    if getattr(value, "shape", None) == shape and value.dtype.kind in "biuf":
        return
    if not shape:
        if not isinstance(value, Real):
            raise TypeError(f"{name} must be a number, not {value!r:.80}")
    elif not _is_list(value) or len(value) != shape[0]:
        raise ValueError(
            f"{name} must have {shape[0]} entries, as the first has, not {value!r:.80}"
        )
    elif len(shape) > 1 or not set(map(type, value)) <= {int, float}:
        for index, entry in enumerate(value):
            _require_regular(f"{name}[{index}]", entry, shape[1:])
