"""`marlcore.training` and its commands, run as their users would."""

import pytest

pytest.importorskip("torch")

import json
import shutil
import signal
import subprocess
import sys
from functools import partial

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from marlcore.training.settings import SETTINGS, TUNED, Settings, gather_settings

import marlcore
from marlcore.cli import main
from marlcore.compiled.registry import game_names
from marlcore.rollouts import evaluate
from marlcore.training import checkpoint, load, train
from marlcore.training.networks import Mlp, Network
from tests.conftest import ROOT
from tests.support.adapter_envs import Relay, inline
from tests.support.servers import served
from tests.support.waiting import until

pytestmark = pytest.mark.heavy
TINY = {"num_envs": 4, "horizon": 8, "steps": 64, "minibatches": 2, "hidden": 8, "video_steps": 0}
TINY |= {"critic_hidden": 8, "eval_episodes": 1, "eval_max_steps": 12, "quiet": True}
PINNED = ROOT / "tests/data/checkpoints"


def tiny(env, out, **settings):
    return train(env, out, **TINY | settings)


def learnt(folder):
    return {name: own for name, own in checkpoint.read(folder).arrays.items() if name != "snapshot"}


class Cue(gymnasium.Env):
    """Shows a sign on the first step alone, and pays on the third for each part that recalls it."""

    observation_space = Box(-1, 1, (3, 3, 1))
    action_space = Dict({"pick": Discrete(2, start=5), "bit": MultiBinary(1), "aim": Box(0, 4)})

    def __init__(self, hides):
        self.hides = hides

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.steps = int(self.np_random.integers(2)), 0
        return np.full((3, 3, 1), 2 * self.sign - 1, np.float32), {}

    def step(self, action):
        self.steps += 1
        parts = action["pick"] - 5, action["bit"][0], action["aim"][0] > 2
        reward = sum(float(part == self.sign) for part in parts) * (self.steps == 3)
        obs = np.full((3, 3, 1), (2 * self.sign - 1) * (not self.hides), np.float32)
        return obs, reward, self.steps == 3, False, {}


@pytest.mark.parametrize(
    "settings",
    [
        {"network": "mlp", "optimizer": "muon"},
        {"network": "conv", "critic": "independent"},
        {"network": "gru"},
    ],
    ids=lambda settings: settings["network"],
)
def test_each_network_learns_every_kind_of_action(tmp_path, settings):
    env = inline(partial(Cue, hides=settings["network"] == "gru"), 32)
    tiny(env, tmp_path, steps=6000, hidden=16, learning_rate=0.01, **settings)
    assert evaluate(env, load(tmp_path), 40, seed=9).returns.mean() > 2.9  # chance earns 1.5
    assert not env.closed


def test_the_spelt_out_backward_pass_equals_autograd():
    network, inputs = Mlp(5, 7, 3), torch.randn(20, 5)
    network.finish(1, torch.Generator().manual_seed(0))
    network.learn(inputs, np.sin)
    ours = network.gradient.clone()
    network.gradient.zero_()
    Network.learn(network, inputs, np.sin)
    assert ours.any() and torch.allclose(ours, network.gradient, atol=1e-5)


@pytest.mark.parametrize("game", game_names())
def test_every_game_trains_with_its_tuned_settings(tmp_path, game):
    assert (TUNED / f"{game}.toml").exists()
    result = tiny(game, tmp_path)
    assert result.steps == 64 and np.isfinite(result.score)
    assert all(np.isfinite(array).all() for array in learnt(tmp_path).values())


def test_a_twins_policy_plays_the_original(tmp_path, capsys):
    tiny("speaker_listener", tmp_path)
    original = "mpe2.simple_speaker_listener_v4:parallel_env"
    arguments = ["--on", original, "--episodes", "4", "--num-envs", "2", "--json"]
    assert main(["eval", str(tmp_path), *arguments]) == 0
    assert json.loads(capsys.readouterr().out)["return of listener"]["mean"] < 0
    assert main(["eval", str(tmp_path), "--on", "spread"]) == 1
    assert "was trained on" in capsys.readouterr().err


