"""What the search descends: each weighting's MMD², and a pull towards the prior's middle."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .chunks import chunk_size, loss_and_gradient
from .mmd import Discrepancy
from .spaces import Space


class Objective:
    """The losses [P] of points [P, n, ...], and their gradient.

    A loss is MMD² (1 + prior drift²). So a picture that the GAN can draw is still found exactly,
    while for any other, a little of the match is given up for a latent where the GAN draws well.
    """

    def __init__(
        self,
        features: Callable[[Tensor], Tensor],
        discrepancy: Discrepancy,
        space: Space,
        prior: float,
        start: Tensor,
        memory: int,
    ) -> None:
        self.features, self.discrepancy, self.space, self.prior = (
            features,
            discrepancy,
            space,
            prior,
        )
        self.chunk = total = math.prod(start.shape[:2])
        if total > 1:
            self.chunk = min(total, chunk_size(features, start[0, 0], memory))

    def __call__(self, points: Tensor) -> tuple[Tensor, Tensor]:
        # Weightings do not interact, so only one that is larger than a chunk needs two passes.
        together = max(1, self.chunk // points.shape[1])
        results = [
            self._mmd2(points, slice(first, first + together))
            for first in range(0, len(points), together)
        ]
        mmd2, slopes = map(torch.cat, zip(*results, strict=True))
        free = points.detach().requires_grad_()
        factors = 1 + self.prior * self.space.drift(free).square().flatten(1).mean(1)
        [pull] = torch.autograd.grad(factors, free, mmd2.float())
        scaled = slopes.view(len(points), -1) * factors.detach()[:, None]
        return mmd2 * factors.detach(), scaled.view_as(points) + pull

    def _mmd2(self, points: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        def loss(features: Tensor) -> Tensor:
            return self.discrepancy(features.unflatten(0, (-1, points.shape[1])), rows)

        return loss_and_gradient(loss, self.features, points[rows].flatten(0, 1), self.chunk)
