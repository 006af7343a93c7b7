"""Equation 5 with weights: u + sum_k w_k (c_k - u).

The sum is affine in the predictions, so it holds alike for noise, velocity and denoised latents.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch import Tensor

from ...diffusion.backend import Prompt
from .regions import Region, fitted_mask

ALL_STEPS = (0.0, 1.0)


@dataclass(frozen=True, eq=False)
class Term:
    prompt: Prompt
    weight: float = 1.0
    perpendicular: bool = False
    mask: Region | None = None
    steps: tuple[float, float] = ALL_STEPS  # shares of the noise schedule, from pure noise on

    @property
    def confined(self) -> bool:
        return self.mask is not None or self.steps != ALL_STEPS


def compose(base: Tensor, terms: Sequence[Term], predictions: Sequence[Tensor]) -> Tensor:
    """The composed prediction. `base` is u, and every tensor is [B, C, H, W]."""
    guidance, others = torch.zeros_like(base), []
    for term, prediction in zip(terms, predictions, strict=True):
        mask = 1.0 if term.mask is None else fitted_mask(term.mask, base)
        if term.perpendicular:
            others.append((term.weight, prediction - base, mask))
        else:
            guidance += term.weight * mask * (prediction - base)
    return base + guidance + sum(w * orthogonal(d, guidance, mask) for w, d, mask in others)


def orthogonal(vector: Tensor, normal: Tensor, mask: Tensor | float) -> Tensor:
    """The part of each `vector` under the mask that is orthogonal to its `normal` (Perp-Neg)."""
    overlap = (mask * vector * normal).sum((1, 2, 3), keepdim=True)
    length = (mask * normal * normal).sum((1, 2, 3), keepdim=True)
    return mask * (vector - torch.where(length > 0, overlap / length, 0) * normal)


def joined_after(terms: Sequence[Term], share: float) -> list[Term]:
    """Compose over the first `share` of the schedule, then go on with one prompt for all terms.

    One prompt cannot subtract, so negative terms just stop. Confined terms stay as they are.
    """
    free = [term for term in terms if not term.confined]
    wanted = [term for term in free if term.weight > 0]
    if share >= 1 or len(free) < 2 or not wanted:
        return list(terms)
    prompt = [part for term in wanted for part in (", ", *term.prompt)][1:]
    joined = Term(prompt, fmean(term.weight for term in wanted), steps=(share, 1.0))
    early = [term if term.confined else replace(term, steps=(0.0, share)) for term in terms]
    return [*early, joined]
