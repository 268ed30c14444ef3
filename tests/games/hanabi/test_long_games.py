"""A game that uses the whole deck is as long in the original as in the twin."""

import numpy as np

import marlcore
from marlcore.games.hanabi.original import small
from marlcore.rollouts import evaluate


def never_play(obs, info):
    """Give a hint if possible, or else discard. Actions 2 and 3 play a card."""
    legal = info["action_mask"] * np.array([1, 1, 0, 0, *[2] * 7])
    return legal.argmax(-1)


def test_the_original_is_not_cut_short():
    with marlcore.make("Hanabi-Small") as twin, marlcore.vectorize(small, 1, num_workers=0) as env:
        lengths = [evaluate(own, never_play, 3).lengths.tolist() for own in (twin, env)]
    assert lengths[0] == lengths[1] and min(lengths[0]) > 30
