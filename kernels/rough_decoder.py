"""A linear stand-in for a VAE's decoder, fitted in moments from pictures and their latents.

It is cheap to differentiate, needs no weights of its own, and so exists for every VAE.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .pictures import resized

LEAST_RIDGE = 1e-9  # for latents that do not vary


@dataclass(frozen=True, eq=False)
class RoughDecoder:
    """A cell's `patch` x `patch` pixels are an affine function of the cells within `reach`."""

    weight: Tensor  # [C (2 reach + 1)² + 1, 3 patch²], whose last row is the bias
    patch: int
    reach: int

    @classmethod
    def fitted(
        cls,
        latents: Iterable[Tensor],
        pictures: Iterable[Tensor],
        patch: int = 1,
        reach: int = 0,
        ridge: float = 1e-6,
    ) -> "RoughDecoder":
        """From latents [C, h, w] and their pictures of any sizes, one pair at a time.

        `ridge` is a share of the inputs' mean variance.
        """
        gram = moments = torch.zeros((), dtype=torch.float64)
        for latent, picture in zip(latents, pictures, strict=True):
            pixels = resized(picture, *(patch * side for side in latent.shape[1:]))
            x = _inputs(latent[None], reach)[0].double()
            gram = gram + x.T @ x
            moments = moments + x.T @ F.pixel_unshuffle(pixels, patch).flatten(1).T.double()
        spreads = (gram.diagonal() - gram[-1] ** 2 / gram[-1, -1])[:-1]
        gram.diagonal()[:-1] += ridge * spreads.mean() + LEAST_RIDGE * gram[-1, -1]
        return cls(torch.linalg.solve(gram, moments).float(), patch, reach)

    def __call__(self, latents: Tensor) -> Tensor:
        """[B, C, h, w] to pictures [B, 3, patch h, patch w], not clamped."""
        patches = (_inputs(latents, self.reach) @ self.weight).mT
        return F.pixel_shuffle(patches.unflatten(2, latents.shape[2:]), self.patch)


def _inputs(latents: Tensor, reach: int) -> Tensor:
    """[B, C, h, w] to [B, h w, K]: each cell's surroundings, and a 1."""
    cells = F.unfold(F.pad(latents, [reach] * 4, mode="replicate"), 2 * reach + 1).mT
    return F.pad(cells, (0, 1), value=1)
