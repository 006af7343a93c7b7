"""The loss of Algorithm 1, and its gradient in micro-batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...diffusion.backend import Backend, Conditioning, Prompt
from ...diffusion.denoiser import Denoiser, Noised, add_noise
from ...workers import Workers
from ..concept import Vectors
from ..prompts import fill
from .dataset import Examples
from .settings import Recipe


@dataclass(frozen=True)
class Batch:
    pictures: Tensor  # [B], rows of the weights
    noised: Noised
    needed: Tensor  # bool [B, K + 1]: the scores to compute; the last is the unconditional one
    templates: Sequence[str]  # one for each concept
    masks: Tensor  # [B, 1, H, W], or [B, 1, 1, 1] where the loss counts everywhere

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, rows: Tensor) -> "Batch":
        return Batch(
            self.pictures[rows],
            self.noised[rows],
            self.needed[rows],
            self.templates,
            self.masks[rows],
        )

    @property
    def passes(self) -> int:
        return int(self.needed.sum())

    def prompts(self, concepts: Sequence[Vectors]) -> list[Prompt]:
        filled = [fill(*pair) for pair in zip(self.templates, concepts, strict=True)]
        return [*filled, ""] if self.needed[:, -1].any() else filled


def draw_batch(
    backend: Backend,
    examples: Examples,
    weights: Tensor,
    recipe: Recipe,
    templates: Sequence[Sequence[str]],
    generator: torch.Generator,
) -> Batch:
    """Random pictures, flips and noise, and one of each concept's `templates`."""
    sparse, weights = recipe.weights == "fixed", weights.detach().cpu()
    needed = weights > 0 if sparse else torch.ones(weights.shape, dtype=torch.bool)
    pools = [row.nonzero()[:, 0] for row in (needed.T if sparse else needed.T[:1]) if row.any()]
    pictures = torch.cat([examples.drawn(own, recipe.pictures, needed, generator) for own in pools])
    levels = torch.cat([recipe.levels.draw(recipe.pictures, generator) for _ in pools])
    flips = torch.randint(examples.latents.shape[1], pictures.shape, generator=generator)
    clean = examples.latents[pictures, flips]
    masks = (
        torch.ones(len(clean), 1, 1, 1)
        if examples.masks is None
        else examples.masks[pictures, flips]
    )
    noise = torch.randn(clean.shape, generator=generator)
    sum_to_one = weights[pictures].sum(1, keepdim=True).isclose(torch.ones(()))
    unconditional = ~sum_to_one | (recipe.weights == "free")
    return Batch(
        pictures,
        add_noise(backend, clean, noise, levels),
        torch.cat([needed[pictures], unconditional], dim=1),
        [own[int(torch.randint(len(own), (), generator=generator))] for own in templates],
        masks.to(backend.device),
    )


def losses(
    denoiser: Denoiser, batch: Batch, conditioning: Conditioning, weights: Tensor, recipe: Recipe
) -> Tensor:
    """Lines 6 to 9 of Algorithm 1, for each picture: [B].

    Equation 11 is `sum_k w_k e_k + (1 - sum_k w_k) e_unconditional`, so a score whose factor is
    0 needs no pass.
    """
    w = weights[batch.pictures]
    factors = torch.cat([w, 1 - w.sum(1, keepdim=True)], dim=1)
    picture, prompt = batch.needed.nonzero().T
    passes = batch.noised[picture]
    scores = denoiser.trace(passes.noisy, passes.sigma, conditioning, prompt)
    belongs = (picture == torch.arange(len(batch))[:, None]).to(w.device)
    composed = (belongs * factors[picture, prompt]) @ scores.flatten(1)
    noise = batch.noised.noise
    errors = (batch.masks * (noise - composed.view_as(noise)).square()).mean((1, 2, 3))
    return errors.log() if recipe.log_loss else errors


def total_loss(
    denoiser: Denoiser,
    batch: Batch,
    concepts: Sequence[Vectors],
    weights: Tensor,
    recipe: Recipe,
    workers: Workers,
    loss_scale: float | None = None,
) -> Tensor:
    """This worker's part of the batch's summed loss.

    With a `loss_scale`, that multiple of its gradient is added to the concepts and the weights.
    Each prompt is encoded once, and its gradient is gathered over the micro-batches first.
    """
    backend, backward = denoiser.backend, loss_scale is not None
    total = torch.zeros((), device=backend.device)
    mine = workers.share(len(batch))
    if not len(mine):
        return total
    with torch.set_grad_enabled(backward):
        encoded = backend.encode_prompts(batch.prompts(concepts))
        gathered = {key: value.detach().requires_grad_(backward) for key, value in encoded.items()}
        for rows in mine.split(max(1, backend.passes_at_once // int(batch.needed.sum(1).max()))):
            loss = losses(denoiser, batch[rows], gathered, weights, recipe).sum()
            total += loss.detach()
            if loss_scale is not None:
                (loss * loss_scale).backward()
        if backward:
            torch.autograd.backward(list(encoded.values()), [v.grad for v in gathered.values()])
    return total
