"""Spaces, starts, the preparation, measures, scenes, snapshots and the picture."""

import json

import numpy as np
import pytest

from marlcore.games.canvas import BLUE, GREEN, RED, WHITE, YELLOW
from marlcore.testing import check_env
from marlcore.wrappers import NoActionsInPrepPhase, PreparationPhase
from tests.games.hide_and_seek.support import EAST, ROOM, at, make, mixed, repeat, scene_of, start
from tests.support.small_envs import assert_same


@pytest.mark.parametrize(
    ("scenario", "boxes", "ramps", "horizon"),
    [("quadrant", (2, 12), (1, 9), 80), ("random_walls", (9, 15), (2, 15), 240)],
)
def test_the_originals_spaces(scenario, boxes, ramps, horizon):
    with make(2, scenario=scenario) as env:
        assert list(env.agents) == ["hider_0", "hider_1", "seeker_0", "seeker_1"]
        assert env.max_episode_steps == horizon
        assert {key: space.shape for key, space in env.single_observation_space.items()} == {
            "observation_self": (10,),
            "agent_qpos_qvel": (3, 10),
            "box_obs": boxes,
            "ramp_obs": ramps,
            "lidar": (30, 1),
            "mask_aa_obs": (3,),
            "mask_ab_obs": boxes[:1],
            "mask_ab_obs_spoof": boxes[:1],
            "mask_ar_obs": ramps[:1],
        }
        check_env(env, 30)


def test_what_a_game_has_none_of_has_no_key():
    with make(2, hiders=1, seekers=1, boxes=0, ramps=0, lidar_rays=0) as env:
        assert set(env.reset()[0]) == {"observation_self", "agent_qpos_qvel", "mask_aa_obs"}
        check_env(env, 10)


def starts(count, **settings):
    with make(count, **settings) as env:
        env.reset(seed=0)
        scenes = env.call("get_scene")
        env.reset(options=[{"scene": scene} for scene in scenes])  # refused if anything overlaps
    return scenes


def test_quadrant_starts():
    scenes = starts(200)

    def share_inside(kind):
        return np.mean([body["x"] > 3.1 > body["y"] for scene in scenes for body in scene[kind]])

    assert (share_inside("boxes"), share_inside("seekers")) == (1, 0)
    assert 0.03 < share_inside("hiders") < 0.3 and 0.03 < share_inside("ramps") < 0.3
    doors = np.array([len(scene["walls"]) - 2 for scene in scenes])
    assert set(doors) == {1, 2} and 1.4 < doors.mean() < 1.6
    lengths = [sum(max(r - x, t - y) for x, y, r, t in scene["walls"]) for scene in scenes]
    assert lengths == pytest.approx(2.9 + 3.1 - 0.7 * doors)


def test_random_walls_starts():
    scenes = starts(200, scenario="random_walls")
    assert {len(scene["walls"]) for scene in scenes} == {0, 2, 4, 6}
    assert {len(scene["boxes"]) for scene in scenes} == set(range(3, 10))
    assert 0.4 < np.mean([scene["outer_walls"] for scene in scenes]) < 0.6
    for scene in scenes:
        assert sum(box["shape"] != "cube" for box in scene["boxes"]) >= 3
        for first, second in (scene["hiders"], scene["seekers"]):
            assert max(abs(first[axis] - second[axis]) for axis in "xy") < 0.6 + 1e-9


@pytest.mark.parametrize("scenario", ["quadrant", "random_walls"])
def test_the_most_crowded_starts(scenario):
    scenes = starts(20, scenario=scenario, hiders=6, seekers=6, boxes=9, ramps=4, elongated=True)
    assert {len(scene["boxes"]) for scene in scenes} == {9}


def test_settings_change_between_episodes():
    with make(20, scenario="random_walls") as env:
        options = {"min_boxes": 9, "outer_walls": 0.0, "prep_fraction": 0.0}
        info = env.reset(seed=0, options=options)[1]
        assert {(len(s["boxes"]), s["outer_walls"]) for s in env.call("get_scene")} == {(9, False)}
        assert not info["env"]["preparing"].any()
    with pytest.raises(ValueError, match="min_boxes is 3, which is more than boxes=2"):
        make(1, min_boxes=3)
    with make(1) as env, pytest.raises(ValueError, match="more than boxes=2"):
        env.reset(options={"min_boxes": 3})


