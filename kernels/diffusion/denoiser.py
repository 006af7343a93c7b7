"""Passes of the denoiser, in micro-batches that fit, and counted."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .backend import Backend, Conditioning
from .buckets import Latent

BACKWARD_COST = 1.08  # of a forward pass, by SD1.5's FLOP counts with frozen weights
NOT_FINITE = (
    "The model produced NaN or infinite values. In half precision this is usually an overflow: "
    "run it in bf16 or fp32. Otherwise the checkpoint or a LoRA is damaged."
)


@dataclass(frozen=True)
class Noised:
    """Latents of one shape with known noise on them: lines 3 to 5 of Algorithm 1.

    A batch may be large, so it stays where it was drawn. Only the rows that are read
    go to the device.
    """

    _latents: Tensor  # [B, C, H, W]
    _noise: Tensor  # [B, C, H, W]
    _sigma: Tensor  # [B]
    sizes: Tensor  # [B, 6], as `Backend.predict_noise` takes them
    device: torch.device

    def __getitem__(self, rows: Tensor) -> "Noised":
        rows = rows.cpu()
        return Noised(
            self._latents[rows], self._noise[rows], self._sigma[rows], self.sizes[rows], self.device
        )

    @property
    def noise(self) -> Tensor:
        return self._noise.to(self.device)

    @property
    def sigma(self) -> Tensor:
        return self._sigma.to(self.device)

    @property
    def noisy(self) -> Tensor:
        return self._latents.to(self.device) + self.sigma.view(-1, 1, 1, 1) * self.noise


def sigma_at(backend: Backend, levels: Tensor) -> Tensor:
    """The nearest to those levels. A model is only asked about the sigmas of its own schedule."""
    return backend.sigmas[(levels[:, None] - backend.levels).abs().argmin(1)]


def add_noise(backend: Backend, latents: Sequence[Latent], noise: Tensor, levels: Tensor) -> Noised:
    values = torch.stack([latent.values for latent in latents])
    sizes = torch.tensor([latent.bucket.sizes for latent in latents])
    return Noised(values, noise, sigma_at(backend, levels), sizes, backend.device)


@dataclass
class Denoiser:
    backend: Backend
    forward: int = 0
    backward: int = 0

    @property
    def evaluations(self) -> dict[str, int]:
        return {"forward": self.forward, "backward": self.backward}

    @torch.no_grad()
    def predict(
        self,
        noisy: Tensor,
        sigma: Tensor,
        conditioning: Conditioning,
        prompts: Tensor,
        sizes: Tensor | None = None,
    ) -> Tensor:
        """The noise in each `noisy[i]`, given row `prompts[i]` of the conditioning."""
        self.forward += len(prompts)
        return self.backend.within_memory(
            lambda: self.trace(noisy, sigma, conditioning, prompts, sizes)
        )

    def trace(
        self,
        noisy: Tensor,
        sigma: Tensor,
        conditioning: Conditioning,
        prompts: Tensor,
        sizes: Tensor | None = None,
    ) -> Tensor:
        """As `predict`, with gradients. The caller counts the passes and handles lack of memory."""

        def run(rows: slice) -> Tensor:
            chosen = conditioning.rows(prompts[rows])
            own = None if sizes is None else sizes[rows]
            return self.backend.predict_noise(noisy[rows], sigma[rows], chosen, own)

        size = self.backend.passes_at_once
        chunks = [slice(start, start + size) for start in range(0, len(prompts), size)]
        if len(chunks) > 1 and torch.is_grad_enabled():
            # Only one micro-batch's activations fit, so each is computed again for its backward.
            return torch.cat([checkpoint(run, rows, use_reentrant=False) for rows in chunks])
        return torch.cat([run(rows) for rows in chunks])


def cost(evaluations: dict[str, int]) -> int:
    """In forward passes."""
    return round(evaluations["forward"] + BACKWARD_COST * evaluations["backward"])
