"""Rules, settings, state, scripted cooks and drawing, each on a position that is made for it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import marlcore
from marlcore.games.overcooked.kitchens import CLASSIC
from marlcore.testing import check_env

NORTH, SOUTH, EAST, WEST, STAY, INTERACT = range(6)
POT, STEPS_LEFT, URGENT = (2, 0), 20, 25
SHARED_POT = "XXXXXXX|O 1P2 O|XDXXXSX"


def cook(x, y, facing="north", holding=None):
    return {"position": [x, y], "facing": facing, "holding": holding}


def start(cooks, items=(), scene=None, **settings):
    env = marlcore.make("overcooked", 1, **settings)
    env.reset(options={"scene": {"cooks": cooks, "items": items, **(scene or {})}})
    return env


def play(env, steps):
    for _ in range(steps):
        result = env.step(env.scripted_actions())
    return result


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
def test_the_contract(autoreset):
    settings = {"rnd_obj_prob_thresh": 0.7, "shuffle_seats": True, "max_episode_steps": 45}
    check_env(marlcore.make("overcooked", 4, autoreset=autoreset, **settings))


@pytest.mark.parametrize(
    ("actions", "other_x", "xs"),
    [((EAST, WEST), 3, [1, 3]), ((EAST, WEST), 2, [1, 2]), ((EAST, EAST), 2, [2, 3])],
    ids=["meeting", "swapping", "following"],
)
def test_cooks_who_collide_only_turn(actions, other_x, xs):
    state = start([cook(1, 1), cook(other_x, 1)]).step([actions])[4]["state"][0]
    assert state[[0, 11]].tolist() == xs
    assert (state[2:6].argmax(), state[13:17].argmax()) == actions


@pytest.mark.parametrize(("old_dynamics", "seen"), [(False, [0, 4, 3]), (True, [4, 3, 2])])
def test_when_a_pot_starts(old_dynamics, seen):
    cooks, pot = [cook(2, 1, holding="onion"), cook(1, 2)], {"position": POT, "item": "OO"}
    env = start(cooks, [pot], old_dynamics=old_dynamics, cook_time=5)
    assert [env.step([[INTERACT, STAY]])[0][0, 0, *POT, STEPS_LEFT] for _ in seen] == seen


@pytest.mark.parametrize("first", [0, 1])
def test_the_first_cook_wins_the_last_place_in_a_pot(first):
    cooks = [cook(2, 1, "east", "onion"), cook(4, 1, "west", "onion")]
    env = start(cooks, [{"position": (3, 1), "item": "OO"}], {"first": first}, kitchen=SHARED_POT)
    shaped = env.step([[INTERACT, INTERACT]])[4]["env"]["shaped_reward"][0]
    assert shaped[first] == 3 and shaped[1 - first] == 0


def test_the_shaping_weight_changes_between_episodes_and_leaves_the_score_alone():
    env = marlcore.make("overcooked", 2, max_episode_steps=100)
    env.reset(seed=0)
    env.set_options({"shaping_weight": 0.25}, envs=1)
    for weights in ([0, 0], [0, 0.25]):
        info = play(env, 100)[4]
        told = info["final"]["env"]
        assert told["score"].tolist() == [40, 40] and (told["shaped_score"] > 0).all()
        assert_array_equal(info["episode_return"], 40 + np.c_[weights] * told["shaped_score"])


def test_totals_count_every_repeat_of_an_action():
    env = start([cook(3, 2, "south", "OOO"), cook(1, 1)], action_repeat=3)
    _, reward, _, _, info = env.step([[INTERACT, STAY]])
    assert reward.tolist() == [[20, 20]] and info["env"]["score"] == 20


def test_a_late_scene_keeps_the_clock():
    env = start([cook(1, 1), cook(2, 1)], scene={"step": 359}, autoreset="disabled")
    results = [env.step([[STAY, STAY]]) for _ in range(41)]
    assert [obs[..., URGENT].all() for obs, *_ in results] == [False] + [True] * 40
    assert [bool(info["timeout"][0]) for *_, info in results] == [False] * 40 + [True]


def test_shuffled_seats_swap_the_starts_and_who_is_first():
    env = marlcore.make("overcooked", 2000, shuffle_seats=True)
    obs, first = env.reset(seed=0)[0], np.array(env.get_attr("first"))
    usual = marlcore.make("overcooked", 1).reset()[0][0]
    assert_array_equal(obs, np.stack([usual, usual[::-1]])[first])
    assert 900 < first.sum() < 1100


def test_the_state():
    cooks = [cook(3, 1, "west", "OOT"), cook(1, 2, "south", "dish")]
    items = [
        {"position": POT, "item": "OT", "steps_left": 9},
        {"position": (1, 0), "item": "onion"},
    ]
    state = start(cooks, items, {"step": 99}).step([[STAY, STAY]])[4]["state"][0]
    assert state[:11].tolist() == [3, 1, 0, 0, 0, 1, 0, 0, 0, 2, 1]
    assert state[11:22].tolist() == [1, 2, 0, 1, 0, 0, 1, 0, 0, 0, 0]
    assert state[22:26].tolist() == [1, 1, 1, 8]
    assert np.argwhere(state[26:-1].reshape(5, 5)).tolist() == [[1, 1]] and state[-1] == 0.75


@pytest.mark.parametrize("old_dynamics", [False, True])
@pytest.mark.parametrize("name", CLASSIC)
def test_scripted_cooks_serve_soup(name, old_dynamics):
    env = marlcore.make("overcooked", 8, kitchen=name, old_dynamics=old_dynamics)
    messy = {"rnd_obj_prob_thresh": 0.6, "shuffle_seats": True}
    env.reset(seed=0, options=[{}] + [messy] * 7)
    assert play(env, 400)[4]["episode_return"].min() >= 120


def test_scripted_cooks_make_the_soup_that_pays_best():
    settings = {"kitchen": "XXPXX|O  2T|X1  X|XDXSX", "orders": {"OOO": 1, "to": 100}}
    env = marlcore.make("overcooked", 1, cook_times={"OT": 3}, **settings)
    env.reset(seed=0)
    score = play(env, 400)[4]["episode_return"][0, 0]
    assert score >= 1500 and score % 100 == 0


def test_results_do_not_depend_on_threads():
    results = []
    for threads in (1, 3):
        env = marlcore.make(
            "overcooked", 300, num_threads=threads, random_start_pos=True, max_episode_steps=30
        )
        env.reset(seed=5)
        results.append(play(env, 70)[0])
    assert_array_equal(*results)


def test_the_drawing_tells_positions_apart():
    pot = {"position": POT, "item": "OOO"}
    positions = [
        *([[cook(1, 1, holding=held), cook(3, 2)]] for held in (None, "onion", "dish", "OOO")),
        [[cook(1, 1, "east"), cook(3, 2)]],
        [[cook(3, 2), cook(1, 1)]],
        *([[cook(1, 1), cook(3, 2)], [pot | {"steps_left": left}]] for left in (None, 15, 5, 0)),
        [[cook(1, 1), cook(3, 2)], [{"position": (1, 0), "item": "tomato"}]],
    ]
    pictures = {start(*given, render_mode="rgb_array").render()[0].tobytes() for given in positions}
    assert len(pictures) == len(positions)
