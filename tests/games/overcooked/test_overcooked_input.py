"""Kitchens, settings, scenes and snapshots as users give them, good and bad."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import marlcore
from marlcore.engine.snapshot import dump

ROWS = ["XXPXX", "O  2O", "X1  X", "XDXSX"]
COOKS = [{"position": [1, 1]}, {"position": [2, 2]}]


@pytest.mark.parametrize(
    "plan",
    [
        ROWS,
        "\n".join(ROWS),
        "\ufeff" + "\r\n".join(ROWS) + "\r\n\r\n",
        "\r".join(ROWS).lower(),
        "\n" + "\n\t  ".join(ROWS) + "  \n",
        "|".join(ROWS).replace(" ", "."),
    ],
)
def test_a_kitchen_however_it_is_written_is_the_same_game(plan):
    named = marlcore.make("overcooked", 1, orders={"ooo": 20, "T": 0})
    written = marlcore.make("overcooked", 1, kitchen=plan)
    assert_array_equal(named.reset(seed=0)[0], written.reset(seed=0)[0])
    written.restore(named.snapshot())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kitchen": "cramped"}, "Did you mean 'cramped_room'"),
        ({"kitchen": "counter_circuit"}, "counter_circuit_o_1order.*another task"),
        ({"kitchen": None}, "must be a name, a plan as text"),
        ({"kitchen": "\n"}, "needs one '1'"),
        ({"kitchen": ["My kitchen", *ROWS]}, "row 1, 'MY KITCHEN', has 'M' in column 1"),
        ({"kitchen": "XXPXX|O 2O|X1  X|XDXSX"}, "row 2.*4 cells, but the first has 5"),
        ({"kitchen": "XXP X|O  2O|X1  X|XDXSX"}, "row 1.*edge"),
        ({"kitchen": "XXPXX|O   2|X1  X|XDXSX"}, "row 2.*edge"),
        ({"kitchen": "XXPXX|O  1O|X1  X|XDXSX"}, "one '1'.*has 2"),
        ({"kitchen": "XXPXX|O 32O|X1  X|XDXSX"}, "has '3' in column 3"),
        ({"kitchen": "XXXXX|O  2O|X1  X|XDXSX"}, "no pot"),
        ({"kitchen": "XXPXX|T  2T|X1  X|XDXSX"}, "no onions.*give orders"),
        ({"kitchen": [row + "X" * 60 for row in ROWS]}, "65 by 4.*at most 64"),
        ({"orders": ["OOO"]}, "must be a dict"),
        ({"orders": {"OOOO": 1}}, "Did you mean 'OOO'"),
        ({"orders": {"OT": 1, "TO": 2}}, "'OT' twice"),
        ({"orders": {"OO": 1}, "old_dynamics": True}, "nobody could make 'OO'"),
        ({"cook_times": {"OOO": 256}}, "at most 255"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        marlcore.make("overcooked", 1, **settings)


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        ({"kitchen": "coordination_ring"}, "the scene is of the kitchen"),
        ({"cook": []}, "Did you mean 'cooks'"),
        ({"cooks": COOKS[:1]}, "two cooks, not 1"),
        ({"cooks": COOKS[:1] * 2}, r"both cooks stand at \(1, 1\)"),
        ({"cooks": [{}, {}]}, "lacks 'position'"),
        ({"cooks": [{"position": [2, 0]}, COOKS[1]]}, r"is 'pot'; the nearest is \(2, 1\)"),
        ({"cooks": [{"position": [5, 1]}, COOKS[1]]}, "x must be at most 4"),
        ({"cooks": [{"position": [1.5, 1]}, COOKS[1]]}, "must be an integer"),
        ({"cooks": [COOKS[0] | {"facing": "nort"}, COOKS[1]]}, "Did you mean 'north'"),
        ({"cooks": [COOKS[0] | {"holding": "onions"}, COOKS[1]]}, "Did you mean 'onion'"),
        ({"items": [{"position": [0, 0], "item": "dish"}]}, "a counter beside the floor"),
        ({"items": [{"position": [2, 0], "item": "onion"}]}, "pot.*cannot hold 'onion'"),
        ({"items": [{"position": [1, 0], "item": "O"}] * 2}, "two items"),
        ({"items": [{"position": [1, 0], "item": "O", "steps_left": 1}]}, "only a pot"),
        ({"items": [{"position": [2, 0], "item": "O", "steps_left": -1}]}, "at least 0"),
        ({"step": 400}, "at most 399"),
    ],
)
def test_a_bad_scene_changes_no_env(scene, message):
    env = marlcore.make("overcooked", 2)
    env.reset(seed=0)
    before = env.get_attr("cooks")
    with pytest.raises((ValueError, TypeError), match=message):
        env.reset(options=[{"scene": {"cooks": COOKS}}, {"scene": {"cooks": COOKS} | scene}])
    assert_array_equal(env.get_attr("cooks"), before)


def test_the_largest_kitchen():
    rows = ["XPOSD" + "X" * 59, "X12" + " " * 60 + "X", *["X" + " " * 62 + "X"] * 61, "X" * 64]
    env = marlcore.make("overcooked", 2, kitchen=rows, render_mode="rgb_array")
    env.reset(seed=0, options=[{}, {"random_start_pos": True}])
    assert sum(env.step(env.scripted_actions())[1][0, 0] for _ in range(100)) >= 20
    assert env.render(envs=0)[0].shape[0] <= 1024


def test_a_snapshot_of_another_kitchen_is_refused():
    env = marlcore.make("overcooked", 1, kitchen="coordination_ring")
    env.reset(seed=0)
    with pytest.raises(ValueError, match="kitchen"):
        marlcore.make("overcooked", 1, kitchen="forced_coordination").restore(env.snapshot())


@pytest.mark.long
def test_an_edited_snapshot_is_refused_or_plays_on_safely():
    rng, refused = np.random.default_rng(0), 0
    env = marlcore.make("overcooked", 1, max_episode_steps=4, rnd_obj_prob_thresh=0.9)
    env.reset(seed=0)
    env.set_options({"scene": {"cooks": COOKS, "items": [{"position": [2, 0], "item": "O"}]}})
    good, space = env.snapshot(), env.single_observation_space
    names = [name for name in env._sections()[0].arrays if name.startswith("game.")]
    for name in names * 40:
        env.restore(good)
        sections = env._sections()
        data = sections[0].arrays[name].reshape(-1).view(np.uint8)
        data[rng.integers(len(data))] = rng.choice([rng.integers(20), rng.integers(256), 255])
        edited = dump(sections)
        try:
            env.restore(edited)
        except ValueError:
            refused += 1
            continue
        for choose in (env.scripted_actions, env.sample_actions) * 3:
            obs = env.step(choose())[0]
            assert space.contains(obs[0, 0]) and obs[..., :10].sum() == 8
    assert 200 < refused < 35 * len(names)
