from functools import partial

import pytest
import torch
from skrl.envs.wrappers.torch import wrap_env
from skrl.memories.torch import RandomMemory
from skrl.models.torch import CategoricalMixin, DeterministicMixin, Model
from skrl.multi_agents.torch.ippo import IPPO
from skrl.multi_agents.torch.mappo import MAPPO
from skrl.trainers.torch import SequentialTrainer

from marlcore.wrappers.adapters import to_agent_dicts
from tests.other_trainers.learning import weights
from tests.support.adapter_envs import Relay, inline


def test_the_manuals_block_learns(run_manual):
    learner = run_manual("skrl")["runner"].agent
    for agent in learner.possible_agents:
        assert learner.optimizers[agent].state and weights(learner.policies[agent]).isfinite().all()


class Uniform(CategoricalMixin, Model):
    def __init__(self, **spaces):
        Model.__init__(self, **spaces, device="cpu")
        CategoricalMixin.__init__(self)
        self.logits = torch.nn.Parameter(torch.zeros(3))

    def compute(self, inputs, role):
        return self.logits.expand(len(inputs["observations"]), 3), {}


class Clock(DeterministicMixin, Model):
    """Values a frame of `Relay` at 100 times the step in its state, plus that in its obs."""

    def __init__(self, **spaces):
        Model.__init__(self, **spaces, device="cpu")
        DeterministicMixin.__init__(self)

    def compute(self, inputs, role):
        return 100 * inputs["states"] + inputs["observations"][:, :1], {}


@pytest.mark.parametrize("algorithm", [IPPO, MAPPO])
@pytest.mark.parametrize("num_envs", [1, 2])
@pytest.mark.parametrize("bootstraps", [True, False])
def test_a_time_limit_is_valued_at_the_last_frame(algorithm, num_envs, bootstraps):
    batch = inline(partial(Relay, a_is_truncated=True), num_envs)
    env = wrap_env(to_agent_dicts(batch), wrapper="pettingzoo")
    agents, kinds = env.possible_agents, ("observation", "state", "action")
    spaces = {f"{kind}_space": getattr(env, f"{kind}_space")("a") for kind in kinds}
    parts = "observation_preprocessor", "state_preprocessor", "value_preprocessor"
    # skrl refuses its own defaults for these.
    empty = {f"{p}_kwargs": {a: {} for a in agents} for p in (*parts, "learning_rate_scheduler")}
    learner = algorithm(
        possible_agents=agents,
        models={a: {"policy": Uniform(**spaces), "value": Clock(**spaces)} for a in agents},
        memories={a: RandomMemory(memory_size=16, num_envs=num_envs, device="cpu") for a in agents},
        **{f"{kind}_spaces": getattr(env, f"{kind}_spaces") for kind in kinds},
        device="cpu",
        cfg=empty | {"rollouts": 16, "discount_factor": 0.5, "time_limit_bootstrap": bootstraps},
    )
    SequentialTrainer(env=env, agents=learner, cfg={"timesteps": 10, "headless": True}).train()

    def stored(agent, name):
        return learner.memories[agent].get_tensor_by_name(name)[:10, -1, 0].tolist()

    assert stored("b", "rewards") == [2, 2, 2, 2, 2 + bootstraps * 505 / 2] * 2
    assert stored("a", "rewards")[1] == 1 + bootstraps * 202 / 2
    assert stored("b", "observations") == stored("b", "states") == [0, 1, 2, 3, 4] * 2
