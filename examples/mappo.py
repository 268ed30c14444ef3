"""MAPPO (Yu et al., 2022) on any game or env id: one policy for all agents, and a central critic.

    python examples/mappo.py spread
    python examples/mappo.py battle map_name=3m --goal 0.95
    python examples/mappo.py mpe2.simple_spread_v4:parallel_env --envs 32

It writes the learning curve, the weights and a video of the result to --out. It shows how to build
a learner on `marlcore.rollouts`; `marlcore train` is the faster way to a result.
"""

import argparse
import ast
import contextlib
import math
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from matplotlib.figure import Figure
from torch import Tensor, nn
from tqdm import tqdm

import marlcore
from marlcore.rollouts import Collector, Packing, Rollout, Sampler, evaluate
from marlcore.toolkit import leaves, mask_parts, tree_items
from marlcore.toolkit.sources import is_game
from marlcore.wrappers import AgentId, FlattenObservation, RecordVideo

GAMMA, LAMBDA, CLIP, MAX_GRADIENT = 0.99, 0.9, 0.2, 1.0
EPISODE_STEP_LIMIT = 10_000  # for envs whose episodes need not end


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("env", help="a game, module:game, a Gymnasium or PettingZoo id, or module:factory")
    add("settings", nargs="*", type=parse_setting, help="the env's keywords, as name=value")
    add("--seed", type=int, default=0)
    add("--steps", type=positive, default=2_000_000, help="env steps to train for, at most")
    add("--goal", type=float, help="stop at this win rate (in an env without wins, this return)")
    add("--envs", type=positive, default=256)
    add("--horizon", type=positive, default=32, help="steps of each env between updates")
    add("--epochs", type=positive, default=2)
    add("--minibatches", type=positive, default=8)
    add("--hidden", type=positive, default=64)
    add("--learning-rate", type=float, default=2e-3)
    add("--entropy", type=float, default=0.01)
    add("--episodes", type=positive, default=1024, help="in the last evaluation")
    add("--also-on", metavar="ENV", help="evaluate the result on this env too")
    add("--torch-threads", type=positive, default=1, help="more pay only with larger networks")
    add("--device", default="cpu")
    add("--out", type=Path, default=Path("runs/mappo"))
    add("--video-steps", type=int, default=100, help="0 for an env that cannot render")
    return parser.parse_intermixed_args()


def positive(text: str) -> int:
    if (value := int(float(text))) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return value


def parse_setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected name=value, not {text!r}")
    with contextlib.suppress(ValueError, SyntaxError):
        value = ast.literal_eval(value)
    return name, value


def make_env(name: str, settings: list, num_envs: int, **options: Any) -> marlcore.VectorEnv:
    """Padding lets unlike agents share the policy, and each is told which one it is."""
    if is_game(name):
        env = marlcore.make(name, num_envs, layout="padded", **dict(settings), **options)
    else:
        options["env_kwargs"] = dict(settings)
        env = marlcore.vectorize(name, num_envs, layout="padded", **options)
    return AgentId(FlattenObservation(env))


