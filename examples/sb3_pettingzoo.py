"""Stable-Baselines3's PPO on a PettingZoo env, with one policy for all of its agents.

    python examples/sb3_pettingzoo.py

For the compiled twin of this env, replace `vectorize(...)` by `marlcore.make("spread", 16)`.
"""

import argparse

from mpe2 import simple_spread_v4
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

import marlcore
from marlcore.wrappers.adapters import to_sb3

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--steps", type=int, default=100_000, help="agent steps to train for")
parser.add_argument("--episodes", type=int, default=480, help="agent episodes in an evaluation")
args = parser.parse_args()

# 16 envs of 3 agents: SB3 sees 48 rows. The workers do not import this file, so it needs no
# `if __name__ == "__main__"`.
env = to_sb3(marlcore.vectorize(simple_spread_v4.parallel_env, num_envs=16))
model = PPO(
    "MlpPolicy", env, n_steps=50, batch_size=240, n_epochs=4, learning_rate=2e-3, gamma=0.9, seed=0
)

before, _ = evaluate_policy(model, env, args.episodes, deterministic=False)
model.learn(args.steps)
after, _ = evaluate_policy(model, env, args.episodes, deterministic=False)
print(f"an agent's return went from {before:.1f} to {after:.1f}")
env.close()
