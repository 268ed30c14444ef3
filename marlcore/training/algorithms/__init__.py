"""Algorithms, which turn experience into updates and know no file. See docs/methods.md."""

from marlcore.training.algorithms.base import Algorithm
from marlcore.training.algorithms.batches import Batch
from marlcore.training.algorithms.dqn import Iql, Qmix, Vdn
from marlcore.training.algorithms.happo import Happo
from marlcore.training.algorithms.masac import Masac
from marlcore.training.algorithms.ppo import Ippo, Mappo, Ppo
from marlcore.training.algorithms.pqn import Pqn

#: By the name that the setting `algorithm` takes.
ALGORITHMS: dict[str, type[Algorithm]] = {
    cls.__name__.lower(): cls for cls in (Mappo, Ippo, Happo, Iql, Vdn, Qmix, Pqn, Masac)
}

__all__ = [
    "Algorithm",
    "Batch",
    "Happo",
    "Ippo",
    "Iql",
    "Mappo",
    "Masac",
    "Ppo",
    "Pqn",
    "Qmix",
    "Vdn",
]