class Network(nn.Module):
    """Two hidden layers, on inputs that are standardised by a sample of them."""

    def __init__(self, sample: Tensor, hidden: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.register_buffer("mean", sample.mean(0))
        self.register_buffer("scale", 1 / sample.std(0).clamp(min=0.2))
        sizes = [(sample.shape[1], hidden), (hidden, hidden), (hidden, outputs)]
        self.first, self.second, self.last = layers = [nn.Linear(*size) for size in sizes]
        for layer in layers:
            nn.init.orthogonal_(layer.weight, gain if layer is self.last else 1)
            nn.init.zeros_(layer.bias)

    def standardise(self, x: Tensor) -> Tensor:
        return (x - self.mean).mul_(self.scale).clamp_(-10, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.second(self.first(x).relu_()).relu_())


class Agent(nn.Module):
    def __init__(self, env: marlcore.VectorEnv, args: argparse.Namespace) -> None:
        super().__init__()
        self.space, self.device = env.single_action_space, args.device
        self.sampler = None if isinstance(self.space, Box) else Sampler(self.space, args.seed)
        outputs = self.sampler.options if self.sampler else math.prod(self.space.shape)
        self.log_std = nn.Parameter(torch.full((0 if self.sampler else outputs,), -0.5))
        self.register_buffer("value_mean", torch.zeros(env.num_agents))
        self.register_buffer("value_scale", torch.ones(env.num_agents))
        # Random play shows the scale of the inputs.
        sample = Collector(env, 32, args.seed).collect(lambda *_: env.sample_actions())
        self.policy = Network(self.tensor(sample.obs[sample.active]), args.hidden, outputs, 0.01)
        # One pass over the state gives every agent's value, so rewards may differ by agent.
        state = self.central(sample, 2).flatten(0, 1)
        self.critic = Network(state, 2 * args.hidden, env.num_agents, gain=0.1)

    def tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def central(self, frames: Any, axes: int) -> Tensor:
        """What the critic sees after the first `axes`: the state, or else every observation."""
        seen = frames.obs if frames.state is None else frames.state
        parts = [self.tensor(part)[..., None].flatten(axes) for _, part in tree_items(seen)]
        return torch.cat(parts, -1).float()

    def values(self, state: Tensor) -> Tensor:
        return self.critic(self.critic.standardise(state)) * self.value_scale + self.value_mean

    @torch.no_grad()
    def act(self, obs: np.ndarray, info: dict, greedy: bool = False) -> tuple[Any, dict]:
        """The policy for a Collector. Its network runs only on the agents that act."""
        acting = Packing(info["active"])
        output = self.policy(self.policy.standardise(self.tensor(acting.pack(obs))))
        mask, space = acting.pack(info.get("action_mask")), self.space
        if self.sampler and greedy:
            return acting.unpack(self.sampler.greedy(output, mask)), {}
        if self.sampler:
            actions, log_prob = self.sampler.softmax(output, mask)
            choice = np.concatenate([
                (part - leaf.start).reshape(len(part), math.prod(leaf.shape))
                for (_, part), (_, leaf) in zip(tree_items(actions), leaves(space), strict=True)
            ], 1)  # fmt: skip
        else:
            choice = output if greedy else output + self.log_std.exp() * torch.randn_like(output)
            log_prob = self.judge(output, None, choice)[0]
            actions = choice.cpu().numpy().reshape(-1, *space.shape)
            if space.is_bounded():  # a choice from -1 to 1 spans the bounds
                actions = space.low + (actions + 1) / 2 * (space.high - space.low)
            actions = actions.clip(space.low, space.high).astype(space.dtype)
        return acting.unpack(actions), acting.unpack({"choice": choice, "log_prob": log_prob})

    def judge(self, output: Tensor, mask: Tensor | None, choice: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-probability of each choice, and the entropy."""
        if not self.sampler:
            normal = torch.distributions.Normal(output, self.log_std.exp(), validate_args=False)
            return normal.log_prob(choice).sum(-1), normal.entropy().sum(-1)
        output = output if mask is None else torch.where(mask, output, -1e9)
        # Options go first: over a short last axis, a CPU's softmax takes several times as long.
        parts = [own.log_softmax(0) for own in output.T.contiguous().split(mask_parts(self.space))]
        log_prob = sum(own.gather(0, choice[None, :, i].long())[0] for i, own in enumerate(parts))
        return log_prob, -sum((own.softmax(0) * own).sum(0) for own in parts)


def update(
    agent: Agent, optimizer: torch.optim.Optimizer, rollout: Rollout, args: argparse.Namespace
) -> None:
    """Dead and waiting agents are left out of the policy's loss.

    The critic learns their slots too: a team's later rewards reach an agent through them.
    """
    with torch.no_grad():
        value = agent.values(state := agent.central(rollout, 2))
        next_value = rollout.shift(value, agent.values(agent.central(rollout.boundary, 1)))
    advantage = rollout.advantages(value, next_value, GAMMA, LAMBDA)
    valid = agent.tensor(rollout.valid)
    state, target = agent.critic.standardise(state[valid]), (agent.tensor(advantage) + value)[valid]
    agent.value_mean.lerp_(target.mean(0), 0.1)
    agent.value_scale.lerp_(target.std(0, correction=0) + 1e-3, 0.1)
    target = (target - agent.value_mean) / agent.value_scale

    acted = Packing(rollout.active & rollout.valid[..., None])
    kept = {"seen": rollout.obs, "mask": rollout.action_mask, "gain": advantage, **rollout.extras}
    rows = {key: agent.tensor(acted.pack(own)) for key, own in kept.items() if own is not None}
    rows["seen"] = agent.policy.standardise(rows["seen"])
    rows["gain"] = (rows["gain"] - rows["gain"].mean()) / (rows["gain"].std(correction=0) + 1e-8)

    def shuffled(count: int) -> tuple[Tensor, ...]:
        return torch.randperm(count, device=agent.device).chunk(args.minibatches)

    for _ in range(args.epochs):
        for agents, envs in zip(shuffled(len(acted.rows)), shuffled(len(state)), strict=False):
            old = {key: tensor.index_select(0, agents) for key, tensor in rows.items()}
            output = agent.policy(old["seen"])
            log_prob, entropy = agent.judge(output, old.get("mask"), old["choice"])
            ratio = (log_prob - old["log_prob"]).exp()
            gain = torch.min(ratio * old["gain"], ratio.clamp(1 - CLIP, 1 + CLIP) * old["gain"])
            error = agent.critic(state.index_select(0, envs)) - target[envs]
            loss = 0.5 * error.square().mean() - gain.mean() - args.entropy * entropy.mean()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(agent.parameters(), MAX_GRADIENT, foreach=True)
            optimizer.step()


def score(env: marlcore.VectorEnv, agent: Agent | None, seed: int, episodes: int) -> dict:
    """Without an agent, score random play."""
    policy = partial(agent.act, greedy=True) if agent else lambda *_: env.sample_actions()
    found = evaluate(env, policy, episodes, seed, max_steps=EPISODE_STEP_LIMIT)
    returns = found.returns.mean(1)
    figures = {"return": returns.mean(), "standard error": returns.std() / math.sqrt(episodes)}
    if "battle_won" in found.info:
        figures["win rate"] = found.info["battle_won"].mean()
    return figures


def report(title: str, score: dict) -> None:
    print(f"{title}: " + ", ".join(f"{name} {value:.3f}" for name, value in score.items()))


def plot(curve: list, metric: str, baseline: float, args: argparse.Namespace) -> None:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*curve, strict=True), marker=".", label="MAPPO")
    axes.axhline(baseline, color="grey", linestyle="--", label="random play")
    axes.set(xlabel="env steps", ylabel=metric)
    axes.set_title(args.env, parse_math=False)
    axes.legend()
    figure.savefig(args.out / "curve.png")


def record(agent: Agent, seed: int, args: argparse.Namespace) -> None:
    batch = make_env(args.env, args.settings, 4, render_mode="rgb_array")
    with RecordVideo(batch, args.out / "video.mp4") as env:
        Collector(env, args.video_steps, seed).collect(partial(agent.act, greedy=True))


def main() -> None:
    args = parse_arguments()
    sys.path.append(str(Path.cwd()))  # so that module:factory finds your own files
    args.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(args.seed)
    torch.set_num_threads(args.torch_threads)
    training_seed, trial_seed, test_seed = marlcore.spawn_seeds(args.seed, 3)
    open_env = partial(make_env, settings=args.settings, num_envs=args.envs)

    with open_env(args.env) as env, open_env(args.env) as trial:
        agent = Agent(env, args).to(args.device)
        optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, eps=1e-5, fused=True)
        random_play = score(trial, None, trial_seed, args.envs)
        metric = "win rate" if "win rate" in random_play else "return"
        collector = Collector(env, args.horizon, training_seed)
        curve, per_update = [], args.envs * args.horizon
        start, cpu_start = time.monotonic(), time.process_time()
        updates = max(1, args.steps // per_update)
        with tqdm(total=updates * per_update, unit="step", unit_scale=True, mininterval=1) as bar:
            for index in range(1, updates + 1):
                optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - (index - 1) / updates)
                update(agent, optimizer, collector.collect(agent.act), args)
                bar.update(per_update)
                if index % 10 == 0 or index == updates:
                    latest = score(trial, agent, trial_seed + index, args.envs)[metric]
                    curve.append((index * per_update, latest))
                    bar.set_postfix({metric: f"{latest:.2f}"})
                    if args.goal is not None and latest >= args.goal:
                        break
    seconds, cpu = time.monotonic() - start, time.process_time() - cpu_start
    print(f"trained for {curve[-1][0]:,} steps in {seconds:.0f} s (this process: {cpu:.0f} CPU s)")

    torch.save(agent.state_dict(), args.out / "agent.pt")
    plot(curve, metric, random_play[metric], args)

    report("random play", random_play)
    for name in filter(None, [args.env, args.also_on]):
        with open_env(name) as env:
            report(f"trained, on {name}", score(env, agent, test_seed, args.episodes))
    if args.video_steps > 0:
        record(agent, test_seed, args)
    print(f"the results are in {args.out}")


if __name__ == "__main__":
    main()
