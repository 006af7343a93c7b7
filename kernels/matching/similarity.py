"""Kernels on extracted features: equation 6 of the paper, K(x, y) = k(E(x), E(y))."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

TINY = 1e-12  # a squared distance below this is rounding


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """[..., A, F] and [..., B, F] to [..., A, B]."""
    norms = a.norm(dim=-1)[..., :, None] ** 2 + b.norm(dim=-1)[..., None, :] ** 2
    return (norms - 2 * a @ b.mT).clamp_min(0)


def inverse_multiquadric(a: Tensor, b: Tensor) -> Tensor:
    return (1 + squared_distances(a, b)).rsqrt()


def gaussian(a: Tensor, b: Tensor) -> Tensor:
    return (-squared_distances(a, b) / 2).exp()


def laplacian(a: Tensor, b: Tensor) -> Tensor:
    # The root has no finite slope at 0, where every point meets itself.
    return (-squared_distances(a, b).clamp_min(TINY).sqrt()).exp()


def linear(a: Tensor, b: Tensor) -> Tensor:
    return a @ b.mT


def polynomial(a: Tensor, b: Tensor) -> Tensor:
    return (1 + a @ b.mT) ** 3


DEFAULT_KERNEL = "inverse multiquadric"
# Each has a width of 1. The features are scaled to suit.
KERNELS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    DEFAULT_KERNEL: inverse_multiquadric,
    "gaussian": gaussian,
    "laplacian": laplacian,
    "linear": linear,
    "polynomial": polynomial,
}


@dataclass(frozen=True, eq=False)
class Similarity:
    """A weighted sum of one kernel for each extractor, whose features lie side by side.

    Every extractor has its own width, so its share means the same whatever its scale.
    """

    kernel: str
    sizes: Sequence[int]
    shares: Sequence[float]
    widths: Sequence[float]
    centre: Tensor  # [F]

    @classmethod
    def fitted(
        cls,
        kernel: str,
        shares: Sequence[float],
        inputs: Sequence[Tensor],
        samples: Sequence[Tensor],
        stretch: float = 1,
    ) -> "Similarity":
        """Each width is `stretch` median distances from an input [m, F] to a sample [C, F].

        That exists for a single input too, and is never so small that the GAN is out of reach.
        """
        medians = [
            float(squared_distances(x.double(), y.double()).median().sqrt())
            for x, y in zip(inputs, samples, strict=True)
        ]
        widths = [stretch * (median or 1) for median in medians]
        centre = torch.cat([y.mean(0) for y in samples]).double()
        return cls(kernel, [y.shape[1] for y in samples], shares, widths, centre)

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """Features [..., A, F] and [..., B, F] to [..., A, B], in float64."""
        return self.between(self.scaled(a), self.scaled(b))

    def scaled(self, features: Tensor) -> list[Tensor]:
        """Each extractor's part of the features, centred and in units of its width."""
        parts = (features - self.centre).split(list(self.sizes), -1)
        return [part / width for part, width in zip(parts, self.widths, strict=True)]

    def between(self, a: Sequence[Tensor], b: Sequence[Tensor]) -> Tensor:
        """The similarity of features that are already `scaled`."""
        kernel = KERNELS[self.kernel]
        terms = [share * kernel(x, y) for share, x, y in zip(self.shares, a, b, strict=True)]
        return torch.stack(terms).sum(0)