def test_python_envs_and_servers(tmp_path):
    assert tiny(Relay, tmp_path / "python", network="gru").score == 7
    with served(marlcore.make("spread", 4)) as address:
        assert tiny(address, tmp_path / "served").score < 0


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        ("battle", {"network": "gru"}),
        ("overcooked", {"fade_steps": 128, "optimizer": "muon"}),
        ("swarm", {"critic": "independent"}),
    ],
)
def test_resuming_gives_the_weights_of_an_unbroken_run(tmp_path, game, settings):
    tiny(game, tmp_path / "whole", steps=160, **settings)
    tiny(game, tmp_path / "broken", **settings)
    train(None, tmp_path / "broken", resume=True, steps=160, quiet=True)
    whole, broken = learnt(tmp_path / "whole"), learnt(tmp_path / "broken")
    assert whole.keys() == broken.keys()
    assert all(np.array_equal(whole[name], broken[name]) for name in whole)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves(tmp_path, number):
    command = [sys.executable, "-m", "marlcore", "train", "simple", "--out", tmp_path, "--quiet"]
    process = subprocess.Popen([*command, "--steps", "1e9", "--with", "eval_every=1"])
    try:
        until((tmp_path / "checkpoint.npz").exists, 60)
        process.send_signal(number)
        assert process.wait(30) == 128 + number
    finally:
        process.kill()
    assert checkpoint.read(tmp_path).header["steps"] > 0 and not list(tmp_path.glob(".*"))


def test_a_used_folder_is_kept_unless_asked(tmp_path):
    tiny("simple", tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = (tmp_path / "checkpoint.npz").read_bytes()
    with pytest.raises(FileExistsError):
        tiny("simple", tmp_path)
    with pytest.raises(ValueError, match="unknown score"):
        tiny("simple", tmp_path, overwrite=True, score="wins")
    with pytest.raises(ValueError, match="has hidden = 8, and cannot go on with 9"):
        tiny("simple", tmp_path, resume=True, hidden=9)
    with pytest.raises(ValueError, match="has env = simple"):
        tiny("spread", tmp_path, resume=True)
    assert (tmp_path / "checkpoint.npz").read_bytes() == before
    tiny("spread", tmp_path, overwrite=True)
    assert (tmp_path / "notes.txt").exists() and len(list(tmp_path.glob("events.*"))) == 1


def test_several_seeds_and_all_that_they_write(tmp_path, capsys):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (config := tmp_path / "own.toml").write_text(
        "\ufeffhorizon = 8\r\neval_episodes = 2\r\nvideo_steps = 3"
    )
    out = tmp_path / "run"
    flags = ["--out", str(out), "--seeds", "2", "--num-envs", "4", "--steps", "64", "--quiet"]
    assert main(["train", "tag", *flags, "--config", str(config)]) == 0
    assert "2 seeds: score" in capsys.readouterr().out
    runs = json.loads((out / "results.json").read_text())["tag"]["tag"]["MAPPO"]
    assert list(runs) == ["seed_0", "seed_1"] and runs["seed_1"]["step_1"]["step_count"] == 64
    assert len(runs["seed_0"]["absolute_metrics"]["adversary_against_random"]) == 20
    assert EventAccumulator(str(out / "seed-0")).Reload().Scalars("eval/score")[0].step == 64
    assert main(["watch", str(out / "seed-1"), "--video", str(out / "a.gif"), "--steps", "2"]) == 0
    for name in ("curve.png", "seed-0/video.mp4", "a.gif"):
        assert (out / name).stat().st_size > 1000
    assert Settings(gather_settings("tag", {}, out / "seed-0/settings.toml")[0]).horizon == 8


def test_variants_follow_the_games_settings_and_the_manual_has_every_setting():
    assert gather_settings("battle", {"map_name": "2s3z"}, None)[0]["num_envs"] == 128
    assert "num_envs" not in gather_settings("battle", {"map_name": "3m"}, None)[0]
    assert gather_settings("hide_and_seek", {}, None)[1] == {"blank_unseen": True}
    page = (ROOT / "docs/train.md").read_text()
    assert all(f"`{name}`" in page for name in SETTINGS)


def test_a_damaged_or_later_checkpoint_is_refused(tmp_path):
    tiny("simple", tmp_path)
    saved, path = checkpoint.read(tmp_path), tmp_path / "checkpoint.npz"
    later = json.dumps(saved.header | {"version": 99}).encode()
    np.savez(path, **saved.arrays, header=np.frombuffer(later, np.uint8))
    with pytest.raises(ValueError, match="format version 99"):
        load(tmp_path)
    for spoil in (
        lambda: path.write_bytes(path.read_bytes()[:999]),
        lambda: np.savez(path, header=np.array([print], object)),
    ):
        spoil()
        with pytest.raises(ValueError, match="not a checkpoint, or is damaged"):
            load(tmp_path)


def test_the_checkpoint_of_format_1_plays_and_resumes(tmp_path):
    """`speaker_listener`, trained. It is never rewritten."""
    with marlcore.make("speaker_listener", 64) as env:
        assert evaluate(env, load(PINNED / "1"), 256).returns.mean() > -10  # random play has -40
    shutil.copytree(PINNED / "1", tmp_path / "run")
    steps = checkpoint.read(tmp_path / "run").header["steps"]
    assert train(None, tmp_path / "run", resume=True, steps=steps + 1, video_steps=0).score > -10
