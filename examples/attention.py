"""A method of one's own: agents attend to each other, and learn to foresee their rewards.

marlcore train spread --out runs/ours --with network=examples/attention.py:Attention \
    --with algorithm=examples/attention.py:Foreseeing
"""

from torch import Tensor, nn

from marlcore.training import Setting, algorithms, networks


class Attention(nn.Module):
    def __init__(self, shapes: networks.Shapes) -> None:
        super().__init__()
        width = shapes.hidden
        self.see = networks.Dense(shapes.inputs, width, ends_hidden=True)
        self.listen = nn.MultiheadAttention(width, num_heads=2, batch_first=True)
        self.act = networks.Dense(width, width, shapes.outputs, last_gain=0.01)
        self.foresee = nn.Linear(width, 1)

    def forward(self, inputs: Tensor, alive: Tensor) -> Tensor:
        seen = self.see(inputs, alive)  # [env, agent, width]
        heard, _ = self.listen(seen, seen, seen, key_padding_mask=~alive, need_weights=False)
        return self.act(seen + heard, alive)


class Foreseeing(algorithms.Mappo):
    settings = {"foresight": Setting(0.1, "The weight of the auxiliary loss", low=0)}  # noqa: RUF012

    def loss(self, batch: algorithms.Batch) -> Tensor:
        actor = self.actors[0]
        inputs, alive = batch.inputs(actor)
        guess = actor.network.foresee(actor.network.see(inputs, alive))[..., 0]
        error = batch.mean((guess - batch.reward[..., actor.slots]).square(), alive)
        self.record("foresight", error)
        return super().loss(batch) + self.settings.foresight * error
