"""Whole episodes of one policy, in the twin and in the original.

`python -m tests.games.smax.scores RUN --set map_name=3s5z` scores a trained policy in both.
Without a run, it stores the original's results under the fixed policies anew, for CI.
"""

import argparse
from pathlib import Path

import numpy as np

import marlcore
from marlcore.cli.env_arguments import add_settings_argument
from marlcore.rollouts import evaluate
from tests.games.smax.original import CASES, Original

RECORDED = Path(__file__).with_name("episodes.npz")
COMPARED = ("2s3z", "smacv2_5_units", "0.1 smacv2_5_units", "own units", "conic and continuous")
EPISODES = 1024


def twin(settings):
    return marlcore.make("smax", Original.num_envs, num_threads=1, **settings)


def original(settings):
    return marlcore.from_batched(Original(**settings))


def at_random(env):
    env.reset(seed=0)
    return lambda obs, info: env.sample_actions()


def charging(env, types):
    """Attack the first foe in range, or else walk toward the centre."""

    def policy(obs, info):
        x, y = np.moveaxis(0.5 - obs[..., -types - 3 : -types - 1], -1, 0)
        if not env.has_action_masks:  # It walks for half of the time, and else attacks.
            turn = np.arctan2(y, x) / (2 * np.pi) % 1
            return np.stack(np.broadcast_arrays(0.8, 0.5, 1, turn), -1).astype(np.float32)
        in_range = info["action_mask"][..., 5:]
        action = np.where(in_range.any(-1), 5 + in_range.argmax(-1), np.argmax([y, x, -y, -x], 0))
        return np.where(info["alive"], action, 4)

    return policy


def results(env, policy, episodes):
    score = evaluate(env, policy, episodes)
    return {"return": score.returns[:, 0], "length": score.lengths, "won": score.info["battle_won"]}


def starts(env, types):
    """Figures of the first frames, which show the formations and the types."""
    rounds = EPISODES // env.num_envs
    state = np.concatenate([env.reset(seed=seed)[1]["state"].copy() for seed in range(rounds)])
    count, allies = state.shape[1] // (6 + types), env.num_agents
    places = state[:, : -2 * count].reshape(EPISODES, count, -1)[..., 1:3]
    kinds = state[:, -count:]
    gaps = np.linalg.norm(places[:, :1] - places[:, 1:], axis=-1)
    return {
        "first x": places[:, 0, 0],
        "last x": places[:, -1, 0],
        "last y": places[:, -1, 1],
        "gap to the nearest": gaps.min(1),
        "gap to the first enemy": gaps[:, allies - 1],
        "first type": kinds[:, 0],
        "last type": kinds[:, -1],
        "types alike": kinds[:, 0] == kinds[:, allies],
    }


def samples(source, case):
    """For each figure, its value in each of `EPISODES` episodes. float16 keeps the file small."""
    types = len(CASES[case].get("unit_type_names", range(6)))
    with source(CASES[case]) as env:
        found = starts(env, types)
        for name, policy in {"random": at_random(env), "charging": charging(env, types)}.items():
            found |= {f"{name} {k}": v for k, v in results(env, policy, EPISODES).items()}
    return {name: values.astype(np.float16) for name, values in found.items()}


def recorded(case):
    with np.load(RECORDED) as stored:
        names = [name for name in stored.files if name.startswith(f"{case}/")]
        return {name.partition("/")[2]: stored[name] for name in names}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", help="the folder that `marlcore train smax` wrote")
    parser.add_argument("--episodes", type=int, default=2048)
    add_settings_argument(parser, meaning="a setting with which the run was trained")
    arguments = parser.parse_args()
    if arguments.run is None:
        found = {f"{c}/{k}": v for c in COMPARED for k, v in samples(original, c).items()}
        return np.savez_compressed(RECORDED, **found)
    from marlcore.training import load

    for name, source in {"marlcore": twin, "JaxMARL": original}.items():
        with source(dict(arguments.set) or CASES["2s3z"]) as env:
            found = results(env, load(arguments.run), arguments.episodes)
        scale = 1.96 / arguments.episodes**0.5
        print(name, *(f"{k} {v.mean():.3f} ± {scale * v.std():.3f}" for k, v in found.items()))


if __name__ == "__main__":
    main()
