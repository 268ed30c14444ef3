"""Scenes, settings of one episode, and snapshots that were edited."""

import hashlib
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import marlcore
from marlcore.engine.snapshot import dump
from marlcore.testing import scene_of
from tests.games.particles.originals import by_agent, every_game, original_of
from tests.support.small_envs import assert_same


def started(name, **settings):
    original = original_of(name, **settings)
    original.reset(seed=3)
    return original


@every_game
def test_a_scene_from_mid_episode_survives_json_and_reaches_one_env(name):
    original, env = started(name), marlcore.make(name, 2)
    plain = env.reset(seed=0)[1]["state"]
    for _ in range(3):
        original.step(by_agent(env, env.sample_actions()))
    scene = json.loads(json.dumps(scene_of(original)))
    state = env.reset(seed=0, options=[{"scene": scene}, None])[1]["state"]
    assert_allclose(state[0], original.state(), atol=1e-6)
    assert_array_equal(state[1], plain[1])
    assert_array_equal(env.reset(seed=0)[1]["state"], plain)


def test_a_kept_scene_serves_automatic_resets_and_is_in_a_snapshot():
    env, other = (marlcore.make("simple", max_cycles=1) for _ in range(2))
    env.set_options({"scene": {"positions": [[0.5, 0]], "landmarks": [[0, 1]]}})
    env.reset()
    other.restore(env.snapshot())
    for batch in (env, other):
        obs, reward, *_ = batch.step([[2]])
        assert obs.tolist() == [[[0, 0, -0.5, 1]]] and reward.tolist() == [[-1.25]]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"scenario": "tag"}, "scenario = 'tag', but this game has 'reference'"),
        ({"agents": ["agent_0"]}, "but this game has"),
        ({"goal": [0, 0]}, "Did you mean 'goals'"),
        ({"goals": [0, 3]}, "whole numbers from 0 to 2"),
        ({"goals": [0.5, 1]}, "whole numbers"),
        ({"goals": [-1, 1]}, "whole numbers"),
        ({"goals": None}, "lacks 'goals'"),
        ({"positions": [[0, 0]]}, r"positions must have shape \(2, 2\)"),
        ({"positions": []}, "must have shape"),
        ({"landmarks": "here"}, "array of numbers"),
        ({"velocities": [[np.nan, 0], [0, 0]]}, "velocities must lie between"),
        ({"messages": np.full((2, 10), 2)}, "between 0 and 1"),
    ],
)
def test_a_bad_scene_is_refused_and_changes_nothing(change, words):
    env, good = marlcore.make("reference", 2), scene_of(started("reference"))
    env.reset(seed=0)
    before = env.snapshot()
    bad = {key: value for key, value in (good | change).items() if value is not None}
    with pytest.raises(ValueError, match=f"env 1: .*{words}"):
        env.reset(options=[{"scene": good}, {"scene": bad}])
    assert env.snapshot() == before


def test_scenes_of_the_same_sizes_but_another_cast_are_refused():
    env = marlcore.make("world_comm")
    for settings, words in [
        ({"num_food": 3, "num_forests": 1}, "landmark_kinds"),
        ({"num_good": 3, "num_adversaries": 3}, "agents"),
    ]:
        with pytest.raises(ValueError, match=words):
            env.reset(options={"scene": scene_of(started("world_comm", **settings))})
    with pytest.raises(ValueError, match="a scene is a dict"):
        env.reset(options={"scene": [1]})
    with pytest.raises(ValueError, match="Did you mean 'scene'"):
        env.reset(options={"scenes": {}})


def test_a_scenario_without_a_twin_is_named():
    from mpe2 import simple_line_v2

    with pytest.raises(TypeError, match="simple_line has no compiled twin"):
        scene_of(simple_line_v2.parallel_env())


@pytest.mark.parametrize(
    ("name", "made", "episode"),
    [
        ("spread", {}, {"local_ratio": 0.1, "radius": 0.7}),
        ("reference", {}, {"local_ratio": 1}),
        ("adversary", {"radius": 0.3}, {"radius": None}),
        ("push", {}, {"radius": 0.5}),
        ("tag", {"num_agent_neighbors": 2}, {"radius": 0.5}),
        ("world_comm", {"knn_mode": "masked"}, {"radius": 0.5}),
        ("world_comm", {"radius": 2}, {"radius": 0.5}),
    ],
)
def test_a_setting_of_one_episode_acts_as_that_of_a_batch(name, made, episode):
    env, expected = marlcore.make(name, 8, **made), marlcore.make(name, 8, **made | episode)
    assert_same(env.reset(seed=0, options=episode), expected.reset(seed=0))
    for _ in range(10):
        actions = env.sample_actions()
        assert_same(env.step(actions), expected.step(actions))


@pytest.mark.parametrize("name", ["tag", "world_comm"])
@pytest.mark.parametrize(("made", "wanted"), [(None, 0.5), (0.5, None)])
def test_a_radius_that_would_change_a_shape_is_refused(name, made, wanted):
    with pytest.raises(ValueError, match="would change the length"):
        marlcore.make(name, radius=made).reset(options={"radius": wanted})


def test_goals_can_be_set_but_only_to_landmarks():
    env = marlcore.make("speaker_listener")
    env.reset(seed=0)
    env.set_attr("goals", np.array([2]))
    assert_allclose(env.step(env.sample_actions())[0]["speaker"], [[[0.15, 0.15, 0.65]]])
    with pytest.raises(ValueError, match="from 0 to 2"):
        env.set_attr("goals", np.array([3]))
    with pytest.raises(AttributeError, match="settable"):
        env.set_attr("scene_goals", np.array([0]))


@every_game
def test_an_edited_snapshot_is_refused_or_safe_to_play(name):
    limits = {"num_agent_neighbors": 1} if name in ("adversary", "push", "world_comm") else {}
    env, rng = marlcore.make(name, max_cycles=2, **limits), np.random.default_rng(0)
    env.reset(seed=0)
    saved = env.snapshot()[:-32]
    data, opened = 20 + int.from_bytes(saved[12:20], "little"), 0
    for _ in range(100):
        edited = np.frombuffer(saved, np.uint8).copy()
        at = rng.integers(data, len(saved))
        edited[at : at + 8] = rng.choice([1, 127, 255])
        try:
            env.restore(edited.tobytes() + hashlib.sha256(edited).digest())
        except ValueError:
            continue
        opened += 1
        for _ in range(3):
            env.step(env.sample_actions())
            assert set(env.get_attr("goals")[0]) <= {0, 1, 2}
    assert 0 < opened < 100


@pytest.mark.parametrize(
    ("array", "value"),
    [
        *((name, np.nan) for name in ("positions", "velocities", "landmarks", "scene_positions")),
        ("velocities", np.inf),
        ("prey_pace", np.nan),
        ("curriculum_stage", 3),
    ],
)
def test_a_snapshot_with_an_impossible_number_is_refused(array, value):
    env = marlcore.make("tag", curriculum=True)
    env.reset(seed=0)
    sections = env._sections()
    sections[0].arrays[f"game.{array}"].flat[0] = value
    with pytest.raises(ValueError, match=f"{array}.* out of range"):
        env.restore(dump(sections))
