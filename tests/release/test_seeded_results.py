"""Seeded runs keep the bits that they had in every release.

`python -m tests.release.test_seeded_results` adds a digest for each new case, and changes none.
`racing` draws its tracks with NumPy and BLAS, whose last bits follow the CPU. So it has a digest
for each kind of CPU. Those of x86-64 are what release 0.1.0 gives there.
"""

import hashlib
import json
import platform
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete

import marlcore
from marlcore import make, wrappers
from marlcore.compiled.registry import game_names
from marlcore.layout.trees import tree_items
from tests.conftest import ROOT

PINNED = ROOT / "tests/data/digests.json"
MODES = ("same_step", "next_step", "disabled")


def prepared(name, **settings):
    return wrappers.PreparationPhase(make(name, 5, max_episode_steps=20, **settings), 0.3)


def with_a_switch():
    actions = Dict(move=Discrete(5), on=Discrete(2))
    return wrappers.MapActions(prepared("spread"), lambda a: a["move"] * a["on"], actions)


def python_env(name, **options):
    return marlcore.vectorize(name, 3, num_workers=0, **options)


def idle(frame):
    return np.zeros(frame["alive"].shape, np.int64)


CASES = {
    **{
        f"{name}, {mode}": partial(make, name, 5, autoreset=mode, max_episode_steps=45)
        for name in game_names()
        for mode in MODES
    },
    **{
        f"battle {name}": partial(make, "battle", 5, map_name=name)
        for name in ("2s3z", "MMM2", "27m_vs_30m", "corridor", "10gen_protoss", "10gen_zerg")
    },
    **{
        f"smax {name}": partial(make, "smax", 5, map_name=name)
        for name in ("27m_vs_30m", "smacv2_10_units")
    },
    "smax, earlier rules": partial(make, "smax", 5, rules="0.1", enemy="agents"),
    "smax, conic": partial(make, "smax", 5, observation_type="conic", action_type="continuous"),
    "spread, continuous": partial(make, "spread", 5, N=4, continuous_actions=True),
    "tag, padded": partial(make, "tag", 5, layout="padded"),
    "swarm, scripted reds": partial(make, "swarm", 5, scripted="red", blues=5, reds=19),
    "swarm, scripted blues": partial(make, "swarm", 5, scripted="blue", blues=33, reds=7),
    "CartPole-v1": partial(python_env, "CartPole-v1"),
    "mpe2 spread": partial(python_env, "mpe2.simple_spread_v4:parallel_env"),
    "mpe2 spread by turns": partial(python_env, "mpe2.simple_spread_v4:env"),
    "concat": lambda: marlcore.concat([make("battle", 2), make("battle", 3)]),
    "AliveFirst": lambda: wrappers.AliveFirst(make("battle", 5)),
    "FilterWrapper": lambda: wrappers.FilterWrapper(make("swarm", 5, view="joint")),
    "PreparationPhase": partial(prepared, "spread"),
    "NoActionsInPrepPhase": lambda: wrappers.NoActionsInPrepPhase(prepared("battle"), [0], 1),
    "MaskPrepPhaseAction": lambda: wrappers.MaskPrepPhaseAction(with_a_switch(), "on"),
    "MapActions": lambda: wrappers.MapActions(make("spread", 5), lambda a: a + 1, Discrete(4)),
    "FixedOpponent": lambda: wrappers.FixedOpponent(make("tag", 5), "agent", idle),
}


def digest_of(case):
    """Hashes 120 steps, with a partial reset and, where there is one, the scripted policy."""
    digest = hashlib.sha256()

    def add(result):
        for path, array in sorted(tree_items(result), key=lambda item: str(item[0])):
            digest.update(f"{path}{array.dtype}{array.shape}".encode() + array.tobytes())

    with CASES[case]() as env:
        add(env.reset(seed=11))
        scripted = case.startswith(
            ("battle", "smax", "swarm", "racing", "AliveFirst", "FilterWrapper")
        )
        for step in range(120):
            add(env.step(env.scripted_actions() if scripted and step % 3 else env.sample_actions()))
            if step == 70:
                add(env.reset(options={"reset_mask": np.arange(env.num_envs) % 2 == 0}))
    return digest.hexdigest()[:24]


@pytest.mark.skipif(platform.system() != "Linux", reason="other maths libraries round differently")
@pytest.mark.parametrize("case", CASES)
def test_a_seeded_run(case):
    pinned = json.loads(PINNED.read_text())[case]
    assert digest_of(case) in (pinned.values() if isinstance(pinned, dict) else [pinned])


def test_spawned_seeds():
    assert marlcore.spawn_seeds(0, 3) == [2968811710, 3677149159, 745650761]
    many = np.array(marlcore.spawn_seeds(12345, 200_000), "<u4")
    assert hashlib.sha256(many.tobytes()).hexdigest()[:24] == "542f85d05702436c490e60b5"


if __name__ == "__main__":
    pinned = json.loads(PINNED.read_text()) if PINNED.exists() else {}
    pinned |= {case: digest_of(case) for case in CASES if case not in pinned}
    PINNED.write_text(json.dumps(pinned, indent=1, sort_keys=True) + "\n")
