"""Episodes played in overcooked_ai, and their replay in the twin.

`recorded.npz` holds what `record` saw in overcooked_ai at commit 739950a (MIT licence, by the
Center for Human-Compatible AI: github.com/HumanCompatibleAI/overcooked_ai). No release on PyPI
is that simulator. To write the file again: `python -m tests.games.overcooked.original`.
"""

import json
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

import marlcore
from marlcore.games.overcooked import settings_of
from marlcore.games.overcooked.kitchens import CLASSIC
from marlcore.testing import scene_of

RECORDED = Path(__file__).with_name("recorded.npz")
#: The layout, old_dynamics, and the chance of a thing at a random start.
RECORDED_CASES = [
    *((name, old, 0) for name in CLASSIC for old in (False, True)),
    ("cramped_room", True, 0.9),
    ("asymmetric_advantages", False, 0.9),
    ("counter_circuit", False, 0),
    ("mdp_test", False, 0.7),
]
WEIGHT = 0.5


def make_original(layout, old_dynamics=False, things=0, horizon=400):
    from overcooked_ai_py.mdp.overcooked_env import OvercookedEnv
    from overcooked_ai_py.mdp.overcooked_mdp import OvercookedGridworld

    mdp = OvercookedGridworld.from_layout_name(layout, old_dynamics=old_dynamics)
    starts = mdp.get_random_start_state_fn(True, things) if things else None
    env = OvercookedEnv.from_mdp(mdp, start_state_fn=starts, horizon=horizon, info_level=0)
    env._mp = "unused"  # else each step asks for a path planner, which writes into the package
    return env


def make_twin(settings, scene):
    twin = marlcore.make("overcooked", 1, autoreset="disabled", shaping_weight=WEIGHT, **settings)
    return twin, twin.reset(options={"scene": scene})[0]


def record(original, rng, noise):
    """Play the original to its end. An action is random with chance `noise`, else scripted."""
    from overcooked_ai_py.mdp.actions import Action

    start = {"settings": settings_of(original), "scene": scene_of(original)}
    adviser, _ = make_twin(**start)
    rows, obs = [], [original.lossless_state_encoding_mdp(original.state)]
    while not original.is_done():
        random = rng.random(2) < noise
        actions = np.where(random, rng.integers(6, size=2), adviser.scripted_actions()[0])
        adviser.step(actions[None])
        state, reward, _, info = original.step([Action.ALL_ACTIONS[index] for index in actions])
        obs.append(original.lossless_state_encoding_mdp(state))
        rows.append([actions, [reward] * 2, info["sparse_r_by_agent"], info["shaped_r_by_agent"]])
    adviser.close()
    return {
        "start": json.dumps(start),
        "obs": np.array(obs, np.int16, order="F"),  # so that the file compresses well
        "steps": np.array(rows, np.int16),
    }


def assert_twin_replays(episode, **replaced_settings):
    start = json.loads(str(episode["start"]))
    twin, obs = make_twin(replaced_settings or start["settings"], start["scene"])
    actions, reward, sparse, shaped = episode["steps"].transpose(1, 0, 2)
    with twin:
        results = [twin.step(pair[None]) for pair in actions]
    *arrays, infos = zip(*results, strict=True)
    seen, paid, terminated, truncated = map(np.concatenate, arrays)
    told = {key: np.concatenate([info["env"][key] for info in infos]) for key in infos[0]["env"]}
    assert_array_equal(np.concatenate([obs, seen]), episode["obs"])
    assert_array_equal(paid, reward + WEIGHT * shaped)
    assert_array_equal(told["sparse_reward"], sparse)
    assert_array_equal(told["shaped_reward"], shaped)
    assert_array_equal(told["score"], reward[:, 0].cumsum())
    assert_array_equal(told["shaped_score"], shaped.cumsum(0))
    assert truncated[-1].all() and not truncated[:-1].any() and not terminated.any()


def count_starts(planes):
    """Name -> how often each value was seen, for the observations `[start, x, y, plane]`."""
    cooks = [planes[..., cook] == 1 for cook in (0, 1)]
    cells = [cook.reshape(len(planes), -1).argmax(1) for cook in cooks]
    parts = {"cells": np.stack(cells, 1), "pot": planes[planes[..., 10] == 1][:, 16:22]}
    parts |= {f"held_{i}": planes[cook][:, 18:25] for i, cook in enumerate(cooks)}
    counts = {name: np.unique(rows, axis=0, return_counts=True) for name, rows in parts.items()}
    return {
        name: {str(row.tolist()): int(count) for row, count in zip(*found, strict=True)}
        for name, found in counts.items()
    }


def count_original_starts(count):
    original, planes = make_original("cramped_room", things=0.6), []
    for _ in range(count):
        original.reset(regen_mdp=False)
        planes.append(original.lossless_state_encoding_mdp(original.state)[0])
    return count_starts(np.array(planes))


if __name__ == "__main__":
    np.random.seed(0)
    arrays = {"starts": json.dumps(count_original_starts(10_000))}
    for index, case in enumerate(RECORDED_CASES):
        noise = np.random.default_rng(index)
        episode = record(make_original(*case), noise, 0.4)
        arrays |= {f"{index}.{key}": value for key, value in episode.items()}
    np.savez_compressed(RECORDED, **arrays)
