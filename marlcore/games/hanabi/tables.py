"""The compiled game's positions as NumPy records, and the check that they are safe to play."""

from __future__ import annotations

import numpy as np

from marlcore._ext.games.hanabi.core import LIMITS, MOVE_KINDS
from marlcore.compiled.bounds import require_within
from marlcore.games.hanabi.variants import Variant


def _byte_fields(names: str) -> list[tuple[str, str]]:
    return [(name, "u1") for name in names.split()]


# These mirror the structs of rules.pxd, which says what the fields mean.
_CARD = np.dtype(_byte_fields("color rank possible_colors possible_ranks color_told rank_told"))
_MOVE = np.dtype(_byte_fields("kind player color rank slot scored won_token target touched"))
TABLE = np.dtype(
    [
        *_byte_fields("turn turns_left tokens lives played drawn stacked"),
        ("last", _MOVE),
        ("fireworks", "u1", LIMITS["colors"]),
        ("discarded", "u1", LIMITS["deck"]),
        ("deck", "u1", LIMITS["deck"]),
        ("held", "u1", LIMITS["players"]),
        ("hands", _CARD, (LIMITS["players"], LIMITS["hand_size"])),
    ]
)


def as_tables(rows: np.ndarray) -> np.ndarray:
    """Read bytes `[..., byte]` as records `[...]`."""
    return np.ascontiguousarray(rows).view(TABLE)[..., 0]


def is_over(variant: Variant, tables: np.ndarray) -> np.ndarray:
    perfect = tables["played"] == variant.colors * variant.ranks
    return (tables["lives"] == 0) | (tables["turns_left"] == 0) | perfect


def check_tables(variant: Variant, name: str, tables: np.ndarray) -> None:
    """Raise ValueError unless the rules can go on from each of `tables`, `[env]`."""
    seat, color, rank = variant.players - 1, variant.colors - 1, variant.ranks - 1
    cards, last = tables["hands"], tables["last"]
    in_play = np.arange(LIMITS["colors"]) <= color
    for field, values, high in (
        ("turn", tables, seat),
        ("turns_left", tables, variant.players),
        ("tokens", tables, variant.max_information_tokens),
        ("lives", tables, variant.max_life_tokens),
        ("drawn", tables, len(variant.deck)),
        ("fireworks", tables, variant.ranks * in_play),
        ("discarded", tables, np.arange(LIMITS["deck"]) < len(variant.deck)),
        ("held", tables, variant.hand_size * (np.arange(LIMITS["players"]) <= seat)),
        ("color", cards, color),
        ("rank", cards, rank),
        ("possible_colors", cards, 2**variant.colors - 1),
        ("possible_ranks", cards, 2**variant.ranks - 1),
        ("kind", last, max(MOVE_KINDS.values())),
        ("player", last, seat),
        ("target", last, seat),
        ("color", last, color),
        ("rank", last, rank),
        ("slot", last, variant.hand_size - 1),
        ("scored", last, 1),
        ("won_token", last, 1),
    ):
        require_within({f"{name}.{field}": values[field]}, f"{name}.{field}", 0, high)

    places = (np.arange(variant.players) - tables["turn"][:, None]) % variant.players
    short = tables["held"][:, : variant.players] < variant.hand_size
    cannot_move = (short & (places < tables["turns_left"][:, None])).any(1)
    early = (tables["turns_left"] < variant.players) & (tables["drawn"] < len(variant.deck))
    misled = (cards["color_told"] != 0) & (cards["color_told"] != cards["color"] + 1)
    misled |= (cards["rank_told"] != 0) & (cards["rank_told"] != cards["rank"] + 1)
    for fault, wrong in (
        ("has a hint that is not true", misled.any((1, 2))),
        ("has not dealt the opening hands", tables["drawn"] < variant.dealt),
        ("has a score that is not its fireworks'", tables["played"] != tables["fireworks"].sum(1)),
        ("has a short hand that is yet to move", cannot_move & ~is_over(variant, tables)),
        ("is in its last round with cards in the deck", early),
        ("does not hold each card of the deck once", _miscounted(variant, tables)),
    ):
        if wrong.any():
            raise ValueError(f"{name}[{wrong.argmax()}] {fault}")


def _miscounted(variant: Variant, tables: np.ndarray) -> np.ndarray:
    """`[env]`: whether hands, fireworks, discards and deck together are not one whole deck."""
    faces = LIMITS["colors"] * LIMITS["ranks"]
    built = np.arange(LIMITS["ranks"]) < tables["fireworks"][..., None]
    counts = np.zeros((len(tables), faces + 1), np.int16)  # the last is for what is no card
    counts[:, :faces] = built.reshape(-1, faces)
    deck = tables["deck"][:, : len(variant.deck)]
    hands = tables["hands"]["color"] * LIMITS["ranks"] + tables["hands"]["rank"]
    for cards, present in (
        (np.minimum(deck, faces), np.arange(len(variant.deck)) >= tables["drawn"][:, None]),
        (np.broadcast_to(variant.deck, deck.shape), tables["discarded"][:, : deck.shape[1]] > 0),
        (hands, np.arange(LIMITS["hand_size"]) < tables["held"][..., None]),
    ):
        np.add.at(counts, (present.nonzero()[0], cards[present]), 1)
    return (counts != np.bincount(variant.deck, minlength=faces + 1)).any(1)
