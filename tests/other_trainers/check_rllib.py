from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner


def test_the_manuals_block_gives_whole_episodes(run_manual):
    run_manual("PettingZoo and RLlib")
    config = PPOConfig().environment("spread").env_runners(num_env_runners=0)
    config.multi_agent(policies={"all"}, policy_mapping_fn=lambda *_, **__: "all")
    runner = MultiAgentEnvRunner(config)
    episodes = runner.sample(num_episodes=2)
    runner.stop()
    assert [(len(one), one.is_truncated) for one in episodes] == [(25, True)] * 2
    assert all(one.get_return() < 0 for one in episodes)
