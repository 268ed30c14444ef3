from collections.abc import Callable, Hashable, Sequence
from typing import Any

from marlcore._ext.python_envs.python_game import Reader

class GymReader(Reader):
    def __init__(
        self,
        env: Any,
        agents: Sequence[Hashable],
        reset_env: Callable[[int | None, Any], Any],
        state_source: Callable[[], Any] | None,
        mask_source: Callable[[], Any] | None,
    ) -> None: ...

class MultiAgentReader(Reader):
    def __init__(
        self,
        env: Any,
        agents: Sequence[Hashable],
        reset_env: Callable[[int | None, Any], Any],
        state_source: Callable[[], Any] | None,
        split: Callable[[Any], list[Any]],
        join: Callable[[list[Any]], Any],
    ) -> None: ...

class ParallelReader(Reader): ...
class RllibReader(Reader): ...
class AecReader(Reader): ...
class SmacReader(Reader): ...
