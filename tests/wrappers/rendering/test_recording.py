import os
import signal
import subprocess
import sys
import time

import gymnasium
import numpy as np
import pytest

import marlcore
from marlcore.cli import main
from marlcore.testing import check_env
from marlcore.wrappers import RecordVideo, tile_frames
from tests.conftest import ROOT
from tests.support.painted_envs import Painted, painted, play, read_tiles
from tests.support.small_envs import Counter

ffmpeg = pytest.importorskip("imageio_ffmpeg")
Image = pytest.importorskip("PIL.Image")
ImageSequence = pytest.importorskip("PIL.ImageSequence")


def decode(path):
    """The pictures, and their rate."""
    if path.suffix.lower() == ".gif":
        with Image.open(path) as gif:
            pictures = [np.asarray(page.convert("RGB")) for page in ImageSequence.Iterator(gif)]
            return pictures, 1000 / gif.info["duration"]
    reader = ffmpeg.read_frames(str(path))
    facts = next(reader)
    shape = (*facts["size"][::-1], 3)
    return [np.frombuffer(data, np.uint8).reshape(shape) for data in reader], facts["fps"]


def tiles_in(path):
    return [read_tiles(picture) for picture in decode(path)[0]]


@pytest.mark.parametrize("count", [1, 3, 5, 7, 64])
def test_tile_i_shows_env_i(tmp_path, count):
    with RecordVideo(painted(count), tmp_path / "a.gif", range(count), captions=False) as env:
        env.reset()
        play(env, 2)
    assert tiles_in(env.paths[0]) == [[(i, step) for i in range(count)] for step in range(3)]


def test_mp4_is_the_mosaic_in_real_time(tmp_path):
    batch, expected = marlcore.make("spread", 3, render_mode="rgb_array"), []
    with RecordVideo(batch, tmp_path / "new/A.MP4", size=(301, 99), captions=False) as env:
        env.reset(seed=0)
        for _ in range(6):
            play(env, 1)
            expected.append(tile_frames(env.render(), (302, 100)))
    pictures, fps = decode(tmp_path / "new/A.MP4")
    assert (len(pictures), fps) == (7, batch.render_fps)
    errors = np.abs(np.array(pictures[1:], int)[:, None] - expected).mean((2, 3, 4))
    assert errors.argmin(1).tolist() == list(range(6)) and errors.diagonal().max() < 3


def test_defaults_caption_and_render_sixteen(tmp_path):
    with RecordVideo(painted(18), tmp_path / "a.gif") as env:
        env.reset()
        assert env.get_attr("renders") == (1,) * 16 + (0, 0)
    (picture,), fps = decode(env.paths[0])
    assert fps == 20 and picture[:20].any() and not (picture[:20, :, 2] == 255).any()


@pytest.mark.parametrize(
    ("autoreset", "options", "clips"),
    [
        ("same_step", {"episode_trigger": 2}, {"a-episode-0": [0, 1, 2], "a-episode-2": [0, 1, 2]}),
        ("next_step", {"episode_trigger": lambda n: n == 1}, {"a-episode-1": [0, 1, 2, 3]}),
        ("same_step", {"step_trigger": 7}, {"a-step-0": [0, 1, 2], "a-step-7": [1, 2]}),
        (
            "same_step",
            {"step_trigger": lambda n: n in (2, 3), "length": 3},
            {"a-step-2": [2, 0, 1]},
        ),
        ("next_step", {"length": 4, "every": 2}, {"a": [0, 2]}),
    ],
)
def test_triggers(tmp_path, autoreset, options, clips):
    batch = painted(2, length=3, autoreset=autoreset)
    with RecordVideo(batch, tmp_path / "a.gif", [1], captions=False, **options) as env:
        env.reset()
        play(env, 10)
        found = {path.stem: [step for ((_, step),) in tiles_in(path)] for path in env.paths}
        assert found == clips  # complete before the batch closes
        assert env.get_attr("renders") == (0, sum(map(len, clips.values())))
    assert sorted(tmp_path.iterdir()) == env.paths


def test_parts_feed_one_file(tmp_path):
    with RecordVideo(painted(2, num_workers=2), tmp_path / "a.gif", captions=False) as env:
        env.reset()
        left, right = env.split(2)
        for _ in range(2):
            left.send(left.sample_actions())
            play(right, 1)
            left.recv()
        right.close()
        play(left, 1)
    assert tiles_in(env.paths[0]) == [[(0, step), (1, min(step, 2))] for step in range(4)]


