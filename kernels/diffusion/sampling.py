"""Pictures of prompts, for previews and sheets."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ..progress import Observer, Progress, unobserved
from .backend import Prompt, Sampling, loras_in
from .denoiser import Denoiser, sigma_at
from .noise import EVERY_LEVEL


@torch.no_grad()
def sample(
    denoiser: Denoiser,
    prompts: Sequence[Prompt],
    noise: Tensor,
    sampling: Sampling,
    observe: Observer = unobserved,
) -> Tensor:
    """DDIM with classifier-free guidance. Each prompt gets every noise [S, ...]: [P, S, ...].

    On a flow model these are Euler's steps.
    A prompt's LoRAs act on its unconditional pass too, as they do in a model that has loaded them.
    """
    backend, steps = denoiser.backend, sampling.steps
    guided = sampling.cfg != 1 and not sampling.embedded
    empty: list[Prompt] = [["", *loras_in(prompt)] for prompt in prompts] if guided else []
    conditioning = backend.encode_prompts([*prompts, *empty])
    conditioning.guidance = sampling.cfg if sampling.embedded else 1
    rows = torch.arange(len(prompts) + len(empty)).repeat_interleave(len(noise))
    # Pure noise stands only for the model's greatest sigma, which with zero terminal SNR is huge.
    between = sigma_at(backend, EVERY_LEVEL.at(torch.linspace(1, 0, steps + 1)[1:-1]))
    sigmas = [float(backend.sigmas[-1]), *between.tolist(), 0.0]
    x = noise.repeat(len(prompts), 1, 1, 1).to(backend.device) * (1 + sigmas[0] ** 2) ** 0.5
    for step, (sigma, following) in enumerate(pairwise(sigmas)):
        observe(Progress("Sampling", step, steps))
        scores = denoiser.predict(
            x.repeat(1 + guided, 1, 1, 1), x.new_full(rows.shape, sigma), conditioning, rows
        )
        if guided:
            conditional, unconditional = scores.chunk(2)
            scores = unconditional.lerp(conditional, sampling.cfg)
        x = x + (following - sigma) * scores
    return x.cpu().unflatten(0, (len(prompts), len(noise)))
