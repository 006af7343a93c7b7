"""A picture's best weights over fixed concepts, exactly and from forward passes alone.

When the weights sum to 1 the unconditional score cancels out of equation 11, and the loss is
`w' G w`, where G holds the inner products of the concepts' residuals.
"""

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from ..diffusion.backend import Conditioning
from ..diffusion.denoiser import Denoiser, add_noise
from ..errors import UserError

NOT_FINITE = (
    "The model produced NaN or infinite values. In half precision this is usually an overflow: "
    "run it in bf16 or fp32. Otherwise the checkpoint or a LoRA is damaged."
)


def residual_grams(
    denoiser: Denoiser,
    latents: Tensor,
    conditioning: Conditioning,
    prompts: Tensor,
    noise: Tensor,
    levels: Tensor,
) -> Tensor:
    """G [N, D, C, C] for N latents, D draws shared by them all, and C prompts of each [N, C].

    It is in float64 on the CPU. The residuals are nearly equal, and what counts is how they differ.
    """
    draws, each = len(levels), prompts.shape[1]
    grams = []
    pairs = torch.arange(len(latents) * draws)
    for chunk in pairs.split(max(1, denoiser.backend.passes_at_once // each)):
        picture, draw = chunk // draws, chunk % draws
        noised = add_noise(denoiser.backend, latents[picture], noise[draw], levels[draw])
        passes = noised[torch.arange(len(chunk)).repeat_interleave(each)]
        scores = denoiser.predict(
            passes.noisy, passes.sigma, conditioning, prompts[picture].flatten()
        )
        residuals = (scores - passes.noise).reshape(len(chunk), each, -1).cpu().double()
        if not residuals.isfinite().all():
            raise UserError(NOT_FINITE)
        grams.append(residuals @ residuals.mT / residuals.shape[-1])
    return torch.cat(grams).view(len(latents), draws, each, each)


def pooled(grams: Tensor) -> Tensor:
    """[..., D, C, C] to [..., C, C], every draw counting the same whatever its noise level."""
    return (grams / grams.diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None]).mean(-3)


def solve_weights(grams: Tensor) -> Tensor:
    """For each G of [N, C, C], the w >= 0 with sum 1 that minimises `w' G w`: [N, C].

    With G = R'R, that is the direction of the x >= 0 that minimises `|Rx|^2 + (sum(x) - 1)^2`.
    """
    values, vectors = torch.linalg.eigh(grams.double())
    roots = (values / values[:, -1:]).nan_to_num().clamp(min=0).sqrt()[..., None] * vectors.mT
    size = grams.shape[-1]
    target = np.r_[np.zeros(size), 1]
    solved = [nnls(np.vstack([root.numpy(), np.ones(size)]), target)[0] for root in roots]
    weights = torch.tensor(np.array(solved)).view(-1, size)
    return (weights / weights.sum(1, keepdim=True)).float()
