"""Networks, which turn features into outputs and know no algorithm. See docs/methods.md."""

from marlcore.training.networks.built_in import Conv, Gru, Mlp, Shapes
from marlcore.training.networks.choices import judge_choices
from marlcore.training.networks.layers import Dense, GruLayer

__all__ = ["Conv", "Dense", "Gru", "GruLayer", "Mlp", "Shapes", "judge_choices"]
