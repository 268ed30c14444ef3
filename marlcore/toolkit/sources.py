"""What a new source of batches is written with. These names are provisional.

The remote and F1TENTH clients are examples. For most simulators, `marlcore.from_batched` is enough.
"""

from marlcore._ext.actions import ILLEGAL_POLICIES
from marlcore._ext.runner import AUTORESET_MODES
from marlcore.compiled.registry import find_game, game_named, game_names
from marlcore.compiled.settings import resolve_settings
from marlcore.concatenation import Concatenation, first_difference, join_results
from marlcore.engine.block_batch import MAX_ENVS
from marlcore.engine.infos import Piece, assemble, empty_piece
from marlcore.engine.machine import permitted_cpus
from marlcore.engine.seeding import Seeds, restart_seed, sampler_state
from marlcore.engine.snapshot import Section
from marlcore.engine.source import IDLE, Source
from marlcore.layout.columns import LEND_BYTES, OUTCOME_KEYS
from marlcore.layout.spec import LAYOUTS, group_members
from marlcore.layout.trees import blank_array
from marlcore.python_envs.factories import recipes_for
from marlcore.validation import check_fault_arguments
from marlcore.vector_env import Acting, Invocation, ResetRequest, even_ranges, reset_request

__all__ = [
    "AUTORESET_MODES",
    "IDLE",
    "ILLEGAL_POLICIES",
    "LAYOUTS",
    "LEND_BYTES",
    "MAX_ENVS",
    "OUTCOME_KEYS",
    "Acting",
    "Concatenation",
    "Invocation",
    "Piece",
    "ResetRequest",
    "Section",
    "Seeds",
    "Source",
    "assemble",
    "blank_array",
    "check_fault_arguments",
    "empty_piece",
    "even_ranges",
    "find_game",
    "first_difference",
    "game_named",
    "game_names",
    "group_members",
    "join_results",
    "permitted_cpus",
    "recipes_for",
    "reset_request",
    "resolve_settings",
    "restart_seed",
    "sampler_state",
]
