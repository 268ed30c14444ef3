"""The installed mpe2, and moving rows between its dicts and a twin's batch."""

import importlib

import numpy as np
import pytest

from marlcore.games.particles.scenes import ORIGINALS

pytest.importorskip("mpe2")

every_game = pytest.mark.parametrize("name", ORIGINALS)
either_actions = pytest.mark.parametrize("continuous", [False, True])


def original_of(name, **settings):
    return importlib.import_module(f"mpe2.{ORIGINALS[name]}").parallel_env(**settings)


def by_group(env, values):
    """Observations or actions as a dict of `[env, agent in group, ...]`, from any layout."""
    if isinstance(values, dict):
        return values
    return {group: values[:, slots] for group, slots in env.groups.items()}


def in_layout(env, groups):
    """The inverse of `by_group`."""
    return groups if env.layout == "grouped" else np.concatenate(list(groups.values()), axis=1)


def by_agent(env, values):
    """Each agent's row of env 0."""
    rows = [row for array in by_group(env, values).values() for row in array[0]]
    return dict(zip(env.agents, rows, strict=True))
