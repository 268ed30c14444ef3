"""MAPPO (Yu et al., 2022) on any game or env id: one policy for all agents, and a central critic.

    python examples/mappo.py spread
    python examples/mappo.py battle map_name=3m --goal 0.95
    python examples/mappo.py mpe2.simple_spread_v4:parallel_env --envs 32

It writes the learning curve, the weights and a video of the result to --out.
"""

import argparse
import ast
import contextlib
import math
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Space, Tuple
from matplotlib.figure import Figure
from torch import Tensor, nn
from tqdm import tqdm

import marlcore
from marlcore.wrappers import RecordVideo
from marlcore.wrappers.adapters import ToTorch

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
    add("--episodes", type=positive, default=1024, help="in the last evaluation, at least")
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
    """Padding lets unlike agents share the policy. An id has a version or a module in it."""
    options["layout"] = "padded"
    try:
        return marlcore.make(name, num_envs, **dict(settings), **options)
    except ValueError as error:
        is_id = any(mark in name for mark in (":", "/", "-v", "_v"))
        if not (is_id and str(error).startswith("unknown game")):
            raise
    return marlcore.vectorize(name, num_envs, env_kwargs=dict(settings), **options)


def flatten(value: Any, space: Space, axes: int) -> Tensor:
    """Floats `[*first axes, feature]` from an observation or state of any fixed shape."""
    if isinstance(space, Dict | Tuple):
        keys = space.keys() if isinstance(space, Dict) else range(len(space))
        return torch.cat([flatten(value[key], space[key], axes) for key in keys], -1)
    if isinstance(space, Discrete):
        return nn.functional.one_hot((value - space.start).clamp(0, space.n - 1), space.n).float()
    if not torch.is_tensor(value):
        raise SystemExit(f"this example has no network for observations in {space}")
    return value.reshape(*value.shape[:axes], -1).float()


def inputs(env: ToTorch, obs: Any, frame: dict) -> tuple[Tensor, Tensor]:
    """What the policy sees, `[env, agent, feature]`, and what the critic sees, `[env, feature]`."""
    local = flatten(obs, env.single_observation_space, 2)
    if env.state_space is None:
        return local, local.flatten(1)
    return local, flatten(frame["state"], env.state_space, 1)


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
    def __init__(self, env: ToTorch, hidden: int) -> None:
        super().__init__()
        self.space = space = env.single_action_space
        if not isinstance(space, Box | Discrete | MultiDiscrete):
            raise SystemExit(f"this example has no policy for the action space {space}")
        self.continuous = isinstance(space, Box)
        counts = [] if self.continuous else space.nvec if space.shape else space.n
        self.parts = np.ravel(counts).tolist()  # the number of options in each discrete choice
        outputs = sum(self.parts) or int(np.prod(space.shape))
        self.log_std = nn.Parameter(torch.full((outputs if self.continuous else 0,), -0.5))
        self.register_buffer("names", torch.eye(env.num_agents, device=env.device))
        self.register_buffer("value_mean", torch.zeros(env.num_agents))
        self.register_buffer("value_scale", torch.ones(env.num_agents))
        local, central = [], []
        for _ in range(32):  # random play shows the scale of the inputs
            obs, _, _, _, info = env.step(env.sample_actions())
            own, shared = inputs(env, obs, info)
            local.append(self.named(own)[info["alive"]])
            central.append(shared)
        self.policy = Network(torch.cat(local), hidden, outputs, gain=0.01)
        # One pass over the state gives every agent's value, so rewards may differ by agent.
        self.critic = Network(torch.cat(central), 2 * hidden, env.num_agents, gain=0.1)

    def named(self, local: Tensor) -> Tensor:
        """Agents share the weights, so each is told which one it is."""
        return torch.cat([local, self.names.expand(len(local), -1, -1)], -1)

    def values(self, state: Tensor) -> Tensor:
        return self.critic(state) * self.value_scale + self.value_mean

    def decide(
        self, seen: Tensor, mask: Tensor | None, choice: Tensor | None = None, greedy: bool = False
    ) -> tuple:
        """A choice (drawn, unless one is given), its log-probability, and the entropy."""
        output = self.policy(seen)
        if self.continuous:
            normal = torch.distributions.Normal(output, self.log_std.exp(), validate_args=False)
            if choice is None:
                choice = output if greedy else normal.sample()
            return choice, normal.log_prob(choice).sum(-1), normal.entropy().sum(-1)
        if mask is not None:
            output = torch.where(mask, output, -1e9)
        picks, log_prob, entropy = [], 0, 0
        # Options go first: over a short last axis, a CPU's softmax takes several times as long.
        for index, logits in enumerate(output.movedim(-1, 0).contiguous().split(self.parts)):
            probs, logs = logits.softmax(0), logits.log_softmax(0)
            if choice is not None:
                pick = choice[..., index]
            elif greedy:
                pick = logits.max(0).indices
            else:  # the Gumbel trick, which is quicker than torch.multinomial
                noise = torch.rand_like(logs).clamp_(min=1e-20).log_().neg_().log_()
                pick = (logs - noise).max(0).indices
            picks.append(pick)
            log_prob = log_prob + logs.gather(0, pick[None])[0]
            entropy = entropy - (probs * logs).sum(0)
        return torch.stack(picks, -1), log_prob, entropy

    def actions(self, choice: Tensor) -> np.ndarray:
        """The env's actions. A continuous choice in [-1, 1] spans the bounds, if there are any."""
        space = self.space
        choice = choice.cpu().numpy().reshape(*choice.shape[:2], *space.shape)
        if not self.continuous:
            return choice + space.start
        if space.is_bounded():
            choice = space.low + (choice + 1) / 2 * (space.high - space.low)
        return choice.clip(space.low, space.high).astype(space.dtype)

    @torch.no_grad()
    def best_actions(self, env: ToTorch, obs: Any, info: dict) -> np.ndarray:
        seen = self.policy.standardise(self.named(inputs(env, obs, info)[0]))
        return self.actions(self.decide(seen, info.get("action_mask"), greedy=True)[0])


