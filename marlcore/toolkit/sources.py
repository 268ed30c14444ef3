"""What a new source of batches is written with. These names are provisional.

The remote and F1TENTH clients are examples. For most simulators, `marlcore.from_batched` is enough.
"""

from marlcore._ext.actions import ILLEGAL_POLICIES
from marlcore._ext.runner import AUTORESET_MODES
from marlcore.compiled.registry import game_names, is_game, resolve_game
from marlcore.compiled.settings import resolve_settings
from marlcore.concatenation import Concatenation, first_difference
from marlcore.engine.block_batch import MAX_ENVS
from marlcore.engine.episode_keeper import EpisodeKeeper
from marlcore.engine.frames import as_step
from marlcore.engine.infos import Piece, assemble, empty_piece
from marlcore.engine.machine import permitted_cpus
from marlcore.engine.seeding import DerivedSeed, Seeds, restart_seed, sampler_state
from marlcore.engine.source import IDLE, Source
from marlcore.layout.axes import AXES, KEY_AXES
from marlcore.layout.columns import LEND_BYTES, OUTCOME_KEYS
from marlcore.layout.spec import LAYOUTS, group_members
from marlcore.layout.trees import blank_array
from marlcore.python_envs.factories import recipes_for
from marlcore.validation import check_fault_arguments
from marlcore.vector_env import Acting, Invocation, ResetRequest, even_ranges

__all__ = [
    "AUTORESET_MODES",
    "AXES",
    "IDLE",
    "ILLEGAL_POLICIES",
    "KEY_AXES",
    "LAYOUTS",
    "LEND_BYTES",
    "MAX_ENVS",
    "OUTCOME_KEYS",
    "Acting",
    "Concatenation",
    "DerivedSeed",
    "EpisodeKeeper",
    "Invocation",
    "Piece",
    "ResetRequest",
    "Seeds",
    "Source",
    "as_step",
    "assemble",
    "blank_array",
    "check_fault_arguments",
    "empty_piece",
    "even_ranges",
    "first_difference",
    "game_names",
    "group_members",
    "is_game",
    "permitted_cpus",
    "recipes_for",
    "resolve_game",
    "resolve_settings",
    "restart_seed",
    "sampler_state",
]
