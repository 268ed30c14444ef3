"""PPO for any batch, on the CPU. It needs the extra `train`. See docs/train.md."""

try:
    from marlcore.training.checkpoint import load
    from marlcore.training.policy import Policy
    from marlcore.training.run import Result, train
except ModuleNotFoundError as error:
    if (error.name or "").startswith("marlcore"):
        raise
    raise ImportError(
        f"training needs {error.name}: in marlcore's clone, run pip install '.[train]'"
    ) from error

__all__ = ["Policy", "Result", "load", "train"]
