"""`overcooked` beside JaxMARL, overcooked_ai and a plain copy, on one core with random actions.

The aim is either of two targets: 5 times JaxMARL, or a step within 3 copies of its bytes.
"""

from __future__ import annotations

import importlib.util
import itertools
from contextlib import ExitStack
from functools import partial

import numpy as np

import marlcore
from benchmarks import jaxmarl_peer
from benchmarks.games import on_cpus
from benchmarks.timing import Result, Sections, interleave, main, rate_of
from benchmarks.twins import NUM_ENVS, beside, flat_scaling, legal_play, two_threads
from marlcore.cli.timing import Contender
from marlcore.games.overcooked.kitchens import CLASSIC
from marlcore.layout.trees import tree_items


def jaxmarl() -> list[Result]:
    """JaxMARL is given the better of two batch sizes."""
    with ExitStack() as stack:
        stack.enter_context(on_cpus(1))
        peers = {
            f"JaxMARL at {count:,} envs": stack.enter_context(
                jaxmarl_peer.jaxmarl("overcooked", count, layout="cramped_room")
            )
            for count in ((256, NUM_ENVS) if jaxmarl_peer.available() else ())
        }
        return beside("overcooked", "overcooked", peers, at_least=5)


def _original_loop() -> Contender:
    """The original's transition and grid observation, without its env's statistics or planner."""
    from overcooked_ai_py.mdp.actions import Action
    from overcooked_ai_py.mdp.overcooked_mdp import OvercookedGridworld

    mdp = OvercookedGridworld.from_layout_name("cramped_room")
    indices = np.random.default_rng(0).integers(6, size=(997, 2))
    drawn = itertools.cycle([[Action.ALL_ACTIONS[index] for index in pair] for pair in indices])
    state = mdp.get_standard_start_state()

    def step() -> None:
        nonlocal state
        state = mdp.get_state_transition(state, next(drawn))[0]
        mdp.lossless_state_encoding(state)
        if state.timestep == 400:
            state = mdp.get_standard_start_state()

    return rate_of(step)


def original() -> list[Result]:
    if not importlib.util.find_spec("overcooked_ai_py"):
        print("overcooked_ai skipped: docs/games/overcooked.md says how to install it")
        return []
    return beside("overcooked", "overcooked", {"overcooked_ai": _original_loop()}, at_least=None)


def _copies(kitchen: str) -> Result:
    """The bytes are those of all that a step returns, but for the seldom written final frame."""
    with marlcore.make("overcooked", NUM_ENVS, num_threads=1, kitchen=kitchen) as env:
        playing = legal_play(env)
        *arrays, info = env.step(env.sample_actions())
        returned = (*arrays, {key: value for key, value in info.items() if key != "final"})
        size = sum(array.nbytes for _, array in tree_items(returned))
        del arrays, info, returned
        copy = partial(np.copyto, np.ones(size, np.uint8), np.ones(size, np.uint8))
        rates = interleave({"step": playing, "copy": rate_of(copy, NUM_ENVS)}, 0.15, 7)
    return Result(
        f"overcooked {kitchen}: a step, in copies of its bytes",
        rates["copy"] / rates["step"],
        at_most=3,
        detail=f"{rates['step']:,.0f} steps/s, {size // NUM_ENVS:,} B each",
    )


def copies() -> list[Result]:
    return [_copies(kitchen) for kitchen in CLASSIC]


SECTIONS: Sections = {
    "overcooked-jaxmarl": jaxmarl,
    "overcooked-original": original,
    "overcooked-copies": copies,
    "overcooked-threads": partial(two_threads, "overcooked"),
    "overcooked-scaling": partial(flat_scaling, "overcooked"),
}

if __name__ == "__main__":
    main(SECTIONS)
