"""Every game at each end of each setting, with absurd actions: no crash, and only numbers."""

import numpy as np
import pytest

import marlcore
from marlcore.compiled.registry import find_game, game_names
from marlcore.layout.trees import tree_items, tree_map

ABSURD = np.float32([np.inf, -np.inf, 3e38, -3e38, 1e-40, 0])


def variants(name):
    yield {}
    for key, setting in find_game(name).settings.items():
        ends = (not setting.default,) if isinstance(setting.default, bool) else ()
        for value in setting.choices or ends or (setting.low, setting.high):
            if value is not None and value != setting.default:
                yield {key: value}


@pytest.mark.parametrize("name", game_names())
@pytest.mark.long
def test_the_ends_of_every_setting(name):
    rng, refused = np.random.default_rng(0), []

    def absurd(array):
        return rng.choice(ABSURD, array.shape) if array.dtype.kind == "f" else array

    for settings in (tried := list(variants(name))):
        try:
            env = marlcore.make(name, 2, max_episode_steps=5, **settings)
            env.reset(seed=0)
        except ValueError:  # such as a map whose units would stand in the new terrain's walls
            refused.append(settings)
            continue
        with env:
            for _ in range(7):
                result = env.step(tree_map(absurd, env.sample_actions()))
                for path, array in tree_items(result):
                    assert np.isfinite(array).all(), (settings, path)
    assert len(refused) <= len(tried) // 5, refused
