"""Algorithms, which turn experience into updates and know no file. See docs/methods.md."""

from marlcore.training.algorithms.base import Algorithm
from marlcore.training.algorithms.batches import Batch
from marlcore.training.algorithms.ppo import Ippo, Mappo, Ppo

#: By the name that the setting `algorithm` takes.
ALGORITHMS: dict[str, type[Algorithm]] = {"mappo": Mappo, "ippo": Ippo}

__all__ = ["Algorithm", "Batch", "Ippo", "Mappo", "Ppo"]