@pytest.mark.parametrize(("fraction", "limit"), [(0.4, None), (0.07, 100), (0.33, 50)])
def test_the_preparation_equals_the_wrappers(fraction, limit):
    bare = make(8, prep_fraction=0.0, max_episode_steps=limit)
    wrapped = NoActionsInPrepPhase(PreparationPhase(bare, fraction), "seeker")
    with make(8, prep_fraction=fraction, max_episode_steps=limit) as env, wrapped:
        env.reset(seed=0), wrapped.reset(seed=0)
        for _ in range(130):
            actions = env.sample_actions()
            (obs, *outcome, info), (theirs, *expected, shown) = (
                env.step(actions),
                wrapped.step(actions),
            )
            assert_same([outcome, info["env"]["preparing"]], [expected, shown["in_prep_phase"]])
            for key in ("observation_self", "box_obs", "ramp_obs", "lidar", "mask_aa_obs"):
                assert_same(obs[key][..., :9], theirs[key][..., :9])
            assert obs["observation_self"][..., 9:] == pytest.approx(theirs["prep_obs"])


def test_blanking_zeroes_the_unseen_and_nothing_else():
    with make(8, scenario="random_walls") as env:
        obs, info = env.reset(seed=0)
    with make(8, scenario="random_walls", blank_unseen=True) as env:
        blanked, shown = env.reset(seed=0)
    for key, mask in (("agent_qpos_qvel", "aa"), ("box_obs", "ab"), ("ramp_obs", "ar")):
        assert (obs[key] != blanked[key]).any()
        obs[key] *= obs[f"mask_{mask}_obs"][..., None]
    assert_same([blanked, shown["state"]], [obs, info["state"]])


def test_the_state():
    box = at(4, 2, shape="long_y", locked=True, owner="seeker_0")
    env, _ = start([at(1, 1)], [at(2, 2)], [box], [at(1, 4)], {"walls": ROOM}, elongated=True)
    obs, *_, info = repeat(env, 1)
    agents, objects, walls, enclosed = np.split(info["state"][0], [20, 46, 78])
    assert_same(agents, obs["observation_self"].ravel())
    assert objects[:13] == pytest.approx([4, 2, 0, 1, 0, 0, 0, 0, 0, 0.15, 1.65, 0, 1])
    assert walls[:4] == pytest.approx([4.5, 3.1, 2.9, 0.1]) and not walls[12:].any()
    assert enclosed.tolist() == [1]


def test_the_measures_follow_from_the_observations():
    with make(40, lock_ramps=True, autoreset="disabled") as env:
        first = env.reset(seed=0)[0]
        seen_steps, frozen, met = np.zeros(40, int), {}, set()
        for step in range(1, 81):
            obs, reward, *_, info = env.step(mixed(env, np.arange(40)[:, None] < 4))
            expected = {}
            for kind in ("box", "ramp"):
                now, then = obs[f"{kind}_obs"][:, 0], first[f"{kind}_obs"][:, 0]
                expected[f"max_{kind}_move"] = np.hypot(*(now - then).T[:2]).max(0)
                expected[f"num_{kind}_lock"] = now[..., -1].sum(1)
            if step <= 32:
                frozen = {f"{key}_prep": value for key, value in expected.items()}
            seen = obs["mask_aa_obs"][:, 2, :2].any(1) | obs["mask_aa_obs"][:, 3, 1:].any(1)
            seen_steps += reward[:, 2] > 0
            met |= {key for key, values in (expected | frozen).items() if values.any()}
            expected |= frozen | {"hider_seen": seen, "seen_steps": seen_steps}
            for key, values in expected.items():
                np.testing.assert_allclose(info["env"][key], values, atol=1e-5, err_msg=key)
    assert len(met) == 8 and seen_steps.any()


