"""The steps of Algorithm 1, and all that they change. One trainer serves every recipe."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...diffusion.backend import Vectors
from ...diffusion.denoiser import NOT_FINITE, Denoiser
from ...errors import UserError
from ...rng import generator_for
from ...workers import ALONE, Workers
from ..concept import Concept
from ..prompts import templates_of
from .dataset import Dataset
from .loss import Batch, draw_batch, total_loss
from .settings import Recipe, Settings

State = Mapping[str, Tensor]  # of a training, on the CPU: enough to go on exactly

VALIDATION_BATCHES = 4  # enough to show a trend, at about 2% of the cost of the steps
LEAST_LOSS_SCALE = 2.0**-10  # a gradient that overflows even then is not fp16's fault


class Trainer:
    """Trains K concepts, and in some recipes the [E, K] weights, on a data set of E rows.

    A step depends only on the seed, its number and `state`, and never on how many are to come.
    So a run that was stopped goes on exactly as if it had not been.
    """

    def __init__(
        self,
        denoiser: Denoiser,
        dataset: Dataset,
        concepts: Sequence[Concept],
        weights: Tensor,
        settings: Settings,
        workers: Workers = ALONE,
    ) -> None:
        self.denoiser, self.dataset, self.workers = denoiser, dataset, workers
        self.settings, self.recipe, self._first = settings, settings.recipe, concepts
        if self.recipe.weights == "fixed":  # a picture that serves two concepts counts for both
            roles = len({concept.role for concept in concepts})
            self.recipe = replace(self.recipe, batch_size=max(1, self.recipe.batch_size // roles))
        backend, norms = denoiser.backend, denoiser.backend.token_norms()

        def own(tensor: Tensor) -> Tensor:
            return tensor.detach().to(backend.device, torch.float32, copy=True)

        def limit(key: str, vectors: Tensor) -> Tensor:
            """A vector that was trained elsewhere keeps its length."""
            return vectors.norm(dim=1, keepdim=True).clamp(min=self.recipe.max_norm * norms[key])

        self.ema = [{k: own(v) for k, v in concept.vectors.items()} for concept in concepts]
        self.parameters = [{k: own(v).requires_grad_() for k, v in c.items()} for c in self.ema]
        self.max_norm = [{k: limit(k, v) for k, v in c.items()} for c in self.ema]
        self.weights = own(weights).requires_grad_(self.recipe.weights != "fixed")
        self.steps = torch.tensor(0)
        # The loss is a mean over a latent's values. This lifts its gradient back to about 1, in the
        # middle of fp16's range. A power of two changes nothing in the other precisions.
        self.loss_scale = torch.tensor(2.0 ** (math.prod(backend.latent_shape).bit_length() - 1))
        self.optimiser = self._adam(norms)
        self.learned = [p for group in self.optimiser.param_groups for p in group["params"]]

    def step(self) -> None:
        """Lines 3 to 12 of Algorithm 1."""
        self.set_gradients(self.draw(self.recipe, "step", int(self.steps)))
        self.optimiser.step()
        self.steps += 1
        self._constrain_and_average()

    def set_gradients(self, batch: Batch) -> float:
        """Give everything learned the gradient of the batch's mean loss, and return that loss.

        If the gradient overflows, the same batch is tried again at a lower scale.
        """

        def attempt() -> Tensor:
            for p in self.learned:
                p.grad = torch.zeros_like(p)
            loss = self._loss(batch, self.parameters, float(self.loss_scale))
            gradients = (p.grad.flatten() / float(self.loss_scale) for p in self.learned)
            return torch.cat([loss[None], *gradients])

        while not (means := self._mean(attempt, batch)).isfinite().all():
            self.loss_scale /= 4
            if self.loss_scale < LEAST_LOSS_SCALE:
                raise UserError(NOT_FINITE)
        loss, *gradients = means.split([1, *(p.numel() for p in self.learned)])
        for p, gradient in zip(self.learned, gradients, strict=True):
            p.grad = gradient.view_as(p)
        self.denoiser.forward += batch.passes
        self.denoiser.backward += batch.passes
        return float(loss)

    def validation_loss(self) -> float:
        """Of the moving average, on one fixed batch. Fresh ones are far too noisy for a trend."""
        larger = replace(self.recipe, batch_size=VALIDATION_BATCHES * self.recipe.batch_size)
        batch = self.draw(larger, "validation")
        loss = self._mean(lambda: self._loss(batch, self.ema)[None], batch)
        self.denoiser.forward += batch.passes
        return float(loss.exp() if self.recipe.log_loss else loss)

    def draw(self, recipe: Recipe, *purpose: int | str) -> Batch:
        templates = [templates_of(concept) for concept in self._first]
        generator = generator_for(self.settings.seed, *purpose)
        return draw_batch(self.dataset, self.weights, recipe, templates, generator)

    def concepts(self) -> list[Concept]:
        """As they stand, with a copy of the moving average on the CPU."""
        return [
            replace(concept, vectors={key: v.to("cpu", copy=True) for key, v in ema.items()})
            for concept, ema in zip(self._first, self.ema, strict=True)
        ]

    def state(self) -> State:
        return {name: t.detach().to("cpu", copy=True) for name, t in self._tensors().items()}

    @torch.no_grad()
    def restore(self, state: State) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(state[name])

    def _adam(self, norms: Mapping[str, float]) -> torch.optim.AdamW:
        """With its moments in place from the start, so that every state has the same tensors."""
        rate = self.settings.learning_rate or self.recipe.learning_rate
        relative = self.recipe.relative and not self.settings.learning_rate
        groups = [
            {
                "params": [concept[key] for concept in self.parameters],
                "lr": rate * (norms[key] / width**0.5 if relative else 1),
            }
            for key, width in self.denoiser.backend.widths.items()
        ]
        if self.weights.requires_grad:
            groups.append({"params": [self.weights], "lr": rate})
        adam = torch.optim.AdamW(groups, weight_decay=self.recipe.weight_decay)
        for p in (p for group in adam.param_groups for p in group["params"]):
            moments = {"exp_avg": torch.zeros_like(p), "exp_avg_sq": torch.zeros_like(p)}
            adam.state[p] = {"step": torch.tensor(0.0), **moments}
        return adam

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {"steps": self.steps, "loss_scale": self.loss_scale, "weights": self.weights}
        parts = {
            "parameters": self.parameters,
            "ema": self.ema,
            "max_norm": self.max_norm,
            "adam": [self.optimiser.state[p] for p in self.learned],
        }
        for part, entries in parts.items():
            for index, entry in enumerate(entries):
                tensors |= {f"{part}.{index}.{key}": tensor for key, tensor in entry.items()}
        return tensors

    def _loss(
        self, batch: Batch, concepts: Sequence[Vectors], scale: float | None = None
    ) -> Tensor:
        return total_loss(
            self.denoiser, batch, concepts, self.weights, self.recipe, self.workers, scale
        )

    def _mean(self, sums: Callable[[], Tensor], batch: Batch) -> Tensor:
        """From each worker's sums to the batch's means. The first of them is the loss."""
        means = self.workers.total(self.denoiser.backend.within_memory(sums)) / len(batch)
        if not means[0].isfinite():
            raise UserError(NOT_FINITE)
        return means

    @torch.no_grad()
    def _constrain_and_average(self) -> None:
        if self.recipe.weights == "simplex":
            self.weights.copy_(onto_simplex(self.weights))
        # Averaging takes out the noise that a decaying rate would, but needs no end to aim at.
        share = 1 / max(1, self.recipe.ema_share * int(self.steps))
        for own, ema, max_norm in zip(self.parameters, self.ema, self.max_norm, strict=True):
            for key, vectors in own.items():
                vectors *= (max_norm[key] / vectors.norm(dim=1, keepdim=True)).clamp(max=1)
                ema[key].lerp_(vectors, share)


def onto_simplex(rows: Tensor) -> Tensor:
    """The nearest rows that are not negative and sum to 1."""
    largest_first = rows.sort(dim=1, descending=True).values
    counts = torch.arange(1, rows.shape[1] + 1, device=rows.device)
    return F.relu(rows - ((largest_first.cumsum(1) - 1) / counts).amax(1, keepdim=True))
