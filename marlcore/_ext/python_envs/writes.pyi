from typing import Any, final

from gymnasium import Space

from marlcore.layout.trees import Path

@final
class Codec:
    def __init__(
        self,
        root: str,
        space: Space,
        padded: Space,
        objects: list[Any],
        path: Path = (),
        leaf_of: dict[Path, int] | None = None,
    ) -> None: ...

@final
class MaskWriter:
    def __init__(self, space: Space, padded: Space) -> None: ...
