"""Under onnxruntime, an exported graph takes the actions that the policy takes."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("onnxscript")
pytest.importorskip("onnxruntime")

import gymnasium
import numpy as np
import onnxruntime
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import marlcore
from marlcore.cli import main
from marlcore.layout.trees import tree_items, tree_map
from marlcore.training import GreedyModule, export, load, train
from marlcore.training.runs.isolation import isolated
from marlcore.wrappers import FrameStack, NormalizeObservation
from tests.support.adapter_envs import inline
from tests.training.support import TINY, Cue, tiny

pytestmark = pytest.mark.heavy


class Talkers(torch.nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.hear, self.act = torch.nn.Linear(shapes.inputs, 8), torch.nn.Linear(16, shapes.outputs)

    def forward(self, inputs, alive):
        heard = self.hear(inputs).relu() * alive[..., None]
        return self.act(torch.cat([heard, heard.mean(-2, keepdim=True).expand_as(heard)], -1))


class Branching(Talkers):
    def forward(self, inputs, alive):
        return super().forward(inputs if inputs.sum() > 0 else -inputs, alive)


class Mixture(gymnasium.Env):
    """Every kind of leaf, and a number whose offset float32 cannot hold."""

    observation_space = Dict(
        far=Box(1e9, 1e9 + 1, (2,), np.float64),
        signs=Tuple([Discrete(3, start=-1), MultiDiscrete([2, 4], start=[1, 0]), MultiBinary(2)]),
    )
    action_space = Tuple([MultiDiscrete([3, 2], start=[1, 0]), Box(-3, 3, (2,), np.int32)])

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action[0][0]), False, False, {}


class Aim(Mixture):
    observation_space, action_space = Box(-1, 1, (2,)), Box(1, 5, (1,))

    def step(self, action):
        return self.observation_space.sample(), float(action[0]), False, False, {}


def by_name(**trees):
    return {".".join(map(str, path)): array for path, array in tree_items(trees)}


@pytest.mark.parametrize(
    ("env", "settings", "inputs"),
    [
        ("spread", {"layer_norm": True, "wrap": NormalizeObservation}, "obs"),
        ("hanabi", {"network": "gru"}, "obs alive action_mask memory"),
        ("battle", {"network": Talkers}, "obs alive action_mask"),
        ("tag", {"network": "gru", "share": False}, "obs.adversary obs.agent alive memory"),
        (Cue, {"network": "conv"}, "obs"),
        ("foraging", {"algorithm": "qmix"}, "obs"),
        (Aim, {"algorithm": "masac", "warmup_steps": 0, "batch_size": 32, "window": 4}, "obs"),
        (Mixture, {}, "obs.far obs.signs.0 obs.signs.1 obs.signs.2"),
    ],
)
def test_the_graph_takes_the_policys_greedy_actions(tmp_path, env, settings, inputs):
    source = env if isinstance(env, str) else inline(env, 4)
    small = {k: v for k, v in TINY.items() if k not in ("minibatches", "critic_hidden")}
    train(source, tmp_path / "run", learning_rate=0.01, **small | settings)
    policy, file = load(tmp_path / "run").variant(greedy=True), tmp_path / "policy.onnx"
    assert main(["export", str(tmp_path / "run"), str(file)]) == 0
    assert b"greedy_module.py" not in file.read_bytes()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, module = onnxruntime.InferenceSession(file, options), GreedyModule(policy)
    assert [port.name for port in session.get_inputs()] == inputs.split()
    outputs, seen = [port.name for port in session.get_outputs()], set()
    for count in (1, 7):
        raw, shown = (
            marlcore.make(env, count) if isinstance(env, str) else inline(env, count) for _ in "ab"
        )
        shown = settings["wrap"](shown) if "wrap" in settings else shown
        policy.prepare_batch(shown)
        memory = np.zeros((count, raw.num_agents, module.memory_size), np.float32)
        with raw, shown, marlcore.frozen(shown), isolated():
            frame = shown.reset(seed=0)
            obs, info = raw.reset(seed=0)
            for _ in range(40):
                obs = frame[0] if env in (Mixture, Aim) else obs  # their envs share a generator
                memory[info["episode_step"] == 0] = 0
                given = {"obs": obs, "alive": info["active"], "memory": memory}
                given |= {key: info[key] for key in ["action_mask"] if key in info}
                given = {key: given[key] for key in module.example_inputs()}
                found = dict(zip(outputs, session.run(None, by_name(**given)), strict=True))
                in_torch = module(**tree_map(torch.tensor, given))
                in_torch = by_name(actions=in_torch[0] if module.memory_size else in_torch)
                memory, actions = found.pop("new_memory", memory), policy(*frame)
                assert found.keys() == by_name(actions=actions).keys()
                for name, expected in by_name(actions=actions).items():
                    assert found[name].dtype == expected.dtype
                    np.testing.assert_allclose(found[name], expected, atol=1e-4, rtol=0)
                    np.testing.assert_allclose(in_torch[name], expected, atol=1e-4, rtol=0)
                    seen |= {(name, row.tobytes()) for row in expected}
                frame = shown.step(moves := raw.sample_actions())[::4]
                obs, info = raw.step(moves)[::4]
    assert len(seen) > len(outputs)


def test_what_cannot_be_exported_is_refused_and_replaces_nothing(tmp_path):
    def stacked(env):
        return FrameStack(NormalizeObservation(env), 2)

    (file := tmp_path / "policy.onnx").write_text("earlier")
    policy = tiny("spread", tmp_path / "a", network=Branching).policy
    with pytest.raises(ValueError, match="torch cannot export Branching"):
        export(policy, file)
    with pytest.raises(FileExistsError):
        export(policy, tmp_path / "a" / "checkpoint.npz")
    with pytest.raises(ValueError, match="what NormalizeObservation has learnt"):
        export(tiny("spread", tmp_path / "b", wrap=stacked).policy, file)
    assert file.read_text() == "earlier"
