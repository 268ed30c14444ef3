"""The slow path: leaves without a fixed shape travel pickled, and fill arrays of objects."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from marlcore.layout.columns import Layout
from marlcore.python_envs.host import Host, HostCall, Reply
from marlcore.python_envs.recovery import Recovery
from marlcore.python_envs.workers.pools import HostCalls


class RaggedLeaves:
    """Carries the ragged actions and observations of one range of envs."""

    @classmethod
    def needed_for(cls, layout: Layout, envs: range) -> RaggedLeaves | None:
        return cls(layout, envs) if any(c.dtype.hasobject for c in layout.columns) else None

    def __init__(self, layout: Layout, envs: range) -> None:
        self._layout, self._envs = layout, envs
        self._obs_columns = layout.obs_places()[..., 0]
        self._first_slots = [t.slots.start for t in layout.cohorts for _ in range(t.size)]

    def action_calls(self, targets: Sequence[np.ndarray]) -> HostCalls | None:
        """`targets` holds the checked actions, one array for each leaf of each cohort."""
        cohorts = zip(self._layout.cohorts, self._layout.actions, strict=True)
        leaves = [(cohort, leaf) for cohort, columns in cohorts for leaf in range(len(columns))]
        ragged = [
            (*leaf, array)
            for leaf, array in zip(leaves, targets, strict=True)
            if array.dtype.hasobject
        ]

        def call(own: range) -> HostCall:
            objects = {
                (env, cohort.slots.start + agent, leaf): value
                for cohort, leaf, array in ragged
                for env in own
                for agent, value in enumerate(array[env - self._envs.start])
            }
            return partial(Host.take_actions, objects=objects)

        return call if ragged else None

    def gather(self, replies: Sequence[Reply], recovery: Recovery) -> dict[int, np.ndarray]:
        """Return column -> array for the live and the final frame. Empty slots hold None."""
        layout, start = self._layout, self._envs.start
        frames: tuple[dict[int, list[Any]], ...] = ({}, {})
        for reply in replies:
            for is_final, env, *entry in reply.objects:
                frames[is_final].setdefault(env, []).append(entry)
        if layout.kept >= 0:
            recovery.repeat_objects(frames[False], frames[True], self._envs)
        arrays = {
            index: np.full((len(self._envs), *layout.columns[index].shape), None)
            for index in range(layout.live, layout.final + layout.frame_size)
            if layout.columns[index].dtype.hasobject
        }
        for first, frame in zip((layout.live, layout.final), frames, strict=True):
            for env, entries in frame.items():
                for agent, leaf, data in entries:
                    if agent < 0:
                        arrays[first + layout.first_state + leaf][env - start] = pickle.loads(data)
                    else:
                        place = env - start, agent - self._first_slots[agent]
                        arrays[first + self._obs_columns[agent, leaf]][place] = pickle.loads(data)
        for index, array in arrays.items():
            array.flags.writeable = index < layout.final
        return arrays
