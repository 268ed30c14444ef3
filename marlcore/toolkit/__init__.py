"""What a wrapper or an adapter is written with, beside the batch itself.

Ours use nothing else. The names are for nested arrays, spaces, cohorts, actions and argument
checks; docs/wrappers.md introduces them. `toolkit.sources` adds what a new source needs.
"""

from marlcore._ext.recycling import Recycler
from marlcore.engine.actions import ActionRules, as_numpy
from marlcore.engine.frames import Frame, Outcome, map_agents
from marlcore.engine.infos import pieces_of
from marlcore.engine.machine import require_memory
from marlcore.errors import UnknownNameError, UnknownOptionError
from marlcore.layout.axes import BY_AGENT, BY_COHORT, BY_ENV, BY_PAIR
from marlcore.layout.comparison import same_values
from marlcore.layout.spaces import (
    ARRAY_SPACES,
    as_gymnasium,
    choices,
    is_ragged,
    leaves,
    map_leaves,
    mask_parts,
    pad_to,
    space_bytes,
    space_tree,
)
from marlcore.layout.spec import Cohort, agent_slots, by_cohort, by_slot, cohort_masks
from marlcore.layout.trees import Path, path_name, tree_get, tree_items, tree_map
from marlcore.validation import (
    require_choice,
    require_count,
    require_number,
    require_seconds,
    unknown_name,
)
from marlcore.vector_env import (
    MOVES_ROWS,
    SCALES_REWARDS,
    Info,
    StepResult,
    env_indices,
    reset_request,
)

__all__ = [
    "ARRAY_SPACES",
    "BY_AGENT",
    "BY_COHORT",
    "BY_ENV",
    "BY_PAIR",
    "MOVES_ROWS",
    "SCALES_REWARDS",
    "ActionRules",
    "Cohort",
    "Frame",
    "Info",
    "Outcome",
    "Path",
    "Recycler",
    "StepResult",
    "UnknownNameError",
    "UnknownOptionError",
    "agent_slots",
    "as_gymnasium",
    "as_numpy",
    "by_cohort",
    "by_slot",
    "choices",
    "cohort_masks",
    "env_indices",
    "is_ragged",
    "leaves",
    "map_agents",
    "map_leaves",
    "mask_parts",
    "pad_to",
    "path_name",
    "pieces_of",
    "require_choice",
    "require_count",
    "require_memory",
    "require_number",
    "require_seconds",
    "reset_request",
    "same_values",
    "space_bytes",
    "space_tree",
    "tree_get",
    "tree_items",
    "tree_map",
    "unknown_name",
]
