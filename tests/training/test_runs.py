"""A run's folder: what it keeps, how it resumes, and what it is trusted with."""

import pytest

pytest.importorskip("torch")

import json
import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import torch

import marlcore
from marlcore.cli import main
from marlcore.rollouts import evaluate
from marlcore.training import algorithms, load, train
from marlcore.training.runs import checkpoint, processes
from marlcore.wrappers import NormalizeObservation
from tests.support.adapter_envs import inline
from tests.support.waiting import until
from tests.training.support import Cue, have_same_weights, tiny, weights

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        ("battle", {"network": "gru", "critic_network": "gru"}),
        ("overcooked", {"fade_steps": 128, "optimizer": "muon"}),
        ("swarm", {"critic": "independent"}),
        ("tag", {"network": "gru", "processes": 2, "wrap": NormalizeObservation, "share": False}),
    ],
)
def test_resuming_gives_the_weights_of_an_unbroken_run(tmp_path, game, settings):
    tiny(game, tmp_path / "whole", steps=160, decay_steps=160, **settings)
    tiny(game, tmp_path / "broken", decay_steps=160, **settings)
    train(None, tmp_path / "broken", resume=True, steps=160, quiet=True)
    assert have_same_weights(tmp_path / "whole", tmp_path / "broken")


def test_one_call_starts_continues_and_leaves_a_finished_run(tmp_path):
    def interrupt(figures):
        if figures["steps"] == 32:
            os.kill(os.getpid(), signal.SIGINT)

    settings = {"resume": True, "eval_every": 32, "steps": 96}
    tiny("spread", tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        tiny("spread", tmp_path / "run", callback=interrupt, **settings)
    assert checkpoint.read(tmp_path / "run").header["steps"] == 32
    score = tiny("spread", tmp_path / "run", **settings).score
    assert have_same_weights(tmp_path / "whole", tmp_path / "run")
    before = {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    assert tiny("spread", tmp_path / "run", **settings | {"steps": 96.0}).score == score
    assert before == {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_a_checkpoint_and_no_process(tmp_path, number):
    command = [sys.executable, "-m", "marlcore", "train", "simple", "--out", tmp_path, "--quiet"]
    settings = ["--with", "eval_every=1", "--with", "processes=2"]
    process = subprocess.Popen([*command, "--steps", "1e9", *settings])
    try:
        until((tmp_path / "best.npz").exists, 60)
        followers = psutil.Process(process.pid).children()
        process.send_signal(number)
        assert process.wait(30) == (-number if number == signal.SIGKILL else 128 + number)
    finally:
        process.kill()

    def is_gone(follower):
        try:
            return follower.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert followers
    until(lambda: all(map(is_gone, followers)), 30)
    steps = checkpoint.read(tmp_path).header["steps"]
    assert steps > 0 or number == signal.SIGKILL
    train(None, tmp_path, resume=True, steps=steps + 1, video_steps=0, plot=False, quiet=True)
    assert not list(tmp_path.glob(".*"))


def test_spawned_processes_learn_as_forked_ones_and_any_count_resumes(tmp_path, monkeypatch):
    settings = {"network": "gru", "critic_network": "gru", "processes": 2}
    tiny("spread", tmp_path / "forked", **settings)
    with monkeypatch.context() as patch:
        patch.setattr(processes, "can_fork", lambda: False)
        tiny("spread", tmp_path / "spawned", **settings)
    assert have_same_weights(tmp_path / "forked", tmp_path / "spawned")
    for count, steps in [(3, 96), (1, 128)]:
        result = train(None, tmp_path / "forked", resume=True, processes=count, steps=steps)
        assert result.steps == steps


class Averaging(algorithms.Mappo):
    """Its loss has the gradient 0.1 in the first process, and -0.3 in the second."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def loss(self, batch):
        return self.weight * (0.1, -0.3)[self.peers.rank]


def test_processes_follow_the_mean_of_their_gradients(tmp_path):
    tiny("simple", tmp_path, algorithm=Averaging, processes=2, steps=32, epochs=1, minibatches=1)
    moments = checkpoint.read(tmp_path).state["optimizers"]["updater"].contents["weight"]
    assert float(moments["mean"]) == pytest.approx(0.1 * -0.1)


@pytest.mark.parametrize(("way", "message"), [("raises", "bad luck"), ("dies", "SIGKILL")])
def test_a_failed_process_ends_the_run_with_its_cause(tmp_path, way, message):
    class Failing(algorithms.Mappo):
        def loss(self, batch):
            if self.peers.rank and self.steps == 64:
                if way == "dies":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise RuntimeError("bad luck")
            return super().loss(batch)

    with pytest.raises(RuntimeError, match=message):
        tiny("simple", tmp_path, algorithm=Failing, processes=2, steps=999, eval_every=32)
    assert checkpoint.read(tmp_path).header["steps"] == 64


def test_the_best_policy_is_kept_beside_the_last(tmp_path):
    class Forgetting(algorithms.Mappo):
        def rewards(self, rollout):
            return rollout.reward * (1 if self.steps < 3000 else -1)

    env, sizes = inline(Cue, 32), {"steps": 9000, "eval_every": 1000, "eval_episodes": 32}
    result = tiny(env, tmp_path, algorithm=Forgetting, learning_rate=0.01, **sizes)
    best, last = (evaluate(env, load(tmp_path, x), 32).returns.mean() for x in ("best", "last"))
    assert result.score == best == 3 and last < 2


def test_init_starts_from_a_runs_weights(tmp_path):
    tiny("spread", tmp_path / "first", learning_rate=0.1)
    tiny("spread", tmp_path / "second", init=tmp_path / "first", learning_rate=0.0, seed=5)
    first, second = weights(tmp_path / "first"), weights(tmp_path / "second")
    learnt = [name for name in first if "actors.0.networks" in str(name)]
    assert learnt and all(np.array_equal(first[name], second[name]) for name in learnt)
    with pytest.raises(ValueError, match="was trained on"):
        tiny("simple", tmp_path / "third", init=tmp_path / "first")


def test_a_used_folder_is_kept_unless_asked(tmp_path):
    tiny("simple", tmp_path)
    for name in ("notes.txt", "events.out.tfevents.other", "video.mp4"):
        (tmp_path / name).write_text("mine")
    before = (tmp_path / "checkpoint.npz").read_bytes()
    with pytest.raises(FileExistsError):
        tiny("simple", tmp_path)
    with pytest.raises(ValueError, match="unknown score"):
        tiny("simple", tmp_path, overwrite=True, score="wins")
    with pytest.raises(ValueError, match="has hidden = 8, and cannot go on with 9"):
        tiny("simple", tmp_path, resume=True, hidden=9)
    with pytest.raises(ValueError, match="has env = simple"):
        tiny("spread", tmp_path, resume=True)
    with pytest.raises(ValueError, match="max_cycles"):
        tiny("simple", tmp_path, resume=True, env_settings={"max_cycles": 9})
    assert (tmp_path / "checkpoint.npz").read_bytes() == before
    tiny("spread", tmp_path, overwrite=True)
    assert sum(path.read_bytes() == b"mine" for path in tmp_path.iterdir()) == 3
    assert len(list(tmp_path.glob("events.*"))) == 2


def test_a_running_folder_is_refused(tmp_path):
    def intrude(figures):
        with pytest.raises(OSError, match="another"):
            tiny("simple", tmp_path, overwrite=True)
        return True

    assert tiny("simple", tmp_path, callback=intrude, eval_every=32).steps == 32


def test_a_ready_batchs_statistics_are_resumed(tmp_path):
    first, second = (NormalizeObservation(inline(Cue, 4)) for _ in range(2))
    tiny(first, tmp_path, seed=np.int64(3), hidden=np.int32(8))
    tiny(second, tmp_path, resume=True)
    np.testing.assert_equal(marlcore.learnt_state(second), marlcore.learnt_state(first))


def test_torchs_global_state_is_left_alone(tmp_path):
    before = torch.get_rng_state(), torch.get_num_threads()
    tiny("simple", tmp_path)
    load(tmp_path)
    assert torch.equal(torch.get_rng_state(), before[0]) and torch.get_num_threads() == before[1]


def test_someone_elses_run_runs_no_code_unasked(tmp_path, monkeypatch, capsys):
    (code := tmp_path / "theirs.py").write_text(
        "from marlcore.training.networks import Mlp\nclass Net(Mlp): pass\n"
    )
    tiny("simple", own := tmp_path / "network", network=f"{code}:Net")
    tiny("tests.training.support:Cue", env := tmp_path / "env", batch={"num_workers": 0})
    tiny("simple", plain := tmp_path / "plain")
    assert main(["eval", str(own)]) == main(["eval", str(env)]) == 0

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    load(plain), load(env), load(own, network=f"{code}:Net")
    with pytest.raises(PermissionError, match="Net"):
        load(own)
    for command in (["eval"], ["watch"], ["train", "--steps=99", "--resume", "--out"]):
        for run in (own, env):
            assert main([*command, str(run)]) == 1 and "--trust" in capsys.readouterr().err
    assert main(["eval", str(env), "--trust"]) == main(["eval", str(env)]) == 0


def test_a_file_that_is_no_checkpoint_is_kept_and_never_called_a_pickle(tmp_path):
    (tmp_path / "checkpoint.npz").write_text("junk")
    with pytest.raises(ValueError, match=r"not a zip file.*delete the run's files yourself"):
        tiny("spread", tmp_path, overwrite=True)
    assert (tmp_path / "checkpoint.npz").read_text() == "junk"


def test_a_damaged_or_later_checkpoint_is_refused(tmp_path):
    tiny("simple", tmp_path)
    with np.load(path := tmp_path / "checkpoint.npz") as stored:
        arrays, header = dict(stored), json.loads(stored["header"].tobytes())

    def rewrite(**changes):
        text = json.dumps(header | changes).encode()
        np.savez(path, **arrays | {"header": np.frombuffer(text, np.uint8)})

    rewrite(version=99)
    with pytest.raises(ValueError, match="format version 99"):
        load(tmp_path)
    for spoil in (
        lambda: rewrite(steps="many"),
        lambda: rewrite(curve=[{}]),
        lambda: path.write_bytes(path.read_bytes()[:999]),
        lambda: np.savez(path, header=np.array([print], object)),
    ):
        spoil()
        with pytest.raises(ValueError, match="not a checkpoint, or is damaged"):
            load(tmp_path)