@torch.no_grad()
def collect(env: ToTorch, agent: Agent, obs: Any, info: dict, horizon: int) -> tuple:
    """Play `horizon` steps. Returns them as `[step * env, ...]`, and the frame to go on from."""
    steps = []
    for _ in range(horizon):
        local, central = inputs(env, obs, info)
        seen = agent.policy.standardise(agent.named(local))
        choice, log_prob, _ = agent.decide(seen, info.get("action_mask"))
        step = {"seen": seen, "choice": choice, "log_prob": log_prob, "acted": info["active"]}
        step["state"] = agent.critic.standardise(central)
        if "action_mask" in info:
            step["mask"] = info["action_mask"]
        obs, reward, terminated, truncated, info = env.step(agent.actions(choice))

        # Where an episode ended, `obs` is already of the next one. The ending is in "final".
        final, timeout = info["final"], info["timeout"]
        final_value = torch.zeros_like(reward)
        if timeout.any():
            last = inputs(env, final["obs"], final)[1][timeout]
            final_value[timeout] = agent.values(agent.critic.standardise(last))
        step |= {"reward": reward, "terminated": terminated, "truncated": truncated}
        steps.append(
            step | {"final_value": final_value, "done": info["done"], "valid": info["valid"]}
        )

    batch = {key: torch.stack([step[key] for step in steps]) for key in steps[0]}
    value = agent.values(batch["state"])
    following = agent.values(agent.critic.standardise(inputs(env, obs, info)[1]))
    done, valid = batch["done"][..., None], batch["valid"][..., None]
    next_value = torch.where(done, batch["final_value"], torch.cat([value[1:], following[None]]))
    advantage = (batch["reward"] + GAMMA * next_value * ~batch["terminated"] - value) * valid
    carries = GAMMA * LAMBDA * ~(done | batch["terminated"] | batch["truncated"])
    for t in reversed(range(horizon - 1)):
        advantage[t] += carries[t] * advantage[t + 1]
    batch |= {"advantage": advantage, "target": advantage + value, "acted": batch["acted"] & valid}
    return {key: tensor.flatten(0, 1) for key, tensor in batch.items()}, obs, info


def update(
    agent: Agent, optimizer: torch.optim.Optimizer, batch: dict, args: argparse.Namespace
) -> None:
    """Dead and waiting agents are left out of the policy's loss.

    The critic learns their slots too: a team's later rewards reach an agent through them.
    """
    target = batch["target"]
    agent.value_mean.lerp_(target.mean(0), 0.1)
    agent.value_scale.lerp_(target.std(0, correction=0) + 1e-3, 0.1)
    target = (target - agent.value_mean) / agent.value_scale
    keys = [key for key in ("seen", "mask", "choice", "log_prob", "advantage") if key in batch]
    by_agent = {key: batch[key].flatten(0, 1) for key in keys}
    acted, valid = batch["acted"].flatten().nonzero()[:, 0], batch["valid"].nonzero()[:, 0]
    spread, centre = torch.std_mean(by_agent["advantage"][acted], correction=0)
    by_agent["advantage"] = (by_agent["advantage"] - centre) / (spread + 1e-8)

    def shuffled(rows: Tensor) -> tuple[Tensor, ...]:
        return rows[torch.randperm(len(rows))].chunk(args.minibatches)

    for _ in range(args.epochs):
        for agents, envs in zip(shuffled(acted), shuffled(valid), strict=False):
            old = {key: tensor.index_select(0, agents) for key, tensor in by_agent.items()}
            _, log_prob, entropy = agent.decide(old["seen"], old.get("mask"), old["choice"])
            ratio = (log_prob - old["log_prob"]).exp()
            clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
            gain = torch.min(ratio * old["advantage"], clipped * old["advantage"])
            error = agent.critic(batch["state"].index_select(0, envs)) - target[envs]
            loss = 0.5 * error.square().mean() - gain.mean() - args.entropy * entropy.mean()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(agent.parameters(), MAX_GRADIENT, foreach=True)
            optimizer.step()