def test_a_scene_survives_json_and_goes_on_to_the_same_horizon():
    with make(8) as env, make(8) as other:
        env.reset(seed=0)
        for _ in range(50):
            obs = env.step(env.scripted_actions())[0]
        scenes = json.loads(json.dumps(env.call("get_scene")))
        again = other.reset(options=[{"scene": scene} for scene in scenes])[0]
        for key in ("box_obs", "lidar", "mask_aa_obs"):
            np.testing.assert_allclose(again[key], obs[key], atol=1e-5)
        assert [repeat(other, 1)[3].all() for _ in range(30)] == [False] * 29 + [True]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"hiders": []}, "hiders must have 1 entries, not 0"),
        ({"hiders": [at(2, 2.2)]}, r"hiders\[0\] overlaps seekers\[0\]"),
        ({"hiders": [at(0.2, 1)]}, r"hiders\[0\] overlaps an outer wall"),
        ({"hiders": [at(7, 1)]}, "beyond the outer walls"),
        ({"hiders": [at(np.nan, 1)]}, r"hiders\[0\]'s x must be between"),
        ({"hiders": [at(1, 1, raised=1)]}, "raised must be True or False"),
        ({"boxes": [at(3.1, 2.5)]}, r"boxes\[0\] overlaps walls\[2\]"),
        ({"boxes": [at(4, 2), at(5, 2)]}, "2 boxes, but boxes=1"),
        ({"boxes": [at(4, 2, lock=True)]}, "Did you mean 'locked'"),
        ({"boxes": [at(4, 2, owner="hider_1")]}, "unknown owner 'hider_1'"),
        ({"boxes": [at(4, 2, shape="long_x")]}, "needs elongated=True"),
        ({"ramps": [at(1, 4, locked=True)]}, "needs lock_ramps=True"),
        ({"walls": [[4, 4, 4.01, 5]]}, "at least 0.1 thick"),
        ({"walls": ROOM * 3}, "walls must be at most 8"),
        ({"step": 81}, "step must be at most 80"),
    ],
)
def test_a_bad_scene_is_refused_and_changes_nothing(change, words):
    env, _ = start([at(1, 1)], [at(2, 2)], [at(4, 2)], [at(1, 4)], {"walls": ROOM})
    saved = env.snapshot()
    with pytest.raises((TypeError, ValueError), match=words):
        env.reset(options={"scene": scene_of(env) | change})
    assert env.snapshot() == saved


def test_defaults_spelt_out_share_snapshots():
    with make(1) as env, make(1, boxes=2, ramps=1, outer_walls=1.0) as other:
        obs = env.reset(seed=0)[0]
        assert_same(other.restore(env.snapshot())[0], obs)


def test_an_edited_snapshot_is_refused_or_safe():
    rng, refused = np.random.default_rng(0), 0
    with make(1, scenario="random_walls", max_episode_steps=4) as env:
        env.reset(seed=0)
        env.set_options({"scene": scene_of(env)})
        good, memory = env.snapshot(), env._game.memory
        names = [name for name in memory if name != "rng"]
        for _ in range(150):
            array = memory[rng.choice(names)].reshape(-1)
            values = [0, 1, -1, 3, 9, 14, 90, 2**31 - 1] + [np.nan, 1e300] * (array.dtype == float)
            array[rng.integers(len(array))] = np.array(rng.choice(values)).astype(array.dtype)
            try:
                env.restore(env.snapshot())
            except ValueError:
                refused += 1
            else:
                for _ in range(5):
                    obs = env.step(mixed(env, [True, False, True, False]))[0]
                    assert all(np.isfinite(values).all() for values in obs.values())
            env.restore(good)
    assert 25 < refused < 125


def test_the_picture_shows_cones_locks_grabs_and_the_phase():
    def picture(steps=0, order=(), **scene):
        bodies = [at(3.55, 2, EAST)], [at(1, 5)], [at(4, 2)], [at(1, 1)], {"walls": ROOM} | scene
        env, _ = start(*bodies, prep_fraction=0.4, render_mode="rgb_array")
        if steps:
            repeat(env, steps, hider_0=order)
        return env.render()[0]

    def colour(image, x, y):
        return tuple(image[16 + round((6.1 - y) * 384 / 6.2), round((x + 0.1) * 384 / 6.2)])

    plain, seeking = picture(), picture(step=40)
    assert colour(plain, 4, 1.97) == YELLOW and colour(plain, 1.2, 1.2) == GREEN
    assert colour(picture(1, (0, 0, 0, 0, 1)), 4, 1.97) == BLUE
    assert colour(picture(1, (0, 0, 0, 1)), 3.85, 2.005) == WHITE
    assert tuple(seeking[8, 180]) == RED != tuple(plain[8, 180])
    assert colour(seeking, 1, 3)[0] > colour(plain, 1, 3)[0]
    assert colour(seeking, 5, 2.8) == colour(plain, 5, 2.8)  # behind the wall
