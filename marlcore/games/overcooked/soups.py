"""Soups. Users spell one by its ingredients, such as "OOT"; the rules know it by a code."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from marlcore._ext.games.overcooked.core import INGREDIENTS, ITEMS
from marlcore.compiled.settings import Setting
from marlcore.validation import unknown_name

POT_SIZE = 3
#: Spelling -> code, for every soup.
SOUPS = {
    "".join(letters): sum(INGREDIENTS[letter] for letter in letters)
    for size in range(1, POT_SIZE + 1)
    for letters in combinations_with_replacement("OT", size)
}
SPELLINGS = {0: ""} | {code: soup for soup, code in SOUPS.items()}
_CODES = range(min(ITEMS.values()))


def spelling_of(soup: Any) -> str:
    """A soup's usual spelling, from its letters in any order and case."""
    usual = "".join(sorted(soup.upper())) if isinstance(soup, str) else None
    if usual not in SOUPS:
        raise ValueError(f"{unknown_name('soup', soup, SOUPS)} (O is an onion, T a tomato)")
    return usual


def by_soup(name: str, given: Any, rule: Setting) -> dict[str, Any]:
    """Check a setting that maps soups to numbers, each of which must obey `rule`."""
    if not isinstance(given, Mapping):
        raise TypeError(f"{name} must be a dict such as {{'OOO': 20}}, not {given!r}")
    checked = {}
    for soup, value in given.items():
        if (usual := spelling_of(soup)) in checked:
            raise ValueError(f"{name} has the soup {usual!r} twice")
        checked[usual] = rule.check(f"{name}[{soup!r}]", value)
    return checked


def table_of(values: Mapping[str, Any]) -> list[Any]:
    """The values by code, with 0 for the other soups."""
    return [values.get(SPELLINGS.get(code, ""), 0) for code in _CODES]


def aims_of(orders: Mapping[str, float], supplied: str) -> np.ndarray:
    """For scripted cooks, `[old_dynamics, code]`: the best soup to make of what is in a pot.

    `supplied` has the letters of the ingredients that the kitchen has.
    """
    aims = np.tile(np.array(_CODES, np.uint8), (2, 1))
    for old_dynamics in (0, 1):
        for code, inside in SPELLINGS.items():
            options = {
                spelling_of(inside + "".join(added))
                for size in range(POT_SIZE if old_dynamics else 1, POT_SIZE + 1)
                if size >= len(inside)
                for added in combinations_with_replacement(supplied, size - len(inside))
            }
            best = max(sorted(options), key=lambda soup: orders.get(soup, 0))
            aims[old_dynamics, code] = SOUPS[best]
    return aims
