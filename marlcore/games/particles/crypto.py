"""`crypto`: mpe2's simple_crypto_v3."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from marlcore._ext.games.particles.core import CryptoCore
from marlcore.compiled.settings import Setting
from marlcore.games.canvas import BLUE, CYAN, GREEN, GREY, GRID, ORANGE, PURPLE, RED
from marlcore.games.particles import scripts
from marlcore.games.particles.common import (
    COMMON_SETTINGS,
    ParticleGame,
    Role,
)
from marlcore.games.particles.drawing import Picture

_EVE, _BOB, _ALICE = range(3)
_SEATS = np.array([(0, -0.65), (0.65, 0.35), (-0.65, 0.35)])
_WORD_COLORS = (BLUE, ORANGE, PURPLE, CYAN)


class Crypto(CryptoCore, ParticleGame):
    """Alice tells Bob a secret while Eve listens, as in mpe2's simple_crypto_v3."""

    scenario, _report_shape = "crypto", (2, 4)
    settings: ClassVar[Mapping[str, Setting]] = COMMON_SETTINGS

    def _prepare(self) -> dict[str, Role]:
        self._configure()
        widths = {"eve_0": 4, "bob_0": 8, "alice_0": 8}
        return {name: Role(width, moves=False, words=4) for name, width in widths.items()}

    def _plan(self, world: Mapping[str, np.ndarray], plan: scripts.Plan) -> None:
        """A one-time pad. Eve can only repeat what she hears, or keep silent where she may."""
        (secret, key), sent = world["goals"].T, world["messages"][:, _ALICE]
        plan.words[:, _ALICE] = secret ^ key
        plan.words[:, _BOB] = np.where(sent.any(1), sent[:, :2].argmax(1) ^ key, scripts.SILENCE)
        if not self._continuous:
            plan.words[:, _EVE] = sent[:, :2].argmax(1)

    def _draw(self, world: Mapping[str, np.ndarray], picture: Picture) -> None:
        """Alice, on the left, has the secret's colour; Bob and Eve have those of their guesses."""
        (secret, key), messages, canvas = world["goals"], world["messages"], picture.canvas
        middle = (_SEATS[_ALICE] + _SEATS[_BOB]) / 2
        canvas.line(_SEATS[_ALICE], _SEATS[_BOB], GREY, 3)
        canvas.line(middle, _SEATS[_EVE], GRID, 2)
        picture.message(middle, messages[_ALICE], pixels=16)
        canvas.disc(_SEATS[_ALICE], 0.2, _WORD_COLORS[secret])
        for guesser in (_EVE, _BOB):
            spoke, guess = messages[guesser].any(), messages[guesser].argmax()
            canvas.disc(_SEATS[guesser], 0.2, _WORD_COLORS[guess] if spoke else GREY)
            if spoke:
                canvas.ring(_SEATS[guesser], 0.24, GREEN if guess == secret else RED, 4)
        for x, y in _SEATS[[_BOB, _ALICE]] - (0.08, 0.38):  # the key that these two hold
            canvas.ring((x, y), 0.045, _WORD_COLORS[key], 3)
            canvas.line((x + 0.045, y), (x + 0.2, y), _WORD_COLORS[key], 3)
            canvas.line((x + 0.17, y), (x + 0.17, y - 0.05), _WORD_COLORS[key], 3)
