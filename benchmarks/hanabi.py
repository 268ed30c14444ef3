"""`hanabi` beside OpenSpiel and JaxMARL, on one core.

Every contender draws random legal moves as it goes, writes all players' observations and the
mover's legal moves, and deals again when a game ends. marlcore also writes the global state.
"""

from __future__ import annotations

import importlib.util
import os
import random
from contextlib import ExitStack
from functools import partial
from typing import Any

from benchmarks import jaxmarl_peer
from benchmarks.games import on_cpus
from benchmarks.timing import Result, Sections, main, rate_of
from benchmarks.twins import beside, flat_scaling, two_threads
from marlcore.cli.timing import Contender
from marlcore.games.hanabi import SMALL


def open_spiel_play(settings: dict[str, Any]) -> Contender:
    """Its fastest way: observations go straight into an array, and cards come from a list."""
    import pyspiel
    from open_spiel.python.observation import make_observation

    game = pyspiel.load_game("hanabi", settings)
    observers = list(enumerate(make_observation(game) for _ in range(game.num_players())))
    chances = game.new_initial_state().chance_outcomes()
    size = round(1 / min(chance for _, chance in chances))
    cards = [card for card, chance in chances for _ in range(round(size * chance))]
    state: Any = None
    deck: list[int] = []

    def step() -> None:
        nonlocal state, deck
        if state is not None:
            state.apply_action(random.choice(state.legal_actions()))
            state.rewards()
        if state is None or state.is_terminal():
            state, deck = game.new_initial_state(), random.sample(cards, size)
        while state.is_chance_node():
            state.apply_action(deck.pop())
        for seat, observer in observers:
            observer.set_from(state, seat)

    return rate_of(step)


def beside_peers(title: str, jaxmarl_too: bool = False, **settings: Any) -> list[Result]:
    with ExitStack() as stack:
        peers = {}
        if importlib.util.find_spec("pyspiel"):
            peers["OpenSpiel"] = open_spiel_play(settings)
        else:
            print("OpenSpiel skipped: pip install open_spiel")
        if jaxmarl_too and hasattr(os, "sched_setaffinity") and jaxmarl_peer.available():
            stack.enter_context(on_cpus(1))
            peers["JaxMARL"] = stack.enter_context(jaxmarl_peer.jaxmarl("hanabi", 256))
        return beside(f"hanabi, {title}", "hanabi", peers, 30, **settings)


def variants() -> list[Result]:
    return beside_peers("five players", players=5) + beside_peers("small", **SMALL)


SECTIONS: Sections = {
    "hanabi": partial(beside_peers, "two players", jaxmarl_too=True),
    "hanabi-variants": variants,
    "hanabi-threads": partial(two_threads, "hanabi"),
    "hanabi-scaling": partial(flat_scaling, "hanabi"),
}

if __name__ == "__main__":
    main(SECTIONS)
