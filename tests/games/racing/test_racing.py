"""The racing game as users hold it: starts, laps, endings, the scripted driver and the picture."""

import re

import numpy as np
import pytest

import marlcore
from marlcore.games import canvas
from marlcore.games.racing.generation import generate_track
from marlcore.games.racing.maps import MAX_PIXELS
from marlcore.testing import check_env
from tests.support.racing_reference import drive_to_the_end, outside_map, room, save_map


def play(env, steps):
    frames = [env.step(env.sample_actions()) for _ in range(steps)]
    return [(obs["scan"].tobytes(), info["state"].tobytes()) for obs, *_, info in frames]


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
def test_conformance(ring, autoreset):
    check_env(marlcore.make("racing", 4, map=ring, autoreset=autoreset, max_episode_steps=70))


def test_observation_and_state(ring):
    env = marlcore.make("racing", 3, map=ring)
    env.reset(seed=0)
    for _ in range(30):
        obs, reward, _, _, info = env.step(np.tile([0.1, 2], (3, 2, 1)))
    state = info["state"]
    assert (obs["scan"].shape, state.shape) == ((3, 2, 1080), (3, 2, 7))
    assert (obs["pose"] == state[..., [0, 1, 4]]).all()
    assert (obs["velocity"] == state[..., [3, 3, 5]] * [1, 0, 1]).all()
    assert (reward == np.float32(0.01)).all()


def test_threads_and_the_portable_path_give_equal_bytes(ring, monkeypatch):
    runs = []
    for threads, portable in ((1, "0"), (3, "0"), (1, "1")):
        monkeypatch.setenv("MARLCORE_PORTABLE", portable)
        env = marlcore.make("racing", 7, map=ring, num_threads=threads, start="random")
        env.reset(seed=4)
        runs.append(play(env, 80))
    assert runs[0] == runs[1] == runs[2]


def test_a_snapshot_continues_in_another_game_on_the_same_map(ring):
    first, second = (marlcore.make("racing", 2, map=path) for path in (ring, ring.with_suffix("")))
    first.reset(seed=1)
    first.set_attr("mu", [0.5, 0.9])
    play(first, 20)
    snapshot = first.snapshot()
    second.reset(seed=2)
    second.restore(snapshot)
    assert play(first, 60) == play(second, 60)
    with pytest.raises(ValueError, match="map"):
        marlcore.make("racing", 2).restore(snapshot)


def test_laps_times_and_progress(ring):
    env = marlcore.make("racing", map=ring, reward="progress", autoreset="disabled")
    env.reset(seed=0)
    steps, info = drive_to_the_end(env, 3000)
    own = info["env"]
    assert own["lap_counts"].tolist() == [[2, 2]]
    assert own["checkpoint_done"].all() and not info["timeout"].any() and not info["alive"].any()
    assert own["lap_times"].max() == pytest.approx(steps * 0.01)
    assert (0.35 * own["lap_times"] < own["last_lap_times"]).all()
    assert (own["last_lap_times"] < 0.5 * own["lap_times"]).all()
    assert own["progress"].min() == pytest.approx(2 * 6 * np.pi - 0.32, abs=0.1)
    assert info["episode_return"] == pytest.approx(own["progress"], abs=1e-2)


def test_a_long_step_cannot_jump_the_start_line(tmp_path):
    path = save_map(tmp_path, room(), 1, (-100, -60, 0))
    env = marlcore.make("racing", 8, map=path, num_cars=1, laps=0, timestep=0.1, v_min=-20)
    env.reset(seed=0, options={"poses": [[0, 0, 0]]})
    for speed, steps in ((-10, 30), (20, 40)):
        actions = np.linspace([[0, speed]], [[0, 0.8 * speed]], 8)
        for _ in range(steps):
            info = env.step(actions)[4]
    assert info["state"][..., 0].min() > 1 and (info["env"]["lap_counts"] == 1).all()


