"""What goes on top of any batch.

The wrappers are here, a file each. `adapters` fit a batch to a trainer, `rendering` shows it,
`remote` carries it between machines, and `starcraft` and `f1tenth` meet those programs.
"""

from marlcore.wrappers.alive_first import AliveFirst
from marlcore.wrappers.appending import AgentId, LastAction
from marlcore.wrappers.filtering import FilterWrapper
from marlcore.wrappers.fixed_opponent import FixedOpponent
from marlcore.wrappers.flattening import FlattenObservation
from marlcore.wrappers.frame_stack import FrameStack
from marlcore.wrappers.map_actions import MapActions
from marlcore.wrappers.mover_view import MoverView
from marlcore.wrappers.normalization import NormalizeObservation, NormalizeReward
from marlcore.wrappers.preparation import (
    MaskPrepPhaseAction,
    NoActionsInPrepPhase,
    PreparationPhase,
)
from marlcore.wrappers.rendering.human import HumanRendering
from marlcore.wrappers.rendering.keyboard_player import KeyboardPlayer
from marlcore.wrappers.rendering.mosaic import tile_frames
from marlcore.wrappers.rendering.recording import RecordVideo
from marlcore.wrappers.rescale_action import RescaleAction
from marlcore.wrappers.team_reward import TeamReward

__all__ = [
    "AgentId",
    "AliveFirst",
    "FilterWrapper",
    "FixedOpponent",
    "FlattenObservation",
    "FrameStack",
    "HumanRendering",
    "KeyboardPlayer",
    "LastAction",
    "MapActions",
    "MaskPrepPhaseAction",
    "MoverView",
    "NoActionsInPrepPhase",
    "NormalizeObservation",
    "NormalizeReward",
    "PreparationPhase",
    "RecordVideo",
    "RescaleAction",
    "TeamReward",
    "tile_frames",
]
