"""The paper's first four strategies are possible, and the scripts play them."""

import numpy as np
import pytest

from tests.games.hide_and_seek.support import (
    EAST,
    ROOM,
    SOUTH,
    WEST,
    at,
    make,
    mixed,
    orders,
    scene_of,
    start,
)

HIDERS, SEEKERS = [at(5, 1, WEST), at(5.2, 2.2, WEST)], [at(1, 5, SOUTH), at(2, 4.5, SOUTH)]
IS_SEEKER = np.array([False, False, True, True])


def play(env, choose):
    """The measures of one episode in each env."""
    while not (info := env.step(choose())[4])["done"].all():
        pass
    return info["final"]["env"]


def in_the_room(boxes=(), ramps=(), hiders=HIDERS, **settings):
    return start(hiders, SEEKERS, boxes, ramps, {"walls": ROOM}, prep_fraction=0.4, **settings)[0]


def test_seekers_chase_hiders_who_have_no_shelter():
    env = in_the_room()
    assert play(env, env.scripted_actions)["seen_steps"] > 35


def test_a_locked_fort_holds():
    env = in_the_room([at(4.3, 2.2)])
    measures = play(env, env.scripted_actions)
    assert measures["seen_steps"] == 0
    assert measures["num_box_lock_prep"] == measures["num_box_lock"] == 1
    assert measures["max_box_move_prep"] == measures["max_box_move"] > 0.9


@pytest.mark.parametrize("locked", [True, False])
def test_only_the_lock_keeps_out_seekers_who_ram_the_door(locked):
    seekers = [at(1.5, 1.6, EAST), at(1, 1.7, EAST)]
    env, _ = start(HIDERS, seekers, [at(3.1, 1.6, locked=locked)], [], {"walls": ROOM}, copies=32)
    entered = np.zeros(env.num_envs, bool)
    for _ in range(60):
        actions = env.sample_actions()
        actions["action_movement"][:, :2], actions["action_movement"][:, 2:, 0] = 5, 10
        actions["action_glueall"][:] = 0
        x, y = env.step(actions)[0]["observation_self"][:, 2:, :2].T
        entered |= ((x > 3.1) & (y < 3.1)).any(0)
    assert not entered.any() if locked else entered.mean() > 0.5


def test_a_ramp_defeats_the_fort():
    env = in_the_room([at(4.3, 2.2)], [at(1.5, 2.5, 1.0)], autoreset="disabled")
    measures = play(env, env.scripted_actions)
    assert measures["num_box_lock"] == 1 and measures["seen_steps"] > 20
    assert measures["max_ramp_move_prep"] == 0 and measures["max_ramp_move"] > 1
    assert any(s["x"] > 3.1 > s["y"] and not s["raised"] for s in scene_of(env)["seekers"])


def test_a_ramp_taken_inside_restores_the_fort():
    hiders = [at(2.2, 1.6, WEST), at(5.2, 2.6, WEST)]
    env = in_the_room([at(4.3, 2.6)], [at(1.75, 1.6)], hiders, autoreset="disabled")
    for _ in range(7):  # backwards through the door, with the ramp in hand
        env.step(orders(env, hider_0=(4, 0, 0, 1)))
    measures = play(env, env.scripted_actions)
    (ramp,) = scene_of(env)["ramps"]
    assert ramp["x"] > 3.4 and ramp["y"] < 3 and measures["max_ramp_move_prep"] > 2
    assert measures["num_box_lock_prep"] == 1 and measures["seen_steps"] == 0


def test_each_script_beats_random_play_from_random_starts():
    def seen_share(scripted):
        with make(32) as env:
            env.reset(seed=0)
            return play(env, lambda: mixed(env, scripted))["seen_steps"].mean() / 48

    assert (
        seen_share(~IS_SEEKER) < 0.15 < 0.4 < seen_share(False) < 0.8 < 0.9 < seen_share(IS_SEEKER)
    )
