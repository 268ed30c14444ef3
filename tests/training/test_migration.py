"""Checkpoints that releases wrote, with the actions that they took. They are never rewritten."""

import pytest

pytest.importorskip("torch")

import json
import shutil
import tempfile

import numpy as np

import marlcore
from marlcore.layout.trees import tree_items
from marlcore.rollouts import evaluate
from marlcore.training import load, train
from marlcore.training.algorithms import ALGORITHMS
from marlcore.training.runs import checkpoint
from marlcore.training.runs.settings import declared_by
from tests.conftest import ROOT

pytestmark = pytest.mark.heavy
PINNED = ROOT / "tests/data/checkpoints"
NAMES = ["1-gru", "1-conv", "1-box"]
OF_FORMAT_2 = [f"2-{algorithm}" for algorithm in ALGORITHMS]


def played(run):
    """Yield who is active and the policy's actions, for 30 steps."""
    header, policy = checkpoint.read(run).header, load(run)
    with marlcore.make(header["env"], 3, **header["env_settings"]) as env:
        obs, info = env.reset(seed=0)
        for _ in range(30):
            actions = policy(obs, info)
            yield info["active"], np.concatenate([part for _, part in tree_items(actions)], 1)
            obs, *_, info = env.step(actions)


def test_a_trained_run_plays_and_resumes(tmp_path):
    with marlcore.make("speaker_listener", 64) as env:
        assert evaluate(env, load(PINNED / "1"), 256).returns.mean() > -10  # random play has -40
    shutil.copytree(PINNED / "1", tmp_path / "run")
    steps = checkpoint.read(tmp_path / "run").header["steps"]
    assert train(None, tmp_path / "run", resume=True, steps=steps + 1, video_steps=0).score > -10


@pytest.mark.parametrize("name", NAMES + OF_FORMAT_2)
def test_a_policy_takes_the_same_actions(name):
    pinned = np.load(PINNED / name / "actions.npy")
    for (active, found), right in zip(played(PINNED / name), pinned, strict=True):
        np.testing.assert_allclose(found[active], right[active], atol=1e-4)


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


@pytest.mark.parametrize("name", OF_FORMAT_2)
def test_a_run_of_each_algorithm_goes_on_from_its_weights(tmp_path, name):
    shutil.copytree(PINNED / name, tmp_path / name)
    old = checkpoint.read(PINNED / name).header
    result = train(None, tmp_path / name, resume=True, steps=old["steps"] + 1, quiet=True)
    assert result.curve[:-1] == old["curve"] and result.steps > old["steps"]
    before, after = (load(side / name, "last").actors[0] for side in (PINNED, tmp_path))
    moved = [
        (a - b).abs().max().item()
        for a, b in zip(before.parameters(), after.parameters(), strict=True)
    ]
    assert 0 < max(moved) < 0.05


if __name__ == "__main__":  # stores a checkpoint of each algorithm that has none of today's format
    for algorithm, cls in ALGORITHMS.items():
        if not (folder := PINNED / f"{checkpoint.VERSION}-{algorithm}").exists():
            small = {"num_envs": 4, "horizon": 8, "steps": 192, "hidden": 8, "critic_hidden": 8}
            small |= {"mixer_hidden": 8, "warmup_steps": 64, "batch_size": 32, "replay_size": 256}
            small |= {"eval_episodes": 1, "video_steps": 0, "plot": False, "processes": 1}
            small |= {"network": "gru" if algorithm in ("ippo", "qmix") else "mlp"}
            known = {name: small[name] for name in small.keys() & declared_by(cls)}
            game = {"continuous_actions": algorithm == "masac", "N": 2}
            with tempfile.TemporaryDirectory() as run:
                train("spread", run, env_settings=game, algorithm=algorithm, **known)
                folder.mkdir()
                shutil.copy(f"{run}/{checkpoint.LAST}", folder)
            np.save(folder / "actions.npy", [actions for _, actions in played(folder)])
