"""Algorithm 1's loop. One trainer serves every recipe."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...diffusion.denoiser import Denoiser
from ...errors import UserError
from ...rng import generator_for
from ...workers import ALONE, Workers
from ..concept import Concept, Vectors
from ..prompts import templates_of
from ..weights import NOT_FINITE
from .dataset import Examples
from .loss import Batch, draw_batch, total_loss
from .settings import Recipe, Settings

State = Mapping[str, Tensor]

PROBE_SIZE = 4  # the fixed batch that progress is measured on, in training batches
LEAST_LOSS_SCALE = 2.0**-10


class Trainer:
    """Trains K concepts, and in some recipes the [E, K] weights, on E examples.

    A step depends only on the seed, its number and `state`, and never on how many are to come.
    So a run that was stopped goes on exactly as if it had not been.
    """

    def __init__(
        self,
        denoiser: Denoiser,
        examples: Examples,
        concepts: Sequence[Concept],
        weights: Tensor,
        settings: Settings,
        workers: Workers = ALONE,
        recipe: Recipe | None = None,
    ) -> None:
        self.denoiser, self.examples, self.settings = denoiser, examples, settings
        self.recipe, self.workers = recipe or settings.recipe, workers
        self.templates = [templates_of(concept) for concept in concepts]
        backend, first = denoiser.backend, [concept.vectors for concept in concepts]
        if self.recipe.weights == "fixed":  # a picture that serves two concepts counts for both
            roles = len({concept.role for concept in concepts})
            self.recipe = replace(self.recipe, pictures=max(1, self.recipe.pictures // roles))

        def own(tensor: Tensor) -> Tensor:
            return tensor.detach().to(backend.device, torch.float32, copy=True)

        self.current = [{k: own(v).requires_grad_() for k, v in c.items()} for c in first]
        self.concepts = [{k: own(v) for k, v in c.items()} for c in first]  # the running mean
        self.weights = own(weights).requires_grad_(self.recipe.weights != "fixed")
        self.steps = torch.tensor(0)
        # The loss is a mean over a latent's values. This lifts its gradient back to about 1, in the
        # middle of fp16's range. A power of two changes nothing in the other precisions.
        self.loss_scale = torch.tensor(2.0 ** (examples.latents[0, 0].numel().bit_length() - 1))

        norms = backend.token_norms()
        # A vector that was trained elsewhere keeps its length.
        self.longest = [
            {
                k: v.norm(dim=1, keepdim=True).clamp(min=self.recipe.longest * norms[k])
                for k, v in c.items()
            }
            for c in self.concepts
        ]
        rate = settings.learning_rate or self.recipe.learning_rate
        relative = self.recipe.relative and not settings.learning_rate
        groups = [
            {
                "params": [concept[key] for concept in self.current],
                "lr": rate * (norms[key] / width**0.5 if relative else 1),
            }
            for key, width in backend.widths.items()
        ]
        if self.weights.requires_grad:
            groups.append({"params": [self.weights], "lr": rate})
        self.optimiser = torch.optim.AdamW(groups, weight_decay=self.recipe.weight_decay)
        self.learned = [p for group in self.optimiser.param_groups for p in group["params"]]
        for p in self.learned:
            moments = {"exp_avg": torch.zeros_like(p), "exp_avg_sq": torch.zeros_like(p)}
            self.optimiser.state[p] = {"step": torch.tensor(0.0), **moments}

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
            loss = self._loss(batch, self.current, float(self.loss_scale))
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

    def probe(self) -> float:
        """The loss on one fixed batch. Fresh batches are far too noisy to show a trend."""
        batch = self.draw(replace(self.recipe, pictures=PROBE_SIZE * self.recipe.pictures), "probe")
        loss = self._mean(lambda: self._loss(batch, self.concepts)[None], batch)
        self.denoiser.forward += batch.passes
        return float(loss.exp() if self.recipe.log_loss else loss)

    def draw(self, recipe: Recipe, *purpose: int | str) -> Batch:
        backend, generator = self.denoiser.backend, generator_for(self.settings.seed, *purpose)
        return draw_batch(backend, self.examples, self.weights, recipe, self.templates, generator)

    def state(self) -> State:
        """A copy, on the CPU, of everything that changes."""
        state = {name: t.detach().to("cpu", copy=True) for name, t in self._tensors().items()}
        return state | {"passes": torch.tensor([self.denoiser.forward, self.denoiser.backward])}

    @torch.no_grad()
    def restore(self, state: State) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(state[name])
        self.denoiser.forward, self.denoiser.backward = state["passes"].tolist()

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {"steps": self.steps, "loss_scale": self.loss_scale, "weights": self.weights}
        parts = {
            "current": self.current,
            "mean": self.concepts,
            "longest": self.longest,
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
        share = 1 / max(1, self.recipe.averaged * int(self.steps))
        for current, mean, longest in zip(self.current, self.concepts, self.longest, strict=True):
            for key, vectors in current.items():
                vectors *= (longest[key] / vectors.norm(dim=1, keepdim=True)).clamp(max=1)
                mean[key].lerp_(vectors, share)


def mean_in(state: State, concept: int, encoders: Iterable[str]) -> Vectors:
    """One of the `concepts` of the trainer that the state is of."""
    return {key: state[f"mean.{concept}.{key}"] for key in encoders}


def onto_simplex(rows: Tensor) -> Tensor:
    """The nearest rows that are not negative and sum to 1."""
    largest_first = rows.sort(dim=1, descending=True).values
    counts = torch.arange(1, rows.shape[1] + 1, device=rows.device)
    return F.relu(rows - ((largest_first.cumsum(1) - 1) / counts).amax(1, keepdim=True))
