from collections.abc import Callable, Hashable, Sequence
from typing import Any, final

from typing_extensions import disjoint_base

from marlcore._ext.python_envs.python_game import Reader
from marlcore.python_envs.harl import HarlDialect

@final
class GymReader(Reader):
    def __init__(
        self,
        env: Any,
        agents: Sequence[Hashable],
        reset_env: Callable[[int | None, Any], Any],
        state_source: Callable[[], Any] | None,
        mask_source: Callable[[], Any] | None,
    ) -> None: ...

@disjoint_base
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

@final
class HarlReader(MultiAgentReader):
    def __init__(
        self,
        env: Any,
        agents: Sequence[Hashable],
        reset_env: Callable[[int | None, Any], Any],
        state_source: Callable[[], Any] | None,
        split: Callable[[Any], list[Any]],
        join: Callable[[list[Any]], Any],
        dialect: HarlDialect,
    ) -> None: ...

@final
class ParallelReader(Reader): ...

@final
class RllibReader(Reader): ...

@final
class AecReader(Reader): ...

@final
class SmacReader(Reader): ...
