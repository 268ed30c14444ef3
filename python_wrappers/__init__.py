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
from marlcore.wrappers.rendering.human import HumanRendering
from marlcore.wrappers.rendering.mosaic import tile_frames
from marlcore.wrappers.rendering.recording import RecordVideo

__all__ = [
    "AliveFirst",
    "FilterWrapper",
    "FixedOpponent",
    "HumanRendering",
    "MapActions",
    "MaskPrepPhaseAction",
    "NoActionsInPrepPhase",
    "PreparationPhase",
    "RecordVideo",
    "tile_frames",
]
