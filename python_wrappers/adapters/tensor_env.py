"""`ToTorch`: a batch that gives tensors."""

from __future__ import annotations

from typing import Any, Self

from marlcore import VectorEnv
from marlcore.wrappers.adapters.checks import require_batch, require_package


class ToTorch:
    """The batch's own calls, with a tensor on `device` in place of each array of numbers.

    It goes outermost, as wrappers and adapters work on arrays. A tensor that was handed out never
    changes. Do not write into those of `info["final"]`, which torch cannot mark as read-only.

    Args:
        env: Any batch.
        device: On the CPU nothing is copied. To another device a step goes in one transfer.
    """

    env: VectorEnv
    device: Any

    def __init__(self, env: VectorEnv, device: Any = "cpu") -> None:
        require_batch(env, "ToTorch")
        require_package("torch", "ToTorch")
        from marlcore.wrappers.adapters.transfer import to_tensors, usable_device

        vars(self).update(env=env, device=usable_device(device), _to_tensors=to_tensors)

    def reset(self, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self._tensors(self.env.reset(seed, options))

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        return self._tensors(self.env.step(actions))

    def recv(self, timeout: float | None = None) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        return self._tensors(self.env.recv(timeout))

    def restore(self, snapshot: bytes) -> tuple[Any, dict[str, Any]]:
        return self._tensors(self.env.restore(snapshot))

    def sample_actions(self) -> Any:
        return self._tensors(self.env.sample_actions())

    def scripted_actions(self) -> Any:
        return self._tensors(self.env.scripted_actions())

    def split(self, n: int) -> list[ToTorch]:
        return [ToTorch(part, self.device) for part in self.env.split(n)]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "env"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        """What is read from the batch is set there too, such as a FixedOpponent's `policy`."""
        if name not in vars(self) and not hasattr(ToTorch, name) and hasattr(self.env, name):
            setattr(self.env, name, value)
        else:
            object.__setattr__(self, name, value)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.env.close()

    def __repr__(self) -> str:
        return f"<ToTorch on {self.device} of {self.env!r}>"

    def _tensors(self, tree: Any) -> Any:
        return self._to_tensors(tree, self.device)