def play_episodes(env: ToTorch, agent: Agent | None, seed: int) -> tuple:
    """One episode of each env: its return for the average agent, and its win where one is told."""
    obs, info = env.reset(seed=seed)
    returns, wins = torch.zeros(env.num_envs, device=env.device), None
    running = torch.ones_like(info["done"])
    for _ in range(EPISODE_STEP_LIMIT):
        actions = env.sample_actions() if agent is None else agent.best_actions(env, obs, info)
        obs, reward, _, _, info = env.step(actions)
        returns += reward.mean(1) * running
        if (won := info["final"]["env"].get("battle_won")) is not None:
            wins = won.reshape(env.num_envs, -1)[:, 0] * running + (0.0 if wins is None else wins)
        running = running & ~info["done"]
        if not running.any():
            break
    return returns, wins


def evaluate(env: ToTorch, agent: Agent | None, seed: int, episodes: int = 1) -> dict:
    """Whole rounds, as the first episodes to end would be the short ones. No agent: random play."""
    seeds = marlcore.spawn_seeds(seed, math.ceil(episodes / env.num_envs))
    returns, wins = zip(*(play_episodes(env, agent, seed) for seed in seeds), strict=True)
    returns = torch.cat(returns)
    error = returns.std(correction=0).item() / math.sqrt(len(returns))
    score = {"return": returns.mean().item(), "standard error": error}
    if all(won is not None for won in wins):
        score["win rate"] = torch.cat(wins).mean().item()
    return score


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
    with ToTorch(RecordVideo(batch, args.out / "video.mp4"), args.device) as env:
        obs, info = env.reset(seed=seed)
        for _ in range(args.video_steps):
            obs, *_, info = env.step(agent.best_actions(env, obs, info))


def main() -> None:
    args = parse_arguments()
    sys.path.append(str(Path.cwd()))  # so that module:factory finds your own files
    args.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(args.seed)
    torch.set_num_threads(args.torch_threads)
    training_seed, trial_seed, test_seed = marlcore.spawn_seeds(args.seed, 3)

    def open_env(name: str) -> ToTorch:
        return ToTorch(make_env(name, args.settings, args.envs), args.device)

    with open_env(args.env) as env, open_env(args.env) as trial:
        env.reset(seed=training_seed)
        agent = Agent(env, args.hidden).to(args.device)
        optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, eps=1e-5, fused=True)
        random_play = evaluate(trial, None, trial_seed)
        metric = "win rate" if "win rate" in random_play else "return"
        obs, info = env.reset()
        curve, per_update = [], args.envs * args.horizon
        start, cpu_start = time.monotonic(), time.process_time()
        updates = max(1, args.steps // per_update)
        with tqdm(total=updates * per_update, unit="step", unit_scale=True, mininterval=1) as bar:
            for index in range(1, updates + 1):
                optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - (index - 1) / updates)
                batch, obs, info = collect(env, agent, obs, info, args.horizon)
                update(agent, optimizer, batch, args)
                bar.update(per_update)
                if index % 10 == 0 or index == updates:
                    score = evaluate(trial, agent, trial_seed + index)[metric]
                    curve.append((index * per_update, score))
                    bar.set_postfix({metric: f"{score:.2f}"})
                    if args.goal is not None and score >= args.goal:
                        break
    seconds, cpu = time.monotonic() - start, time.process_time() - cpu_start
    print(f"trained for {curve[-1][0]:,} steps in {seconds:.0f} s (this process: {cpu:.0f} CPU s)")

    torch.save(agent.state_dict(), args.out / "agent.pt")
    plot(curve, metric, random_play[metric], args)

    report("random play", random_play)
    for name in filter(None, [args.env, args.also_on]):
        with open_env(name) as env:
            report(f"trained, on {name}", evaluate(env, agent, test_seed, args.episodes))
    if args.video_steps > 0:
        record(agent, test_seed, args)
    print(f"the results are in {args.out}")


if __name__ == "__main__":
    main()
