"""Algorithm 1 of Liu et al. (2023): a batch, its loss, and the gradient in micro-batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...diffusion.backend import Conditioning, Prompt, Vectors
from ...diffusion.buckets import by_shape
from ...diffusion.denoiser import Denoiser, add_noise
from ...workers import Workers
from ..prompts import fill
from .dataset import Dataset, Example
from .settings import Recipe


@dataclass(frozen=True)
class Batch:
    rows: Tensor  # [B], of the data set and the weights
    examples: Sequence[Example]
    noise: Sequence[Tensor]  # [C, h, w], in each example's shape
    levels: Tensor  # [B]
    needed: Tensor  # bool [B, K + 1]: the scores to compute; the last is the unconditional one
    templates: Sequence[str]  # one for each concept

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, some: Tensor) -> "Batch":
        examples, noise = [self.examples[i] for i in some], [self.noise[i] for i in some]
        rows, levels, needed = self.rows[some], self.levels[some], self.needed[some]
        return Batch(rows, examples, noise, levels, needed, self.templates)

    @property
    def passes(self) -> int:
        return int(self.needed.sum())

    def prompts(self, concepts: Sequence[Vectors]) -> list[Prompt]:
        filled = [fill(*pair) for pair in zip(self.templates, concepts, strict=True)]
        return [*filled, ""] if self.needed[:, -1].any() else filled

    def micro_batches(self, passes: int) -> Iterator["Batch"]:
        """Each of one bucket, and of so many passes at most unless a single picture needs more."""
        size = max(1, passes // int(self.needed.sum(1).max()))
        for bucket in by_shape([example.latent for example in self.examples]):
            yield from (self[some] for some in torch.tensor(bucket).split(size))


def draw_batch(
    dataset: Dataset,
    weights: Tensor,
    recipe: Recipe,
    templates: Sequence[Sequence[str]],
    generator: torch.Generator,
) -> Batch:
    """Lines 3 and 4: pictures, noise and its levels. Each concept also draws a template."""

    def some_of(rows: Tensor) -> Tensor:
        shuffled = rows[torch.randperm(len(rows), generator=generator)]
        return shuffled[torch.arange(recipe.batch_size) % len(rows)]

    fixed, weights = recipe.weights == "fixed", weights.detach().cpu()
    needed = weights > 0 if fixed else torch.ones(weights.shape, dtype=torch.bool)
    pools = [own.nonzero()[:, 0] for own in (needed.T if fixed else needed.T[:1]) if own.any()]
    rows = torch.cat([some_of(pool) for pool in pools])
    levels = torch.cat([recipe.levels.draw(recipe.batch_size, generator) for _ in pools])
    views = torch.randint(len(dataset.views[0]), rows.shape, generator=generator)
    examples = [dataset.views[row][view] for row, view in zip(rows, views, strict=True)]
    noise = [torch.randn(example.latent.shape, generator=generator) for example in examples]
    sum_to_one = weights[rows].sum(1, keepdim=True).isclose(torch.ones(()))
    needed = torch.cat([needed[rows], ~sum_to_one | (recipe.weights == "free")], dim=1)
    chosen = [own[int(torch.randint(len(own), (), generator=generator))] for own in templates]
    return Batch(rows, examples, noise, levels, needed, chosen)


def losses(denoiser: Denoiser, batch: Batch, conditioning: Conditioning, weights: Tensor) -> Tensor:
    """Lines 5 to 9, for each picture of one bucket: `|e - (e_u + sum_k w_k (e_k - e_u))|^2` [B].

    That is `sum_k w_k e_k + (1 - sum_k w_k) e_u`, so a score whose factor is 0 needs no pass.
    """
    # x_t: the pictures, with noise e on them
    latents = [example.latent for example in batch.examples]
    noised = add_noise(denoiser.backend, latents, torch.stack(list(batch.noise)), batch.levels)

    # e_k and e_u: the model's scores, given each concept and given none
    picture, prompt = batch.needed.nonzero().T
    passes = noised[picture]
    scores = denoiser.trace(passes.noisy, passes.sigma, conditioning, prompt, passes.sizes)

    # Equation 11: their composition by each picture's weights
    w = weights[batch.rows]
    factors = torch.cat([w, 1 - w.sum(1, keepdim=True)], dim=1)
    belongs = (picture == torch.arange(len(batch))[:, None]).to(w.device)
    composed = (belongs * factors[picture, prompt]) @ scores.flatten(1)

    # The squared error
    noise = noised.noise
    masks = torch.stack([example.mask for example in batch.examples]).to(noise.device)
    return (masks * (noise - composed.view_as(noise)).square()).mean((1, 2, 3))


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
    if not len(mine := batch[workers.share(len(batch))]):
        return total
    with torch.set_grad_enabled(backward):
        encoded = backend.encode_prompts(batch.prompts(concepts))
        gathered = Conditioning(
            {k: v.detach().requires_grad_(backward) for k, v in encoded.items()}
        )
        for some in mine.micro_batches(backend.passes_at_once):
            errors = losses(denoiser, some, gathered, weights)
            loss = (errors.log() if recipe.log_loss else errors).sum()
            total += loss.detach()
            if loss_scale is not None:
                (loss * loss_scale).backward()
        if backward:
            torch.autograd.backward(list(encoded.values()), [v.grad for v in gathered.values()])
    return total