def test_progress_is_negative_backwards_across_the_first_point(ring):
    env = marlcore.make("racing", map=ring, num_cars=1, reward="progress")
    env.reset(options={"poses": [[3, 0.2, -np.pi / 2]]})
    rewards = [env.step([[[-0.11, 1]]])[1].item() for _ in range(100)]
    x, y = env.get_attr("state")[0][0, :2]
    assert max(rewards) <= 0
    assert sum(rewards) == pytest.approx(3 * np.arctan2(y, x) - 0.2, abs=0.02)


def test_a_line_with_distant_ends_is_not_a_circuit(tmp_path):
    path = save_map(tmp_path, room())
    env = marlcore.make("racing", map=path, centerline=[[-8, 0], [0, 0]], reward="progress")
    obs, _ = env.reset()
    assert obs["pose"][0] == pytest.approx(np.array([[-6.55, 0, 0], [-8, 0, 0]]))
    total = sum(env.step([[[0, 5], [0, 0]]])[1][0, 0] for _ in range(220))
    assert total == pytest.approx(6.55, abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "ends"),
    [({}, False), ({"ego_index": 1}, True), ({"end_on_crash": "any"}, True)],
)
def test_whose_crash_ends_the_race(ring, settings, ends):
    env = marlcore.make("racing", map=ring, autoreset="disabled", **settings)
    env.reset(seed=0)
    for _ in range(300):
        _, _, terminated, _, info = env.step([[[0, 0], [-0.4, 3]]])
        if info["env"]["collisions"].any():
            break
    assert info["env"]["collisions"].tolist() == [[False, True]]
    assert terminated.tolist() == [[ends, ends]]


def test_cars_start_in_file_along_the_centre_line(ring):
    fixed, _ = marlcore.make("racing", map=ring, num_cars=4).reset()
    assert fixed["pose"][0, 0] == pytest.approx([3, 0, np.pi / 2], abs=1e-3)
    obs, info = marlcore.make("racing", 50, map=ring, num_cars=4, start="random").reset(seed=0)
    x, y, yaw = obs["pose"].T
    assert np.hypot(x, y) == pytest.approx(3, abs=0.01)
    assert np.sin(yaw - np.arctan2(y, x)).min() > 0.99
    assert len(set(x[0])) > 40 and not info["env"]["collisions"].any()


def test_kept_poses_reach_automatic_resets(ring):
    env = marlcore.make("racing", 2, map=ring, num_cars=1, max_episode_steps=1)
    env.set_options({"poses": [[0, 3, -1]]}, envs=[1])
    env.reset(seed=0)
    obs = env.step(np.zeros((2, 1, 2)))[0]
    expected = np.array([[3, 0, np.pi / 2], [0, 3, 2 * np.pi - 1]])
    assert obs["pose"][:, 0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"poses": [[3, 0, 0], [0, 0, 0]]}, "car 1 would start inside a wall, at (0, 0)"),
        ({"poses": [[99, 0, 0], [3, 0, 0]]}, "car 0 would start outside the map"),
        ({"poses": [[3, 0, 0]]}, "shape (2, 3)"),
        ({"poses": [[3, 0, np.nan], [0, 3, 0]]}, "nan"),
        ({"pose": []}, "Did you mean 'poses'"),
    ],
)
def test_bad_poses(ring, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        marlcore.make("racing", map=ring).reset(options=options)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reward": "progress"}, "needs a centre line"),
        ({"start": "random"}, "needs a centre line"),
        ({"ego_index": 2}, "ego_index must be at most 1"),
        ({"centerline": [[0, 0], [1, 0]]}, "m of centre line to start on"),
        ({"centerline": [[0, 50], [9, 50]]}, "outside the map.*is it this map's line"),
        ({"m": 0}, "m must be at least"),
    ],
)
def test_bad_settings(tmp_path, settings, message):
    with pytest.raises(ValueError, match=message):
        marlcore.make("racing", map=save_map(tmp_path, room()), **settings)


