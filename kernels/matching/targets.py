"""Share a weighted set of references out among the samples of a batch.

Each sample gets a weighting of its own, around one reference that is drawn by weight. The MMD of a
whole batch would pull a batch of one to the middle of the set, whatever the seed.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

NEIGHBOURS = 4  # in a weighting, at the most
ALIKE = 0.3  # a correlation below which even the nearest neighbour counts for little
GOLDEN, SEEDS = 0x9E3779B97F4A7C15, 2**64  # their ratio is the golden section


class Target(NamedTuple):
    """What one sample is matched to."""

    references: Tensor  # [k]: the indices of the drawn one and its neighbours
    inputs: Tensor  # [k + 1, F]: their features, and the mean of all
    weights: Tensor  # [k + 1], which sum to 1


class Targets:
    def __init__(self, features: Tensor, weights: Tensor) -> None:
        """`features` is [m, F], and `weights` [m] are above 0."""
        self.features, self.mean = features, features.mean(0, keepdim=True)
        directions = F.normalize(features - self.mean)
        self.correlations = (directions @ directions.T).fill_diagonal_(1)
        self.weights, self.order = weights / weights.sum(), _chain(self.correlations)

    def of_batch(self, count: int, seed: int) -> list[Target]:
        return [self.around(reference) for reference in self.drawn(count, seed).tolist()]

    def drawn(self, count: int, seed: int) -> Tensor:
        """Indices [count], by systematic resampling: every share is right to within one sample.

        Like references lie side by side, so that holds for kinds too. Seeds that follow one
        another fall far apart, so it nearly holds for a run of single samples.
        """
        # Never on the border between two shares, where rounding would choose.
        first = (((seed + 1) * GOLDEN % SEEDS >> 32) + 0.5) / 2**32
        places = (first + torch.arange(count, dtype=torch.float64) / count) % 1
        ends = self.weights[self.order].cumsum(0)[:-1].contiguous()
        return self.order[torch.searchsorted(ends, places, right=True)]

    def around(self, reference: int) -> Target:
        """A reference and those most like it, each by its likeness and its weight.

        It counts no more than its nearest neighbour, so that the target is neither of them. But
        a blend is duller than its parts. The mean's negative weight makes up for that, as the MMD's
        repulsion from the rest of a large batch would.
        """
        alike, indices = self.correlations[reference].topk(min(NEIGHBOURS, len(self.weights)))
        alike, indices = alike[alike > 0], indices[alike > 0]
        alike = alike.clamp_max(alike[:2].min().clamp_min(ALIKE)) ** 2
        weights, inputs = F.normalize(alike * self.weights[indices], 1, 0), self.features[indices]
        offsets = (inputs - self.mean).double()
        blend = (weights @ offsets).norm()
        gain = weights @ offsets.norm(dim=1) / blend if blend else torch.ones_like(blend)
        weights = torch.cat([gain * weights, 1 - gain[None]])
        return Target(indices, torch.cat([inputs, self.mean]), weights)


def _chain(correlations: Tensor) -> Tensor:
    """An order in which each is followed by the most alike of those that are left."""
    order, left = [0], torch.ones(len(correlations), dtype=torch.bool)
    for _ in range(len(correlations) - 1):
        left[order[-1]] = False
        order.append(int(correlations[order[-1]].where(left, -torch.inf).argmax()))
    return torch.tensor(order)
