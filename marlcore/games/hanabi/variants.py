"""The settings of Hanabi, under OpenSpiel's keywords, and the deck that follows from them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

from marlcore._ext.games.hanabi.core import LIMITS
from marlcore.compiled.settings import Setting, resolve_settings

COLOR_LETTERS = "RYGWB"
SETTINGS = {
    "players": Setting(2, "how many play", low=2, high=LIMITS["players"]),
    "colors": Setting(5, "suits", low=1, high=LIMITS["colors"]),
    "ranks": Setting(5, "cards in a whole firework", low=1, high=LIMITS["ranks"]),
    "hand_size": Setting(
        None, "by default 5, or 4 from four players up", kind=int, low=1, high=LIMITS["hand_size"]
    ),
    "max_information_tokens": Setting(8, "hints in hand", low=0, high=LIMITS["tokens"]),
    "max_life_tokens": Setting(3, "misplays that lose the game", low=1, high=LIMITS["tokens"]),
    "observation_type": Setting(
        "card_knowledge",
        "what is shown of each card: the hints so far, nothing, or its face",
        choices=("card_knowledge", "minimal", "seer"),
        changes_view=True,
    ),
    "random_start_player": Setting(False, "otherwise player_0 starts", per_episode=True),
    "shaping_weight": Setting(
        0.0, "the share of the rewards that a lost game keeps", low=0, high=1, per_episode=True
    ),
}
#: The keywords of Hanabi-Small, for the twin and for OpenSpiel alike.
SMALL: Mapping[str, int] = MappingProxyType(
    {"colors": 2, "hand_size": 2, "max_information_tokens": 3, "max_life_tokens": 1}
)
IDS = {"Hanabi-Full": {}, "Hanabi-Small": SMALL, "Hanabi-Very-Small": {**SMALL, "colors": 1}}


@dataclass(frozen=True)
class Variant:
    """The settings that fix the rules and the spaces, with the hand size spelt out."""

    players: int
    colors: int
    ranks: int
    hand_size: int
    max_information_tokens: int
    max_life_tokens: int
    observation_type: str

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Variant:
        """Check some of the game's keywords, and fill in the rest."""
        values = resolve_settings("hanabi", SETTINGS, keywords)
        del values["random_start_player"], values["shaping_weight"]
        values["hand_size"] = values["hand_size"] or (5 if values["players"] < 4 else 4)
        variant = cls(**values)
        if (cards := len(variant.deck)) < variant.dealt:
            fits = cards // variant.players
            raise ValueError(
                f"{variant.players} hands of {variant.hand_size} need {variant.dealt} cards, but "
                f"colors={variant.colors} and ranks={variant.ranks} make {cards}; use "
                + (f"hand_size={fits} or less" if fits else "more colors or fewer players")
            )
        return variant

    @property
    def dealt(self) -> int:
        """The number of cards in the opening hands."""
        return self.players * self.hand_size

    @cached_property
    def copies(self) -> tuple[int, ...]:
        """How many cards of each rank a colour has."""
        return (3, *[2] * (self.ranks - 2), 1)[: self.ranks]

    @cached_property
    def faces(self) -> dict[str, int]:
        """A card's name, such as "R1" -> its number in a table's deck, in OpenSpiel's order."""
        return {
            f"{letter}{rank + 1}": color * LIMITS["ranks"] + rank
            for color, letter in enumerate(COLOR_LETTERS[: self.colors])
            for rank in range(self.ranks)
        }

    @cached_property
    def deck(self) -> tuple[int, ...]:
        copies = zip(self.faces.values(), self.copies * self.colors, strict=True)
        return tuple(face for face, count in copies for _ in range(count))
