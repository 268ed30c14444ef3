"""What `spread`, `tag` and `swarm` owe the engine: conformance, snapshots, threads, pictures."""

import numpy as np
import pytest
from numpy.testing import assert_equal

import marlcore
from marlcore.games import canvas
from marlcore.testing import check_env

SKIRMISH = {
    "blues": 4,
    "reds": 3,
    "blue_distance": 0.5,
    "red_distance": 0.3,
    "max_episode_steps": 30,
}
GAMES = [
    ("spread", {}),
    ("spread", {"N": 2, "continuous_actions": True}),
    ("tag", {}),
    ("tag", {"layout": "padded", "num_good": 2, "continuous_actions": True}),
    ("swarm", {"max_episode_steps": 60}),
    ("swarm", {**SKIRMISH, "layout": "grouped"}),
    ("swarm", {**SKIRMISH, "scripted": "blue"}),
    ("swarm", {**SKIRMISH, "scripted": "red", "view": "joint"}),
]
each_game = pytest.mark.parametrize(("name", "settings"), GAMES, ids=str)


@each_game
@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
def test_conforms(name, settings, autoreset):
    env = marlcore.make(name, 3, autoreset=autoreset, **settings)
    check_env(env, steps=env.max_episode_steps + 5)


@each_game
def test_a_snapshot_continues_alike_on_any_number_of_threads(name, settings):
    count = 200 if name == "swarm" else 2000  # enough to be shared out
    first, second = (marlcore.make(name, count, num_threads=n, **settings) for n in (1, 3))
    with first, second:
        first.reset(seed=0), second.reset(seed=1)
        for _ in range(20):
            first.step(first.sample_actions())
        second.restore(first.snapshot())
        for _ in range(12):
            actions = first.sample_actions()
            assert_equal(second.step(actions), first.step(actions))


def count_pixels(image, color):
    return (np.abs(image - np.array(color)).max(-1) < 60).sum()


@pytest.mark.parametrize(
    ("name", "colors"),
    [
        ("spread", [canvas.BLUE, canvas.YELLOW]),
        ("tag", [canvas.RED, canvas.GREEN]),
        ("swarm", [canvas.BLUE, canvas.RED, canvas.GREEN]),
    ],
)
def test_pictures_show_the_teams_and_follow_play(name, colors):
    env = marlcore.make(name, 2, render_mode="rgb_array")
    env.reset(seed=0)
    before, other = env.render()
    assert before.dtype == np.uint8 and before.shape[1:] == (384, 3)
    assert all(count_pixels(before, color) > 20 for color in colors)
    for _ in range(5):
        env.step(env.sample_actions())
    after = env.render()[0]
    assert after.shape == before.shape and (after != before).any() and (other != before).any()


def test_swarm_draws_fire_and_the_dead():
    env = marlcore.make("swarm", blues=1, reds=2, render_mode="rgb_array")
    env.reset(seed=0)
    env.set_attr("positions", [[(300, 0, 200), (500, 0, 200), (0, 700, 200)]])
    env.set_attr("velocities", [[(1, 0, 0), (0, 0, 0), (0, 0, 0)]])
    frames = []
    for _ in range(3):
        env.step(np.zeros((1, 3, 3)))
        frames.append(env.render()[0])
    assert [count_pixels(frame, canvas.YELLOW) > 0 for frame in frames[1:]] == [True, False]
    assert count_pixels(frames[2], canvas.RED) < count_pixels(frames[0], canvas.RED)
