"""`split`: the policy works on one half of the batch while the other half simulates.

    python examples/overlap.py

It pays when the policy and the envs take similar times on different processors. Here the policy
has one core and the workers have the rest; with the policy on a GPU, they can have all.
"""

import argparse
import os
import time

import torch
from mpe2 import simple_spread_v4
from torch import nn

import marlcore
from marlcore.wrappers.adapters import ToTorch

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--envs", type=int, default=32)
parser.add_argument("--hidden", type=int, default=1536, help="the width of the policy")
parser.add_argument("--workers", type=int, default=max(1, os.cpu_count() - 1))
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

torch.set_num_threads(1)
torch.manual_seed(0)
width = args.hidden
network = nn.Sequential(
    nn.Linear(18, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 5)
).to(args.device)


@torch.no_grad()
def policy(obs: torch.Tensor) -> torch.Tensor:
    return network(obs).argmax(-1)


def in_turn(env: ToTorch, obs: torch.Tensor) -> torch.Tensor:
    """The envs wait for the policy, and the policy for the envs."""
    earned = 0
    for _ in range(args.steps):
        obs, reward, *_ = env.step(policy(obs))
        earned += reward.sum()
    return earned


def overlapped(env: ToTorch, obs: torch.Tensor) -> torch.Tensor:
    """A fixed order keeps the run repeatable. `marlcore.wait` would pick a part that is ready."""
    parts, earned = env.split(2), 0
    for part, own in zip(parts, obs.split([part.num_envs for part in parts]), strict=True):
        part.send(policy(own))
    for step in range(1, args.steps + 1):
        for part in parts:
            obs, reward, *_ = part.recv()
            earned += reward.sum()
            if step < args.steps:
                part.send(policy(obs))  # returns at once; the other part has been running meanwhile
    return earned


batch = marlcore.vectorize(simple_spread_v4.parallel_env, args.envs, num_workers=args.workers)
with ToTorch(batch, args.device) as env:
    for play in (in_turn, overlapped):
        obs, _ = env.reset(seed=0)
        start = time.perf_counter()
        mean_reward = play(env, obs).item() / (args.steps * args.envs * env.num_agents)
        rate = args.steps * args.envs / (time.perf_counter() - start)
        print(f"{play.__name__:>10}: {rate:,.0f} env steps/s, mean reward {mean_reward:.3f}")
