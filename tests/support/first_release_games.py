"""Batches of `battle` and `swarm` whose snapshots the first release recorded.

That release ran this file as a script, which wrote tests/data/first_release_games.npz.
"""

import hashlib
import sys

import numpy as np

import marlcore

LINEUP = {
    "allies": {"zealot": 3, "medivac": 1, "marine": 4, "stalker": 0},
    "enemies": {"zergling": 7, "baneling": 2, "colossus": 1},
    "terrain": "octagon",
    "ally_start": (12, 14),
    "enemy_start": (20, 18),
}
CONFIG = {
    "n_units": 3,
    "n_enemies": 4,
    "team_gen": {"dist_type": "weighted_teams", "unit_types": ["marine"], "weights": [1]},
}
SCENE = {
    "allies": [{"type": "marine", "x": 10, "y": 16}, {"type": "marine", "x": 12, "y": 14}],
    "enemies": [{"type": "zealot", "x": 14, "y": 16, "health": 30}],
}
#: name -> the game, its settings, and the options that `set_options` keeps.
CASES = {
    "MMM2": ("battle", {"map_name": "MMM2", "step_mul": 5, "reward_win": 50}, None),
    "2c_vs_64zg": ("battle", {"map_name": "2c_vs_64zg", "heuristic_ai": True}, None),
    "10gen_zerg": ("battle", {"map_name": "10gen_zerg", "n_enemies": 13}, None),
    "config": ("battle", {"map_name": "10gen_terran", "capability_config": CONFIG}, None),
    "lineup": ("battle", {"lineup": LINEUP, "use_unit_ranges": True}, None),
    "kept scene": ("battle", {"map_name": "2m_vs_1z", "obs_own_health": False}, {"scene": SCENE}),
    "swarm": ("swarm", {"blues": 3, "scripted": "red", "red_distance": 0.5}, None),
    "kept distance": ("swarm", {"blues": 2, "reds": 3, "red_distance": 3}, {"blue_distance": 0.2}),
}


def make(case):
    game, settings, _ = CASES[case]
    return marlcore.make(game, 2, max_episode_steps=25, **settings)


def digest_of_play(env, steps=60):
    digest = hashlib.sha256()
    for step in range(steps):
        obs, reward, *_, info = env.step(
            env.scripted_actions() if step % 4 else env.sample_actions()
        )
        digest.update(obs.tobytes() + reward.tobytes() + info["state"].tobytes())
    return digest.hexdigest()


if __name__ == "__main__":
    records = {}
    for name, (_, _, options) in CASES.items():
        with make(name) as batch:
            batch.set_options(options)
            batch.reset(seed=5)
            digest_of_play(batch, 13)
            records[name] = np.frombuffer(batch.snapshot(), np.uint8)
            records[f"{name}: digest"] = np.array(digest_of_play(batch))
    np.savez_compressed(sys.argv[1], **records)
