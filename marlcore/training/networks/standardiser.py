"""Running statistics of a network's features, which no unit, offset or rare outlier upsets."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from marlcore._ext.learning.policies import standardise
from marlcore.training.networks.features import Features
from marlcore.training.peers import Peers

#: In spreads from the mean: where inputs are clipped, for the network and for the statistics.
CLIP = 10.0
#: The least spread, as a share of the usual gap between a feature's values. Without it, a flag
#: that is seldom set would be all but a constant, and then far past the clip.
_LEAST_SPREAD = 0.1


class Standardiser(nn.Module):
    """It works in NumPy on the CPU, whatever device the network is on.

    Attributes:
        moments: float64 `[6, width]`: the count of rows, their mean and their variance; the count
            of gaps between unequal values, and the mean of their logarithms; and how far from the
            mean the last sample's farthest hundredth lay.
        mean: What is taken from each feature.
        scale: What it is then multiplied by.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.moments = np.zeros((6, width))
        self._refresh()

    @property
    def has_measured(self) -> bool:
        return bool(self.moments[0].any())

    def take(
        self, features: Features, values: np.ndarray, frames: np.ndarray, alive: np.ndarray | None
    ) -> np.ndarray:
        """Return `[*frames.shape, agent, inputs]` from what `features` read. The dead are zero."""
        slots = features.first_slot, features.agents
        return standardise(
            values, frames, alive, *slots, self.mean, self.scale, CLIP, features.names
        )

    def include(self, sample: np.ndarray, peers: Peers) -> None:
        """Count `[row, width]`, whose rows are in a random order."""
        sample, rows = sample.astype(np.float64), len(sample)
        if not np.isfinite(sample).all():
            raise ValueError("an observation or a state is not finite")
        if not (total := float(peers.sum(rows))):
            return
        count, mean, variance, gaps, log_gap, last_reach = self.moments
        if not self.has_measured:
            mean[:] = peers.sum(np.median(sample, 0) * (rows / total) if rows else mean)
        deviations = sample - mean
        apart = np.abs(deviations[: rows // 2] - deviations[rows - rows // 2 :])
        is_equal, far = apart == 0, rows - 1 - rows // 100
        reach = np.partition(np.abs(deviations), far, 0)[far] if rows else 0 * mean
        sums = [(~is_equal).sum(0), np.log(apart + is_equal).sum(0), reach * (rows / total)]
        new_gaps, logs, reach = peers.sum(sums)
        gaps += new_gaps
        log_gap += (logs - new_gaps * log_gap) / np.maximum(gaps, 1)

        # Far values count in full only once they have been common in two samples running.
        usual = np.max([np.sqrt(variance), np.exp(log_gap), np.minimum(reach, last_reach)], 0)
        deviations, last_reach[:] = deviations.clip(-CLIP * usual, CLIP * usual), reach
        shift, squares = peers.sum([deviations.sum(0), np.square(deviations).sum(0)])
        variance[:] = (variance * count + squares) / (count + total)
        count += total
        mean += shift / count
        variance[:] = np.maximum(variance - (shift / count) ** 2, 0)
        self._refresh()

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(self.moments)

    def set_extra_state(self, state: Tensor) -> None:
        self.moments[:] = state.numpy(force=True)
        self._refresh()

    def _refresh(self) -> None:
        _, mean, variance, _, log_gap, _ = self.moments
        spread = np.maximum(np.sqrt(variance), _LEAST_SPREAD * np.exp(log_gap))
        self.mean, self.scale = mean.copy(), 1 / np.maximum(spread, 1e-30)
