"""Wrappers that work on any batch."""

from marlcore.wrappers.alive_first import AliveFirst
from marlcore.wrappers.filtering import FilterWrapper
from marlcore.wrappers.fixed_opponent import FixedOpponent
from marlcore.wrappers.map_actions import MapActions
from marlcore.wrappers.preparation import (
    MaskPrepPhaseAction,
    NoActionsInPrepPhase,
    PreparationPhase,
)

__all__ = [
    "AliveFirst",
    "FilterWrapper",
    "FixedOpponent",
    "MapActions",
    "MaskPrepPhaseAction",
    "NoActionsInPrepPhase",
    "PreparationPhase",
]
