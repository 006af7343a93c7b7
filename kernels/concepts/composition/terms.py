"""Equation 5 with weights: u + sum_k w_k (c_k - u).

The sum is affine in the predictions, so it holds alike for noise, velocity and denoised latents.

A term with LoRAs or an area has a negative of its own: u_k, predicted with those LoRAs and in that
area. Guidance amplifies only c_k - u_k. What they do to every prompt, u_k - u, is added once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from ...diffusion.backend import Prompt, loras_in
from ...diffusion.lora import Lora
from ..concept import Concept
from .regions import Area, Region, fitted_mask

ALL_STEPS = (0.0, 1.0)
ROUNDING = 1e-6  # what is left of weights that cancel


class Adaptation(NamedTuple):
    """How a term's pass differs from the negative's, apart from its text."""

    loras: frozenset[Lora]
    area: Area | None


PLAIN = Adaptation(frozenset(), None)


@dataclass(frozen=True, eq=False)
class Term:
    prompt: Prompt
    weight: float = 1.0
    perpendicular: bool = False
    mask: Region | None = None
    steps: tuple[float, float] = ALL_STEPS  # shares of the noise schedule, from pure noise on
    concepts: tuple[Concept, ...] = ()  # those that it names

    @property
    def loras(self) -> frozenset[Lora]:
        return frozenset(loras_in(self.prompt))

    @property
    def adaptation(self) -> Adaptation:
        return Adaptation(self.loras, self.mask if isinstance(self.mask, Area) else None)

    @property
    def confined(self) -> bool:
        return self.mask is not None or self.steps != ALL_STEPS


def adapted_negative(
    plain: Tensor, terms: Sequence[Term], adapted: Mapping[Adaptation, Tensor]
) -> Tensor:
    """u, moved towards each u_k of `adapted` by the weight of the terms that it belongs to."""
    total = plain
    for adaptation, own in adapted.items():
        total = total + _share(_weights(terms, adaptation, own)) * (own - plain)
    return total


def needed_negatives(terms: Sequence[Term], latents: Tensor, guided: bool) -> set[Adaptation]:
    """Which of u and the u_k count. The others cancel, as where the weights add up to 1.

    A `guided` sampler, one whose cfg is not 1, also needs those of `adapted_negative`.
    """
    adaptations = {PLAIN, *(term.adaptation for term in terms)}
    if any(term.perpendicular for term in terms):
        return adaptations
    weights = {each: _weights(terms, each, latents) for each in adaptations}
    shares = {each: _share(own) for each, own in weights.items() if each != PLAIN}
    shares[PLAIN] = fitted_mask(None, latents) - sum(shares.values())
    return {
        each
        for each, share in shares.items()
        if (share - weights[each].sum(0)).abs().max() > ROUNDING
        or (guided and share.abs().max() > ROUNDING)
    }


def _weights(terms: Sequence[Term], adaptation: Adaptation, latents: Tensor) -> Tensor:
    """Of each term with that adaptation at each place, [K, B, 1, ...]."""
    alike = (term for term in terms if term.adaptation == adaptation)
    weights = [term.weight * fitted_mask(term.mask, latents) for term in alike]
    return torch.stack(weights or [0 * fitted_mask(None, latents)])


def _share(weights: Tensor) -> Tensor:
    """Their sum up to 1. Negative terms count only as far as that is not reached."""
    towards, away = weights.relu().sum(0).clamp(max=1), (-weights).relu().sum(0).clamp(max=1)
    return towards - (1 - towards) * away


def compose(base: Tensor, terms: Sequence[Term], differences: Sequence[Tensor]) -> Tensor:
    """The composed prediction, from u and each term's c_k - u. Every tensor is [B, C, ...]."""
    guidance, others = torch.zeros_like(base), []
    for term, difference in zip(terms, differences, strict=True):
        mask = 1.0 if term.mask is None else fitted_mask(term.mask, base)
        if term.perpendicular:
            others.append((term.weight, difference, mask))
        else:
            guidance += term.weight * mask * difference
    return base + guidance + sum(w * orthogonal(d, guidance, mask) for w, d, mask in others)


def orthogonal(vector: Tensor, normal: Tensor, mask: Tensor | float) -> Tensor:
    """The part of each `vector` under the mask that is orthogonal to its `normal` (Perp-Neg)."""
    within = tuple(range(1, vector.ndim))
    overlap = (mask * vector * normal).sum(within, keepdim=True)
    length = (mask * normal * normal).sum(within, keepdim=True)
    return mask * (vector - torch.where(length > 0, overlap / length, 0) * normal)


def joined_after(terms: Sequence[Term], share: float) -> list[Term]:
    """Compose over the first `share` of the schedule, then go on with one prompt for all terms.

    One prompt cannot subtract, so negative terms just stop. Confined terms stay as they are, and so
    do those with LoRAs, which would mix.
    """
    free = [term for term in terms if not (term.confined or term.loras)]
    wanted = [term for term in free if term.weight > 0]
    if share >= 1 or len(free) < 2 or not wanted:
        return list(terms)
    prompt = [part for term in wanted for part in (", ", *term.prompt)][1:]
    joined = Term(prompt, fmean(term.weight for term in wanted), steps=(share, 1.0))
    early = [replace(term, steps=(0.0, share)) if term in free else term for term in terms]
    return [*early, joined]
