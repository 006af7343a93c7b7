"""How near the outputs have come to each input, and what to do about one that they have missed."""

import torch
from torch import Tensor

from .mmd import BLOCK
from .similarity import Similarity

MISSED = 0.2  # of a random sample's squared distance. A GAN's own pictures end far below it
SPANNING = 512  # samples of the pool, at the most
JITTER = 1e-4  # of the kernel's diagonal, as the linear kernel's matrix may be singular


class Reach:
    """Distances are squared, in the kernel's space, and over the median one to the pool."""

    def __init__(self, similarity: Similarity, inputs: Tensor, pool: Tensor) -> None:
        """Features [m, F] and [C, F]."""
        self.similarity, self.inputs, self.pool = similarity, inputs, pool
        self.to_pool = self._squared(pool)
        self.usual = self.to_pool.median(1, keepdim=True).values

    def distances(self, outputs: Tensor) -> Tensor:
        """[m, n], to features [n, F]."""
        return self._squared(outputs) / self.usual

    def restarts(self, outputs: Tensor, owed: Tensor, attempt: int) -> dict[int, int]:
        """Which outputs should start again, each from which of the pool.

        An input that is `owed` [m] an output of its own, and was missed, gets the nearest of those
        that serve no input. Its nearest sample has had a turn, and so have `attempt - 1` more.
        """
        distances, fresh = self.distances(outputs), {}
        free = distances.amin(0) > MISSED
        for missed in (owed & (distances.amin(1) > MISSED)).nonzero().flatten().tolist():
            if free.any() and attempt < len(self.pool):
                output = int(distances[missed].where(free, torch.inf).argmin())
                fresh[output], free[output] = int(self.to_pool[missed].argsort()[attempt]), False
        return fresh

    def beyond(self, outputs: Tensor, owed: Tensor) -> Tensor:
        """Whether each input was missed, though it was owed an output or is unlike any sample."""
        return (self.distances(outputs).amin(1) > MISSED) & (owed | self._novel())

    def _novel(self) -> Tensor:
        """Farther from the span of the pool than any of the pool is from that of the rest."""
        pool = self.pool[:SPANNING]
        gram = self.similarity(pool, pool)
        inverse = (gram + JITTER * gram.diagonal().mean() * torch.eye(len(pool))).inverse()
        across = torch.cat([self.similarity(block, pool) for block in self.inputs.split(BLOCK)])
        residuals = self._own(self.inputs) - (across @ inverse * across).sum(1)
        return residuals > (1 / inverse.diagonal()).max()

    def _squared(self, features: Tensor) -> Tensor:
        across = torch.cat([self.similarity(each, features) for each in self.inputs.split(BLOCK)])
        return self._own(self.inputs)[:, None] + self._own(features) - 2 * across

    def _own(self, features: Tensor) -> Tensor:
        blocks = features[:, None].split(BLOCK)
        return torch.cat([self.similarity(block, block) for block in blocks]).flatten()
