"""Scenes of Hanabi: the order of the deck and the moves so far, read from OpenSpiel or checked."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from marlcore._ext.games.hanabi.core import LIMITS, HanabiCore
from marlcore.games.hanabi.tables import as_tables, is_over
from marlcore.games.hanabi.variants import Variant
from marlcore.validation import require_choice, require_count, unknown_name

_KEYS = ("deck", "moves", "first_player", "settings")


def read_scene(original: Any) -> dict[str, Any]:
    """The scene of an OpenSpiel state, or of Shimmy's env around one."""
    state = getattr(original, "game_state", original)
    if not hasattr(state, "full_history"):
        raise ValueError(
            f"this {type(original).__name__} holds no position: give a state of OpenSpiel's "
            "Hanabi, or an env that has been reset"
        )
    game = state.get_game()
    if (name := game.get_type().short_name) != "hanabi":
        raise TypeError(f"OpenSpiel's {name} has no compiled twin; only its hanabi has")
    if state.is_chance_node():
        raise ValueError("this state is waiting for a card: apply its chance actions first")
    variant = Variant.of({k: v for k, v in game.get_parameters().items() if k != "seed"})
    names, history = list(variant.faces), state.full_history()
    moves = [event for event in history if event.player >= 0]
    return {
        "deck": [names[event.action] for event in history if event.player < 0],
        "moves": [event.action for event in moves],
        "first_player": moves[0].player if moves else state.current_player(),
        "settings": asdict(variant),
    }


def table_of_scene(game: HanabiCore, variant: Variant, actions: int, scene: Any) -> np.ndarray:
    """Check a scene by playing it, and return the bytes of the table that it leads to."""
    if not isinstance(scene, Mapping):
        raise TypeError(f"a scene is a dict such as scene_of gives, not {type(scene).__name__}")
    for key in scene:
        require_choice("key of a hanabi scene", key, _KEYS)
    _require_same_settings(variant, scene.get("settings", {}))
    top = _read_deck(variant, scene.get("deck", ()))
    first = require_count("first_player", scene.get("first_player", 0), 0, variant.players - 1)
    moves = [
        require_count(f"moves[{index}]", move, 0, actions - 1)
        for index, move in enumerate(_as_list("moves", scene.get("moves", ())))
    ]
    deck = bytes([*top, *(Counter(variant.deck) - Counter(top)).elements()])
    row, made = game._replay(deck.ljust(LIMITS["deck"], b"\0"), len(top), first, moves)
    table = as_tables(row)
    if table["drawn"] > len(top):
        raise ValueError(
            f"the scene's deck lists {len(top)} cards, but the opening hands and the moves draw "
            f"at least {table['drawn']}"
        )
    if is_over(variant, table):
        raise ValueError(f"the scene's game is over after moves[{made - 1}]; stop before that move")
    if made < len(moves):
        if moves[made] < variant.hand_size:
            cause = "a discard with every information token in hand"
        else:
            cause = "a hint " + ("that touches no card" if table["tokens"] else "with no token")
        raise ValueError(f"moves[{made}] of the scene, {moves[made]}, is {cause}")
    return row


def _require_same_settings(variant: Variant, settings: Any) -> None:
    if not isinstance(settings, Mapping):
        raise TypeError(f"a scene's settings must be a dict, not {settings!r}")
    ours = asdict(variant)
    for name, value in settings.items():
        if value != ours[require_choice("setting of a hanabi scene", name, ours)]:
            raise ValueError(
                f"the scene is of a game with {name}={value!r}, but this one has {ours[name]!r}; "
                'use make("hanabi", **scene["settings"])'
            )


def _read_deck(variant: Variant, deck: Any) -> list[int]:
    names = re.findall(r"[^\s,;]+", deck) if isinstance(deck, str) else _as_list("deck", deck)
    left, top = Counter(variant.deck), []
    for name in names:
        if (face := variant.faces.get(str(name).strip().upper())) is None:
            raise ValueError(unknown_name("card", name, variant.faces))
        if not left[face]:
            raise ValueError(
                f"the scene's deck has too many of {name}: the game has {variant.deck.count(face)}"
            )
        left[face] -= 1
        top.append(face)
    return top


def _as_list(name: str, values: Any) -> list[Any]:
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if isinstance(values, str | bytes) or not isinstance(values, Sequence):
        raise TypeError(f"a scene's {name} must be a list, not {values!r}")
    return list(values)
