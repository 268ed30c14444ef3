from collections.abc import Callable, Hashable, Sequence
from typing import Any, final

import numpy as np
from typing_extensions import disjoint_base

from marlcore._ext.game import Game
from marlcore._ext.python_envs.info_writer import InfoWriter
from marlcore.layout.columns import Layout
from marlcore.layout.spec import Spec

PHASES: tuple[str, ...]

@disjoint_base
class Reader:
    env: Any
    agents: list[Hashable]
    masks: list[Any]
    state: Any
    map_action: Callable[[int, Any], Any] | None
    next_seed: int | None
    next_options: Any
    kept_options: Any
    looks_for_masks: bool
    spec: Spec
    protocol: str
    mend_action: Callable[[int, Any, Any], Any] | None
    could_be_multi_agent: bool
    own_limit: int
    terminates_at: int
    needs_state: bool
    has_next_options: bool
    already_reset: bool
    def __init__(
        self,
        env: Any,
        agents: Sequence[Hashable],
        reset_env: Callable[[int | None, Any], Any],
        state_source: Callable[[], Any] | None,
    ) -> None: ...
    def restart(self) -> None: ...
    def reads_state(self) -> bool: ...
    def has_waiting_agents(self) -> bool: ...
    def shown_state_space(self) -> Any: ...
    def settle(self, has_masks: bool, state_space: Any) -> None: ...
    def watch_limit(self, limit: int, on_early_end: Callable[[int], None] | None) -> None: ...

@final
class PythonGame(Game):
    readers: list[Reader | None]
    objects: list[tuple[bool, int, int, int, bytes]]
    infos: InfoWriter
    action_objects: dict[tuple[int, int, int], Any]
    def __init__(
        self,
        num_envs: int,
        step_limit: int | None,
        action_repeat: int,
        progress: np.ndarray,
        before_seeded_reset: Callable[[int], None],
    ) -> None: ...
    def bind(self, layout: Layout, is_mixed: bool) -> None: ...
    def fit(self, reader: Reader) -> None: ...
    def codecs_for(self, spec: Spec) -> tuple[Any, ...]: ...
