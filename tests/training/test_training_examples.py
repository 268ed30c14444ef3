"""The training examples, run briefly as their users would."""

import pytest

from tests.conftest import ROOT

pytest.importorskip("torch")
pytest.importorskip("stable_baselines3")

import re
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import torch

from marlcore.rollouts import Collector
from marlcore.wrappers import AgentId, FlattenObservation
from tests.support.adapter_envs import Relay, inline

pytestmark = pytest.mark.heavy
EXAMPLES = ROOT / "examples"
TINY = ["--steps=64", "--envs=2", "--horizon=16", "--episodes=2", "--video-steps=0"]


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs an example in this process, which has torch loaded, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES.parent)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)

    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    yield run_example
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def mappo():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / "mappo.py")))


def numbers(pattern, text):
    return [float(found) for found in re.findall(pattern + r" (-?[\d.]*\d)", text)]


def test_mappo_learns_spread_and_scores_the_same_on_mpe2(run, tmp_path):
    original = "mpe2.simple_spread_v4:parallel_env"
    budget = ["--steps=8e4", "--envs=64", "--episodes=64", "--video-steps=3"]
    output = run("mappo.py", "spread", *budget, "--also-on", original)
    random_play, trained, on_mpe2 = numbers("return", output)
    errors = numbers("standard error", output)
    assert trained - random_play > 3 * np.hypot(errors[0], errors[1])
    assert abs(trained - on_mpe2) < 3 * np.hypot(errors[1], errors[2])
    for name in ("curve.png", "video.mp4", "agent.pt"):
        assert (tmp_path / "runs/mappo" / name).stat().st_size > 1000


@pytest.mark.parametrize(
    "env",
    [
        ["battle", "map_name=3m"],
        ["tag"],  # unlike agents
        ["racing", "max_episode_steps=20"],  # a Dict observation and a Box action
        ["FrozenLake-v1"],
        ["tests.support.adapter_envs:Relay"],
    ],
    ids=lambda env: env[0],
)
def test_mappo_takes_games_and_ids(run, tmp_path, env):
    output = run("mappo.py", *env, *TINY)
    assert ("win rate" in output) == (env[0] == "battle")
    weights = torch.load(tmp_path / "runs/mappo/agent.pt")
    assert all(tensor.isfinite().all() for tensor in weights.values())
    assert weights["policy.last.bias"].any()  # it starts at 0


def test_mappo_leaves_the_dead_out_of_the_policys_loss(mappo):
    env = AgentId(FlattenObservation(inline(Relay, illegal="raise")))
    settings = SimpleNamespace(
        epochs=1, minibatches=2, entropy=0.01, hidden=4, seed=0, device="cpu"
    )
    agent = mappo.Agent(env, settings)
    rollout = Collector(env, 5, 0).collect(agent.act)
    assert rollout.active.sum() == 2 * (2 + 5 + 2)
    rollout.extras["log_prob"][~rollout.active] = np.nan
    mappo.update(agent, torch.optim.SGD(agent.parameters(), 0.1), rollout, settings)
    assert all(weights.isfinite().all() for weights in agent.parameters())


def test_sb3_on_pettingzoo(run):
    before, after = numbers("(?:from|to)", run("sb3_pettingzoo.py", "--steps=1", "--episodes=48"))
    assert -40 < before < -15 and -40 < after < -15


def test_self_play(run):
    output = run("self_play.py", "--rounds=2", "--steps=1", "--envs=8")
    assert len(numbers("earns", output)) == 3 and max(numbers("prey", output)) < 0


def test_overlapping_gives_the_same_episodes(run):
    output = run("overlap.py", "--steps=30", "--envs=5", "--hidden=8", "--workers=1")
    in_turn, overlapped = numbers("mean reward", output)
    assert in_turn == pytest.approx(overlapped, abs=2e-3) and in_turn < 0
