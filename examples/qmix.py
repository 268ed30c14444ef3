"""Recurrent QMIX (Rashid et al., 2018) on `battle`, built on `marlcore.rollouts`.

    python examples/qmix.py --map 3m --goal 0.9

The targets are λ-returns, which Hu et al. (2021) found to speed QMIX up.
"""

import argparse
import copy
import time
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import marlcore
from marlcore.rollouts import EpisodeCollector, Sampler, evaluate
from marlcore.wrappers import AgentId

GAMMA, LAMBDA, HIDDEN, MIXING = 0.99, 0.6, 64, 32
NEW_EPISODES, BATCH, CAPACITY, TARGET_EVERY, ANNEAL_STEPS = 16, 32, 2000, 20, 100_000
LEARNING_RATE, DECAY_STEPS = 3e-3, 1_200_000
KEPT = ("obs", "state", "action_mask", "actions", "reward", "terminated", "filled", "lengths")


class Qmix(nn.Module):
    def __init__(self, env: marlcore.VectorEnv) -> None:
        super().__init__()
        (seen,), (state,) = env.single_observation_space.shape, env.state_space.shape
        self.first, self.gru = nn.Linear(seen, HIDDEN), nn.GRU(HIDDEN, HIDDEN)
        self.last = nn.Linear(HIDDEN, env.single_action_space.n)
        self.sizes = [env.num_agents * MIXING, MIXING, MIXING, 1]
        self.hyper = nn.Sequential(nn.Linear(state, 64), nn.ReLU(), nn.Linear(64, sum(self.sizes)))

    def forward(self, obs: Tensor, memory: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """From `[time, episode, agent, feature]`, return each action's value, and the memory."""
        outputs, memory = self.gru(self.first(obs.flatten(1, 2)).relu(), memory)
        return self.last(outputs).unflatten(1, obs.shape[1:3]), memory

    def mix(self, values: Tensor, state: Tensor) -> Tensor:
        """The team's value, which rises with each agent's since the weights are positive."""
        first, bias, second, offset = self.hyper(state).split(self.sizes, -1)
        hidden = (values[..., None] * first.abs().unflatten(-1, (-1, MIXING))).sum(-2) + bias
        return (nn.functional.elu(hidden) * second.abs()).sum(-1) + offset[..., 0]


class Player:
    """The policy for one batch. It forgets where an episode starts."""

    def __init__(self, network: Qmix, env: marlcore.VectorEnv, seed: int) -> None:
        self.network, self.sampler = network, Sampler(env.single_action_space, seed)
        self.memory = torch.zeros(1, env.num_envs * env.num_agents, HIDDEN)

    @torch.no_grad()
    def __call__(self, obs: np.ndarray, info: dict, epsilon: float = 0) -> Any:
        self.memory[0, (info["episode_step"] == 0).repeat(obs.shape[1])] = 0
        values, self.memory = self.network(torch.from_numpy(obs)[None], self.memory)
        return self.sampler.epsilon_greedy(values[0], info["action_mask"], epsilon)


def loss_of(network: Qmix, target: Qmix, episodes: dict[str, np.ndarray]) -> Tensor:
    length = episodes.pop("lengths").max()
    steps = episodes["reward"].shape[1]  # frames have one row more
    batch = {
        key: torch.from_numpy(own[:, : length + own.shape[1] - steps]).transpose(0, 1)
        for key, own in episodes.items()
    }
    values, state, filled = network(batch["obs"])[0], batch["state"], batch["filled"]
    taken = network.mix(values[:-1].gather(-1, batch["actions"][..., None])[..., 0], state[:-1])
    with torch.no_grad():
        best = values.masked_fill(~batch["action_mask"], -1e9).argmax(-1, keepdim=True)
        following = target.mix(target(batch["obs"])[0].gather(-1, best)[..., 0], state)[1:]
        # In `battle` the team shares its reward and its ending. A timeout is bootstrapped.
        reward, discount = batch["reward"][..., 0], GAMMA * ~batch["terminated"].any(-1)
        returns = reward + discount * following
        for t in reversed(range(length - 1)):
            returns[t] += discount[t] * LAMBDA * filled[t + 1] * (returns[t + 1] - following[t])
    return (taken - returns)[filled].square().mean()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--map", default="3m")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--steps", type=float, default=1.5e6, help="env steps to train for, at most"
    )
    parser.add_argument("--goal", type=float, default=0.92, help="stop at this win rate")
    parser.add_argument("--episodes", type=int, default=256, help="in each evaluation")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)
    rng, start = np.random.default_rng(args.seed), time.monotonic()
    env, trial = (
        AgentId(marlcore.make("battle", count, map_name=args.map, num_threads=1))
        for count in (32, 256)
    )
    network = Qmix(env)
    target, optimizer = copy.deepcopy(network), torch.optim.Adam(network.parameters())
    player, collector = Player(network, env, args.seed), EpisodeCollector(env, args.seed)
    replay: dict[str, np.ndarray] = {}
    steps = stored = updates = 0

    def report(title: str, episodes: int) -> float:
        score = evaluate(trial, Player(network, trial, 0), episodes, int(rng.integers(2**32)))
        wins, seconds = score.info["battle_won"].mean(), time.monotonic() - start
        print(f"{title}: return {score.returns.mean():.2f}, win rate {wins:.3f}, {seconds:.0f} s")
        return wins

    while steps < args.steps:
        if updates % 100 == 0 and report(f"{steps:,} steps", args.episodes) >= args.goal:
            break
        policy = partial(player, epsilon=max(0.05, 1 - steps / ANNEAL_STEPS))
        new = collector.collect(policy, NEW_EPISODES, env.max_episode_steps)
        for key in KEPT:
            own = getattr(new, key)
            if key not in replay:
                replay[key] = np.zeros((CAPACITY, *own.shape[1:]), own.dtype)
            replay[key][np.arange(stored, stored + NEW_EPISODES) % CAPACITY] = own
        steps, stored, updates = steps + new.lengths.sum(), stored + NEW_EPISODES, updates + 1
        chosen = rng.integers(min(stored, CAPACITY), size=BATCH)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * max(0.1, 1 - steps / DECAY_STEPS)
        optimizer.zero_grad()
        loss_of(network, target, {key: ring[chosen] for key, ring in replay.items()}).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 10)
        optimizer.step()
        if updates % TARGET_EVERY == 0:
            target.load_state_dict(network.state_dict())
    report("on new episodes", 4 * args.episodes)


if __name__ == "__main__":
    main()
