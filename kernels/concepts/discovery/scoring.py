"""Ask the diffusion model how well concepts, or words, explain the pictures."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...diffusion.backend import Prompt
from ...diffusion.denoiser import Denoiser
from ...diffusion.noise import NoiseRange
from ...progress import Observer, Progress
from ...rng import generator_for
from ...workers import Workers
from ..weights import pooled, residual_grams
from .dataset import CHUNK
from .regrouping import best_weights, candidates_of

DRAWS, LEVELS = 12, NoiseRange(0.73, -3.73)
PICTURES_FOR_WORDS = 4  # of each concept


@dataclass(frozen=True)
class Scorer:
    denoiser: Denoiser
    latents: Tensor  # [E, C, H, W]
    seed: int
    workers: Workers
    observe: Observer
    draws: int = DRAWS  # in pairs of opposite noise, which cancels some of its effect
    levels: NoiseRange = LEVELS

    def weights(
        self, prompts: Sequence[Prompt], prior: Tensor, rivals: Sequence[Sequence[int]], stage: str
    ) -> Tensor:
        """The best weights [E, K] of the pictures that have a prior. The others get none."""
        weights, rows = torch.zeros_like(prior), prior.any(1).nonzero()[:, 0]
        if len(rows):
            grams = self._grams(prompts, rows, candidates_of(prior[rows]), stage)
            weights[rows] = best_weights(grams, prior[rows], rivals)
        return weights

    def losses(self, prompts: Sequence[Prompt], rows: Tensor, stage: str) -> Tensor:
        """[R, P] for some rows of the latents, each on a scale of about 1."""
        every = torch.arange(len(prompts)).expand(len(rows), -1)
        return self._grams(prompts, rows, every, stage).diagonal(dim1=1, dim2=2).contiguous()

    def gains(self, prompts: Sequence[Prompt], generic: Prompt, weights: Tensor) -> Tensor:
        """How much better than `generic` each prompt explains each concept's pictures: [K, P]."""
        some = torch.zeros_like(weights, dtype=torch.float64)
        for concept, own in enumerate(weights.T):
            spread = own.nonzero()[:, 0].tensor_split(PICTURES_FOR_WORDS)
            some[torch.cat([part[:1] for part in spread]), concept] = 1
        rows = some.any(1).nonzero()[:, 0]
        each = self.losses([*prompts, generic], rows, "Trying the words")
        losses = F.normalize(some[rows].T, p=1) @ each.log()
        return losses[:, -1:] - losses[:, :-1]

    @torch.no_grad()
    def _grams(
        self, prompts: Sequence[Prompt], rows: Tensor, candidates: Tensor, stage: str
    ) -> Tensor:
        """[R, C, C] for some rows of the latents, and C prompts of each [R, C]."""
        denoiser, generator = self.denoiser, generator_for(self.seed, "weights")
        half = torch.randn(self.draws // 2, *self.latents.shape[1:], generator=generator)
        noise, levels = (
            torch.cat([half, -half]),
            self.levels.draw(len(half), generator).repeat(2),
        )
        conditioning = denoiser.backend.encode_prompts(prompts)
        grams = torch.zeros(*candidates.shape, candidates.shape[1], dtype=torch.float64)
        mine, passes = self.workers.share(len(rows)), denoiser.forward
        for done in range(0, len(mine), CHUNK):
            self.observe(Progress(stage, done, len(mine)))
            some = mine[done : done + CHUNK]
            latents = self.latents[rows[some]]
            grams[some] = pooled(
                residual_grams(denoiser, latents, conditioning, candidates[some], noise, levels)
            )
        denoiser.forward = passes + candidates.numel() * self.draws  # by all the workers
        if self.workers.count > 1:  # not every device that works alone has float64
            grams = self.workers.total(grams.to(denoiser.backend.device)).cpu()
        return grams