def test_two_recorders_share_the_pictures_of_a_list_mode(tmp_path):
    batch = painted(1, factory=lambda **kw: gymnasium.wrappers.RenderCollection(Painted(**kw)))
    inner = RecordVideo(batch, tmp_path / "a.gif", captions=False)
    with RecordVideo(inner, tmp_path / "b.gif", captions=False) as env:
        env.reset()
        play(env, 1)
    assert tiles_in(inner.paths[0]) == tiles_in(env.paths[0]) == [[(0, 0)], [(0, 1)]]


def test_conformance(tmp_path):
    batch = marlcore.make("cartpole", 3, render_mode="rgb_array")
    with RecordVideo(batch, tmp_path / "a.mp4", every=10) as env:
        check_env(env, 40)


@pytest.mark.parametrize("name", ["-y.gif", "pipe:1.gif", "a b;$(c) '%d'.gif"])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with RecordVideo(painted(1), name, captions=False) as env:
        env.reset()
    assert os.listdir() == [name] and tiles_in(tmp_path / name) == [[(0, 0)]]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.avi", {}, r"\.mp4 or \.gif"),
        ("a.gif", {"fps": 100}, "between 0.01 and 50"),
        ("a.mp4", {"episode_trigger": 0}, "episode_trigger"),
        ("a.mp4", {"step_trigger": "often"}, "step_trigger"),
        ("a.mp4", {"length": 0}, "length"),
        ("a.mp4", {"every": 0}, "every"),
        ("folder.mp4", {}, "is a folder"),
    ],
)
def test_refusals(tmp_path, name, options, message):
    (tmp_path / "folder.mp4").mkdir()
    with painted(1) as env, pytest.raises((TypeError, ValueError, OSError), match=message):
        RecordVideo(env, tmp_path / name, **options)
    assert os.listdir(tmp_path) == ["folder.mp4"]


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(ImportError, match="pip install imageio-ffmpeg"):
        RecordVideo(painted(1), tmp_path / "a.mp4")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("steps", [0, 500])
def test_a_full_disk_is_reported(tmp_path, steps):
    (tmp_path / "a.mp4").symlink_to("/dev/full")
    env = RecordVideo(painted(1), tmp_path / "a.mp4")
    with pytest.raises(OSError, match=r"could not write .*a\.mp4"), env:
        env.reset()
        play(env, steps)
    assert env.closed


@pytest.mark.heavy
@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_file_plays_after_the_script_is_stopped(tmp_path, suffix, ending):
    script = """
import sys
from marlcore.wrappers import RecordVideo
from tests.support.painted_envs import painted, play
env = RecordVideo(painted(1), sys.argv[1], size=(640, 480))
env.reset()
play(env, 30)
print(flush=True)
play(env, 10**9)
"""
    path = tmp_path / f"a{suffix}"
    with subprocess.Popen(
        [sys.executable, "-c", script, path],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        process.stdout.readline()
        time.sleep(0.05)
        os.killpg(process.pid, ending)  # the whole group, as a terminal does
        process.communicate(timeout=30)  # ffmpeg holds stderr until it has finished
    assert len(decode(path)[0]) >= 30


@pytest.mark.parametrize(
    "env",
    [
        ["cartpole"],
        ["swarm", "--set", "blues=2"],
        ["CartPole-v1"],
        ["tests.support.painted_envs:Painted", "--set", "render_mode=depth_array"],
    ],
)
def test_watch_records(tmp_path, env):
    if env == ["CartPole-v1"]:
        pytest.importorskip("pygame")
    path = tmp_path / "a.mp4"
    assert main(["watch", *env, "--num-envs", "2", "--steps", "3", "--video", str(path)]) == 0
    pictures, _ = decode(path)
    assert len(pictures) == 4 and pictures[-1].std() > 5


def test_watch_plays_the_script_unless_told_otherwise(tmp_path):
    def recorded(name, *options):
        common = ["battle", "--num-envs", "1", "--steps", "4", "--seed", "3"]
        assert main(["watch", *common, "--video", str(tmp_path / name), *options]) == 0
        return (tmp_path / name).read_bytes()

    batch = marlcore.make("battle", render_mode="rgb_array")
    with RecordVideo(batch, tmp_path / "expected.gif") as env:
        env.reset(seed=3)
        for _ in range(4):
            env.step(env.scripted_actions())
    assert recorded("a.gif") == env.paths[0].read_bytes() != recorded("b.gif", "--random")


def test_small_pictures_are_enlarged_to_fit_their_captions(tmp_path):
    batch = marlcore.vectorize(Counter, num_workers=0, render_mode="rgb_array")
    with RecordVideo(batch, tmp_path / "small.gif") as env:
        env.reset()
    assert 200 <= Image.open(tmp_path / "small.gif").width < 220
