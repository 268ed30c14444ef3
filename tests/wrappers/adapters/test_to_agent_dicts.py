"""The adapter for skrl and AgileRL. `make test-trainers` runs those packages themselves."""

import numpy as np
import pytest

import marlcore
from marlcore.wrappers.adapters import to_agent_dicts
from tests.support.adapter_envs import Relay, inline


@pytest.mark.parametrize("game", ["battle", "tag", "hide_and_seek"])
def test_it_is_the_batch_by_agent(game):
    from marlcore.toolkit import same_values, tree_map

    with marlcore.make(game, 3) as plain, marlcore.make(game, 3) as inner:
        env = to_agent_dicts(inner)
        env.reset(seed=0), plain.reset(seed=0)

        def by_agent(values):
            return {
                agent: tree_map(lambda array, at=at: array[:, at], cohort.pick(values))
                for cohort in plain.cohorts
                for at, agent in enumerate(plain.agents[cohort.slots])
            }

        for _ in range(10):
            actions = plain.sample_actions()
            obs, reward, *_, info = plain.step(actions)
            own_obs, own_reward, *_ = env.step(by_agent(actions))
            assert same_values(own_obs, by_agent(obs)) and same_values(env.state(), info["state"])
            assert np.array_equal(np.stack(list(own_reward.values()), 1), reward)


def test_a_flag_stays_up_until_the_env_ends():
    env = to_agent_dicts(inline(Relay))
    env.reset()
    steps = [env.step(dict.fromkeys("abc", np.zeros((2, 1), int))) for _ in range(6)]
    assert [step[2]["a"][0] for step in steps] == [False, True, True, True, True, False]
    assert [step[3]["c"][0] for step in steps] == [False] * 4 + [True, False]
    assert steps[4][4]["b"]["final_obs"][0].tolist() == [5, 2]
    assert steps[4][4]["b"]["final_state"][0].tolist() == [5] and env.state()[0].tolist() == [1]
    assert steps[4][4]["b"]["_final_obs"].all() and "_final_obs" not in steps[5][4]["b"]
    assert env.render() is None
    with pytest.raises(ValueError, match="keys"):
        env.step({"a": np.zeros(2, int)})
