"""A linear stand-in for a VAE's decoder, fitted in moments from pictures and their latents.

It is cheap to differentiate, needs no weights of its own, and so exists for every VAE.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

import torch
import torch.nn.functional as F
from torch import Tensor

from ..pictures import resized

PATCH = 8  # pixels a side for each cell of the latent
TINTS = ((1, 0.3, 0.3), (0.3, 1, 0.3), (0.3, 0.3, 1))
RIDGE = 0.3  # of the inputs' mean variance. Less would read much into faint channels


@dataclass(frozen=True, eq=False)
class RoughDecoder:
    """Each patch of pixels is an affine function of the 3 x 3 cells around it."""

    weight: Tensor  # [9 C, 3 PATCH²]
    bias: Tensor

    @classmethod
    def fitted(cls, latents: Sequence[Tensor], pictures: Sequence[Tensor]) -> "RoughDecoder":
        """By ridge regression, from latents [C, h, w] and their pictures of any sizes."""
        patches = (
            F.pixel_unshuffle(resized(picture, *(PATCH * n for n in latent.shape[1:])), PATCH)
            for latent, picture in zip(latents, pictures, strict=True)
        )
        x = torch.cat([_surroundings(latent[None])[0] for latent in latents]).double()
        y = torch.cat([each.flatten(1).T for each in patches]).double()
        centred = x - x.mean(0)
        gram = centred.T @ centred
        gram.diagonal().add_(RIDGE * gram.diagonal().mean())
        weight = torch.linalg.solve(gram, centred.T @ y)
        return cls(weight.float(), (y.mean(0) - x.mean(0) @ weight).float())

    def __call__(self, latents: Tensor) -> Tensor:
        """[B, C, h, w] to pictures [B, 3, PATCH h, PATCH w], not clamped."""
        patches = (_surroundings(latents) @ self.weight + self.bias).mT
        return F.pixel_shuffle(patches.unflatten(2, latents.shape[2:]), PATCH)


def tinted(pictures: Sequence[Tensor]) -> list[Tensor]:
    """Copies to fit on beside the user's pictures, which may lack colours that a sample has."""
    return [
        each * each.new_tensor(tint)[:, None, None] for tint, each in zip(TINTS, cycle(pictures))
    ]


def _surroundings(latents: Tensor) -> Tensor:
    """[B, C, h, w] to [B, h w, 9 C]."""
    return F.unfold(F.pad(latents, [1] * 4, mode="replicate"), 3).mT
