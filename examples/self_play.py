"""Self-play on `tag`: hunters and prey take turns to learn, against past versions of each other.

    python examples/self_play.py

The first fifth of each episode is a head start: nothing is paid, and the hunters stand still.
"""

import argparse
import random
from collections.abc import Callable
from typing import Any

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

import marlcore
from marlcore.wrappers import FixedOpponent, NoActionsInPrepPhase, PreparationPhase
from marlcore.wrappers.adapters import to_sb3

HUNTERS, PREY = "adversary", "agent"  # the game's names for its groups
RIVAL = {HUNTERS: PREY, PREY: HUNTERS}

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--rounds", type=int, default=8)
parser.add_argument("--steps", type=int, default=50_000, help="agent steps of a side in a round")
parser.add_argument("--envs", type=int, default=64)
args = parser.parse_args()
torch.set_num_threads(1)  # the networks are too small to gain from more


def stand_still(frame: dict) -> Any:
    return torch.zeros(frame["alive"].shape, dtype=torch.int64)


def frozen(model: PPO) -> Callable[[dict], Any]:
    """The model's policy as it is now, as a function from its group's frame to its actions."""
    policy = model.policy_class(model.observation_space, model.action_space, model.lr_schedule)
    policy.load_state_dict(model.policy.state_dict())

    def act(frame: dict) -> Any:
        rows = {key: array.reshape(-1, array.shape[-1]) for key, array in frame["obs"].items()}
        return policy.predict(rows)[0].reshape(frame["alive"].shape)

    return act


def arena(learner: str) -> FixedOpponent:
    """A batch with the learner's agents alone. A policy plays the other side."""
    env = marlcore.make("tag", args.envs, max_cycles=50)
    env = NoActionsInPrepPhase(PreparationPhase(env, prep_fraction=0.2), HUNTERS)
    return FixedOpponent(env, RIVAL[learner], stand_still)


arenas = {side: arena(side) for side in RIVAL}
settings = {"n_steps": 50, "batch_size": 400, "n_epochs": 4, "learning_rate": 2e-3, "gamma": 0.95}
models = {side: PPO("MultiInputPolicy", to_sb3(arenas[side]), seed=0, **settings) for side in RIVAL}
history = {side: [frozen(models[side])] for side in RIVAL}


def report(title: str) -> None:
    """Returns against a moving rival show no progress, so score each side against the first one."""
    scores = {}
    for side, model in models.items():
        arenas[side].policy = history[RIVAL[side]][0]
        scores[side], _ = evaluate_policy(model, model.env, 4 * model.n_envs, deterministic=False)
    print(
        f"{title}: against untrained rivals, a hunter earns {scores[HUNTERS]:.1f} "
        f"and the prey {scores[PREY]:.1f}"
    )


report("before training")
for index in range(1, args.rounds + 1):
    for side, model in models.items():
        # Mostly the newest rival, and sometimes an old one, so that old tricks are not forgotten.
        rivals = history[RIVAL[side]]
        arenas[side].policy = rivals[-1] if random.random() < 0.7 else random.choice(rivals)
        model.learn(args.steps)
        history[side].append(frozen(model))
    report(f"round {index}")

for env in arenas.values():
    env.close()
