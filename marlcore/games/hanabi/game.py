"""The spaces of `hanabi`, and the checks on what users put into it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete

from marlcore._ext.games.hanabi.core import HanabiCore
from marlcore.compiled.settings import Setting
from marlcore.errors import UnknownNameError
from marlcore.games.hanabi.drawing import SUIT_NAMES, draw_table
from marlcore.games.hanabi.scenes import table_of_scene
from marlcore.games.hanabi.tables import as_tables, check_tables
from marlcore.games.hanabi.variants import IDS, SETTINGS, Variant
from marlcore.games.keys import Keys
from marlcore.layout.spec import Spec
from marlcore.validation import unknown_name


class Hanabi(HanabiCore):
    """Players see every hand but their own, and build fireworks from scarce hints."""

    reset_options = ("scene",)
    settings: ClassVar[Mapping[str, Setting]] = SETTINGS

    @classmethod
    def settings_of_id(cls, name: str) -> dict[str, Any]:
        if name not in IDS:
            raise UnknownNameError(unknown_name("Hanabi id", name, IDS))
        return dict(IDS[name])

    def setup(self, **settings: Any) -> Spec:
        self._variant = Variant.of(settings)
        view, state, self._actions = self._configure(self._variant)
        return Spec(
            [f"player_{seat}" for seat in range(self._variant.players)],
            Box(0, 1, (view,), np.uint8),
            Discrete(self._actions),
            state_space=Box(0, 1, (state,), np.uint8),
            masks=True,
            turn_based=True,
            info={"score": (np.int32, ()), "cards_played": (np.int32, ())},
            render_fps=1,
        )

    def identity(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {**settings, **asdict(self._variant)}

    def parse_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        table = table_of_scene(self, self._variant, self._actions, options["scene"])
        return {"next_scene": table, "has_next_scene": True}

    def check_memory(self, memory: Mapping[str, np.ndarray]) -> None:
        tables, scenes = as_tables(memory["table"]), as_tables(memory["next_scene"])
        check_tables(self._variant, "table", tables)
        given = memory["has_next_scene"] > 0
        if given.any():  # the tables fill the gaps, so that a message names the right env
            check_tables(self._variant, "next_scene", np.where(given, scenes, tables))

    def keyboard_for(self, env: int, slot: int) -> Keys:
        """Cards count from the left. With several others, a hint begins with its hearer's seat."""
        variant = self._variant
        cards, hearers = range(1, variant.hand_size + 1), range(1, variant.players)
        moves = [(f"d {card}", f"discard card {card}") for card in cards]
        moves += [(f"p {card}", f"play card {card}") for card in cards]
        colors = [(name[0], name) for name in SUIT_NAMES[: variant.colors]]
        ranks = [(rank, f"{rank}s") for rank in range(1, variant.ranks + 1)]
        for hints in (colors, ranks):
            for seat in ((slot + ahead) % variant.players for ahead in hearers):
                first, whom = ("h", "") if variant.players == 2 else (seat, f" {seat}")
                moves += [(f"{first} {key}", f"tell{whom} of {name}") for key, name in hints]
        return {key: (label, action) for action, (key, label) in enumerate(moves)}

    def draw_for(self, env: int, slot: int) -> np.ndarray:
        """As that player sees it."""
        return draw_table(self._variant, as_tables(self.memory["table"][env]), slot)

    def draw(self, env: int) -> np.ndarray:
        return draw_table(self._variant, as_tables(self.memory["table"][env]))
