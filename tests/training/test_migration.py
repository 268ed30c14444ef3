"""Checkpoints that release 0.2.0 wrote, with the actions that it took. They are never rewritten."""

import pytest

pytest.importorskip("torch")

import json
import shutil

import numpy as np

import marlcore
from marlcore.layout.trees import tree_items
from marlcore.rollouts import evaluate
from marlcore.training import load, train
from marlcore.training.runs import checkpoint
from tests.conftest import ROOT

pytestmark = pytest.mark.heavy
PINNED = ROOT / "tests/data/checkpoints"
NAMES = ["1-gru", "1-conv", "1-box"]


def test_a_trained_run_plays_and_resumes(tmp_path):
    with marlcore.make("speaker_listener", 64) as env:
        assert evaluate(env, load(PINNED / "1"), 256).returns.mean() > -10  # random play has -40
    shutil.copytree(PINNED / "1", tmp_path / "run")
    steps = checkpoint.read(tmp_path / "run").header["steps"]
    assert train(None, tmp_path / "run", resume=True, steps=steps + 1, video_steps=0).score > -10


@pytest.mark.parametrize("name", NAMES)
def test_a_policy_takes_the_same_actions(name):
    header, policy = checkpoint.read(PINNED / name).header, load(PINNED / name)
    with marlcore.make(header["env"], 3, **header["env_settings"]) as env:
        obs, info = env.reset(seed=0)
        for right in np.load(PINNED / name / "actions.npy"):
            actions, active = policy(obs, info), info["active"]
            found = np.concatenate([part for _, part in tree_items(actions)], 1)
            np.testing.assert_allclose(found[active], right[active], atol=1e-4)
            obs, *_, info = env.step(actions)


@pytest.mark.parametrize("name", NAMES)
def test_a_run_resumes_with_its_moments_and_curve(tmp_path, name):
    with np.load(PINNED / name / "checkpoint.npz") as stored:
        old, count = json.loads(stored["header"].tobytes()), stored["critic0/optimizer.count"]
        squares = stored["critic0/optimizer.square"].sum()
    moments = checkpoint.read(PINNED / name).state["optimizers"]["updater"].contents
    found = sum(m["square"].sum() for key, m in moments.items() if key.startswith("critics.0"))
    assert float(found) == pytest.approx(float(squares), rel=1e-4)

    shutil.copytree(PINNED / name, tmp_path / name)
    result = train(None, tmp_path / name, resume=True, steps=old["steps"] + 1, plot=False)
    assert result.curve[:-1] == old["curve"]
    moments = checkpoint.read(tmp_path / name).state["optimizers"]["updater"].contents
    updates = old["settings"]["epochs"] * old["settings"]["minibatches"]
    assert float(moments["critics.0.networks.0.layers.bias0"]["count"]) == count + updates
