"""Noise levels, as the logarithm of the signal-to-noise ratio, which no schedule changes.

A backend's latents have about unit variance, so `latent + sigma * noise` has a log-SNR of
`-2 log(sigma)`. A backend may have a level stand for more noise, where its latents need that.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..rng import stratified


def _stable_diffusions_levels(steps: int = 1000) -> Tensor:
    betas = torch.linspace(0.00085**0.5, 0.012**0.5, steps, dtype=torch.float64) ** 2
    return (1 - betas).cumprod(0).logit()


REFERENCE = _stable_diffusions_levels()  # from 7.07 down to -5.36


@dataclass(frozen=True)
class NoiseRange:
    """The levels from a log-SNR of `cleanest` down to one of `noisiest`.

    On every model they are spread as the timesteps of Stable Diffusion's own schedule are.
    """

    cleanest: float = math.inf
    noisiest: float = -math.inf

    def at(self, shares: Tensor) -> Tensor:
        """The levels that lie those shares of the way from its cleanest (0) to its noisiest (1)."""
        steps = len(REFERENCE)
        low, high = (int((end < REFERENCE).sum()) / steps for end in (self.cleanest, self.noisiest))
        return REFERENCE[((low + (high - low) * shares) * steps).long().clamp(max=steps - 1)]

    @property
    def middle(self) -> Tensor:
        return self.at(torch.tensor(0.5))

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """One from each of `count` equal parts of it, with rising noise."""
        return self.at(stratified(count, 0, 1, generator))


EVERY_LEVEL = NoiseRange()
# Where a prompt is learned: 15% to 95% of Stable Diffusion's schedule. At the cleanest levels it
# changes next to nothing, and at the noisiest there is no picture to learn from.
TRAINING = NoiseRange(1.58, -4.78)
# Where prompts are told apart. With less noise the picture gives the noise away, and with more
# little of the picture is left.
SCORING = NoiseRange(-0.3, -4.24)
