"""Training on any batch, with your own networks and losses. It needs the extra `train`."""

try:
    from marlcore.compiled.settings import Setting
    from marlcore.training import algorithms, networks
    from marlcore.training.exporting import export
    from marlcore.training.greedy_module import GreedyModule
    from marlcore.training.policy import Policy
    from marlcore.training.runs.loading import load
    from marlcore.training.runs.run import Result
    from marlcore.training.runs.train import train
except ModuleNotFoundError as error:
    if (error.name or "").startswith("marlcore"):
        raise
    raise ImportError(
        f"training needs {error.name}: in marlcore's clone, run pip install '.[train]'"
    ) from error

__all__ = [
    "GreedyModule",
    "Policy",
    "Result",
    "Setting",
    "algorithms",
    "export",
    "load",
    "networks",
    "train",
]
