"""Short runs of trainers whose versions clash with the tests': `trainer_checks.py NAME`.

Run it with the Python of an environment that has that trainer and marlcore.
"""

import sys
import tempfile
from functools import partial

import numpy as np
import torch

import marlcore
from marlcore.wrappers.adapters import to_agent_dicts, to_benchmarl


def weights(module):
    return torch.nn.utils.parameters_to_vector(module.parameters()).detach().clone()


def require_learning(before, after):
    assert after.isfinite().all() and not torch.equal(before, after)


def benchmarl(folder):
    from benchmarl.algorithms import MappoConfig, QmixConfig
    from benchmarl.experiment import Experiment, ExperimentConfig
    from benchmarl.models import MlpConfig

    cases = [
        (MappoConfig, "battle", {"map_name": "3m"}),  # masks and a state
        (QmixConfig, "spread", {}),
        (MappoConfig, "tag", {"continuous_actions": True}),  # unlike groups
    ]
    for algorithm, game, settings in cases:
        config = ExperimentConfig.get_from_yaml()
        config.max_n_iters, config.loggers, config.render, config.save_folder = 2, [], False, folder
        config.create_json, config.evaluation_episodes, config.evaluation_interval = False, 4, 256
        config.on_policy_collected_frames_per_batch = config.on_policy_minibatch_size = 256
        config.off_policy_collected_frames_per_batch, config.off_policy_n_optimizer_steps = 256, 2
        config.on_policy_n_envs_per_worker = config.off_policy_n_envs_per_worker = 8
        config.on_policy_n_minibatch_iters, config.off_policy_memory_size = 2, 1024
        task = to_benchmarl(partial(marlcore.make, game, **settings), game)
        experiment = Experiment(
            task, algorithm.get_from_yaml(), MlpConfig.get_from_yaml(), 0, config
        )
        assert experiment.test_env.batch_size == (4,)
        before = weights(experiment.policy)
        experiment.run()
        require_learning(before, weights(experiment.policy))


def skrl(folder):
    from skrl.envs.wrappers.torch import wrap_env
    from skrl.memories.torch import RandomMemory
    from skrl.multi_agents.torch.ippo import IPPO
    from skrl.trainers.torch import SequentialTrainer
    from skrl.utils.model_instantiators.torch import categorical_model, deterministic_model

    env = wrap_env(to_agent_dicts(marlcore.make("spread", 16)), wrapper="pettingzoo")
    layers = [{"name": "net", "input": "OBSERVATIONS", "layers": [16], "activations": "relu"}]
    models, memories = {}, {}
    for agent in env.possible_agents:
        own = {
            "observation_space": env.observation_space(agent),
            "device": "cpu",
            "network": layers,
        }
        own["action_space"] = env.action_space(agent)
        policy = categorical_model(**own, output="ACTIONS")
        models[agent] = {"policy": policy, "value": deterministic_model(**own, output="ONE")}
        memories[agent] = RandomMemory(memory_size=16, num_envs=16, device="cpu")
    # skrl refuses its own defaults for these.
    parts = [
        "learning_rate_scheduler",
        *(f"{n}_preprocessor" for n in ("observation", "state", "value")),
    ]
    empty = {f"{part}_kwargs": {agent: {} for agent in env.possible_agents} for part in parts}
    agents = IPPO(
        possible_agents=env.possible_agents,
        models=models,
        memories=memories,
        observation_spaces=env.observation_spaces,
        state_spaces=env.state_spaces,
        action_spaces=env.action_spaces,
        device="cpu",
        cfg={"rollouts": 16, "experiment": {"directory": folder, "write_interval": 0}} | empty,
    )
    policy.init_state_dict(role="policy")
    before = weights(policy)
    SequentialTrainer(env=env, agents=agents, cfg={"timesteps": 64, "headless": True}).train()
    require_learning(before, weights(policy))


def agilerl(folder):
    from agilerl.algorithms import IPPO, MADDPG

    # A masked action would raise, so MADDPG must find the masks. AgileRL's IPPO fails on any.
    cases = [(IPPO, "spread", {}, -300, 0), (MADDPG, "battle", {"map_name": "3m"}, 0, 62)]
    for algorithm, game, settings, low, high in cases:
        env = to_agent_dicts(marlcore.make(game, 8, **settings))
        spaces = [
            [space(agent) for agent in env.agents]
            for space in (env.single_observation_space, env.single_action_space)
        ]
        trainer = algorithm(*spaces, agent_ids=env.agents)
        assert low <= np.mean(trainer.test(env, loop=1, sum_scores=True)) <= high


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        {"benchmarl": benchmarl, "skrl": skrl, "agilerl": agilerl}[sys.argv[1]](folder)
    print("passed")
