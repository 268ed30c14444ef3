import pytest
from agilerl.algorithms import MADDPG, MATD3
from agilerl.components import ReplayBuffer
from agilerl.training.train_multi_agent_off_policy import train_multi_agent_off_policy

import marlcore
from marlcore.wrappers.adapters import to_agent_dicts
from tests.other_trainers.learning import assert_learnt, weights


def test_the_manuals_block_steps_all_envs(run_manual, monkeypatch):
    counts, step = [], type(to_agent_dicts(marlcore.make("spread"))).step
    monkeypatch.setattr(
        "marlcore.wrappers.adapters.agent_dicts.AgentDicts.step",
        lambda env, actions: counts.append(len(actions["agent_0"])) or step(env, actions),
    )
    names = run_manual("AgileRL")
    assert counts == [8] * 2 * (256 // 8 + 25)  # two rounds, each with an episode of scoring
    assert -300 < names["learner"].fitness[-1] < 0 and names["env"].closed


@pytest.mark.parametrize(
    ("algorithm", "game", "settings"),
    [
        (MADDPG, "battle", {"map_name": "3m"}),  # a masked action raises
        (MATD3, "tag", {"continuous_actions": True}),  # unlike groups
    ],
)
def test_training_off_policy(algorithm, game, settings):
    env = to_agent_dicts(marlcore.make(game, 8, **settings))
    seen = [env.single_observation_space(agent) for agent in env.agents]
    moves = [env.single_action_space(agent) for agent in env.agents]
    learner = algorithm(
        seen, moves, agent_ids=env.agents, batch_size=32, learn_step=64, vect_noise_dim=8
    )
    before, memory = weights(learner.actors), ReplayBuffer(1000)
    train_multi_agent_off_policy(
        env, game, algorithm.__name__, [learner], memory, max_steps=256, evo_steps=256
    )
    assert len(memory) == 256
    assert_learnt(before, weights(learner.actors))
