"""The tutorial's network: each agent acts on what it sees, and on the mean of what all see."""

import torch


class Talkers(torch.nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.hear = torch.nn.Sequential(torch.nn.Linear(shapes.inputs, 64), torch.nn.ReLU())
        self.act = torch.nn.Sequential(
            torch.nn.Linear(128, 64), torch.nn.ReLU(), torch.nn.Linear(64, shapes.outputs)
        )

    def forward(self, inputs, alive):  # [env, agent, inputs] and bool [env, agent]
        heard = self.hear(inputs) * alive[..., None]
        return self.act(torch.cat([heard, heard.mean(-2, keepdim=True).expand_as(heard)], -1))