def test_a_bad_parameter_changes_no_env(ring):
    env = marlcore.make("racing", 2, map=ring, mu=0.8)
    with pytest.raises(ValueError, match="mu must be at least 0"):
        env.set_attr("mu", [0.5, -1])
    assert np.array(env.get_attr("mu")).tolist() == [[0.8, 0.8]] * 2


@pytest.mark.parametrize("has_line", [False, True])
def test_the_most_cars_start_apart(tmp_path, has_line):
    env = marlcore.make("racing", map=None if has_line else save_map(tmp_path, room()), num_cars=64)
    obs, info = env.reset()
    assert np.abs(obs["pose"][0, 0, :2]).max() < 0.1
    assert not info["env"]["collisions"].any()


def test_generated_tracks_follow_their_seed_and_have_room():
    tracks = [generate_track(seed) for seed in (0, 0, 1, 2, 3)]
    assert np.array_equal(tracks[0][0].walls, tracks[1][0].walls)
    assert len({line.length for _, line in tracks}) == 4
    for track, line in tracks:
        assert line.closed and track.walls.size < MAX_PIXELS
        assert track.lidar.clearance(line.points).min() > 1
        assert track.lidar.clearance([[-3, 0], [0, 0], [2, 0]]).min() > 0.3


def test_the_driver_laps_a_generated_track_among_others():
    env = marlcore.make("racing", num_cars=3, laps=1, start="random", autoreset="disabled")
    env.reset(seed=0)
    _, info = drive_to_the_end(env, 4000)
    assert info["env"]["progress"].min() > 70


def test_the_driver_follows_a_race_line_at_its_speed(ring, tmp_path):
    angles = np.linspace(0, 2 * np.pi, 61)
    table = np.zeros((61, 7))
    table[:, [0, 1, 2, 5]] = np.c_[angles, 2.6 * np.cos(angles), 2.6 * np.sin(angles), [1.5] * 61]
    np.savetxt(tmp_path / "race.csv", table, "%f", "; ")
    env = marlcore.make("racing", map=ring, raceline=tmp_path / "race.csv", num_cars=1)
    env.reset(seed=0)
    for _ in range(300):
        state = env.step(env.scripted_actions())[4]["state"][0, 0]
    assert (np.hypot(*state[:2]), state[3]) == pytest.approx((2.6, 1.5), abs=0.05)


def test_the_driver_laps_by_lidar_where_there_is_no_line():
    env = marlcore.make("racing", map=generate_track(2)[0], laps=1, autoreset="disabled")
    env.reset(seed=0, options={"poses": [[0, 0, 0], [-2, 0, 0]]})
    assert drive_to_the_end(env, 6000)[0] > 2000


@pytest.mark.parametrize(("name", "length"), [("Spielberg", 343.3), ("Oschersleben", 260.7)])
@pytest.mark.public_maps
def test_the_driver_laps_public_circuits(name, length):
    env = marlcore.make("racing", map=outside_map(f"{name}_map"), laps=1, autoreset="disabled")
    env.reset(seed=0)
    _, info = drive_to_the_end(env, 12_000)
    assert info["env"]["progress"].min() == pytest.approx(length, abs=0.5)


def test_the_picture_shows_cars_walls_and_a_crash(ring):
    env = marlcore.make("racing", 2, map=ring, render_mode="rgb_array")
    env.reset(seed=0, options=[{"poses": [[3, 0, 1], [3, gap, 1]]} for gap in (-1.5, -0.3)])
    apart, touching = env.render()

    def pixels(image, color):
        return (image[112:] == color).all(-1).sum()

    for color in (canvas.BLUE, canvas.RED, canvas.YELLOW, canvas.GREY, canvas.FIELD):
        assert pixels(apart, color) > 20
    assert pixels(touching, canvas.WHITE) > pixels(apart, canvas.WHITE) + 20
