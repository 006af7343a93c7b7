"""The training loop: train, reassign the doubtful pictures, train on, and lose no work."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...hashing import digest
from ...progress import Progress
from ..concept import Concept, vector_count
from .initialise import Initial
from .keeping import Keeper
from .samples import Previewer
from .scoring import Scorer
from .settings import Settings
from .trainer import State, Trainer

# Steps between two validations. Pictures are reassigned after the first round, when a concept has
# found its kind and has yet to learn a wrong picture by heart.
ROUND = 100
TOLERANCE = 0.03  # of the gain so far. A round that adds less is not worth another
SNAPSHOT_STEPS, SNAPSHOT_SECONDS = 50, 10.0  # whichever comes first; they change no result


@dataclass(frozen=True)
class Trained:
    concepts: Sequence[Concept]
    weights: Tensor  # [E, K], as they were trained with
    candidates: Tensor  # bool [E, K]
    losses: Sequence[tuple[int, float]]  # the validation loss, by step
    state: State


def has_converged(losses: Sequence[float]) -> bool:
    """True if the last round added next to nothing to what was gained before it."""
    best_before = min(losses[:-1], default=torch.inf)
    return best_before - losses[-1] <= TOLERANCE * (losses[0] - best_before)


class TrainingLoop:
    """`pictures` are the digests of the data set's pictures."""

    def __init__(
        self, scorer: Scorer, initial: Initial, settings: Settings, pictures: Sequence[str]
    ) -> None:
        denoiser, dataset = scorer.denoiser, scorer.dataset
        self.scorer, self.denoiser, self.candidates = scorer, denoiser, dataset.candidates
        self.trainer = Trainer(denoiser, dataset, *initial, settings, scorer.workers)
        self.losses: list[float] = []  # before the first round, and after each
        # Stands for all that a step depends on, apart from the state. No other loop's state fits.
        lineage = digest(
            (denoiser.backend.fingerprint(), pictures, dataset.pictures.tolist()),
            (settings.recipe, settings.seed, settings.learning_rate, settings.flips),
            [(each.role, each.templates, vector_count(each.vectors)) for each in initial.concepts],
        )
        self.lineage = torch.tensor(list(lineage.encode()), dtype=torch.uint8)

    def run(self, earlier: State, keeper: Keeper, previewer: Previewer) -> Trained:
        """Train for as long as the settings ask, after an `earlier` training if that fits.

        A snapshot of this very run takes it up where it was stopped.
        """
        trainer, settings, recipe = self.trainer, self.trainer.settings, self.trainer.recipe
        least, most = settings.steps or recipe.least_steps, settings.steps or recipe.most_steps
        self._restore(earlier, passes_since=self._passes())
        first = int(trainer.steps)
        self._restore(keeper.load_snapshot())
        self.losses = self.losses or [trainer.validation_loss()]
        # An error or Ctrl-C can fall in the middle of a step, so only whole steps are kept.
        whole, saved_at = self._state(), time.monotonic()
        try:
            while (done := int(trainer.steps) - first) < most:
                if done >= least and has_converged(self.losses):
                    break
                self.scorer.observe(previewer.show(Progress("Training", done, most), trainer))
                self._step()
                whole = self._state()
                overdue = time.monotonic() - saved_at >= SNAPSHOT_SECONDS
                if overdue or trainer.steps % SNAPSHOT_STEPS == 0:
                    keeper.save_snapshot(whole)
                    saved_at = time.monotonic()
        finally:
            if whole["steps"] > first:
                keeper.save_snapshot(whole)
        return Trained(trainer.concepts(), whole["weights"], self.candidates, self._curve(), whole)

    def _step(self) -> None:
        trainer = self.trainer
        if trainer.steps == ROUND:
            self._reassign()
        trainer.step()
        if trainer.steps % ROUND == 0:
            self.losses.append(trainer.validation_loss())

    def _reassign(self) -> None:
        """Moved pictures change the fixed batch, so the losses so far are put on its new scale."""
        trainer, before = self.trainer, self.trainer.weights.detach().cpu()
        after = self.scorer.reassign(trainer.concepts(), before, self.candidates)
        if not after.equal(before):
            trainer.weights.copy_(after)
            scale = trainer.validation_loss() / self.losses[-1]
            self.losses = [scale * loss for loss in self.losses]

    def _curve(self) -> list[tuple[int, float]]:
        curve, steps = [(n * ROUND, loss) for n, loss in enumerate(self.losses)], self.trainer.steps
        return [*curve, (int(steps), self.trainer.validation_loss())] if steps % ROUND else curve

    def _passes(self) -> Tensor:
        return torch.tensor([self.denoiser.forward, self.denoiser.backward])

    def _state(self) -> State:
        losses = torch.tensor(self.losses, dtype=torch.float64)
        own = {"lineage": self.lineage, "candidates": self.candidates, "passes": self._passes()}
        return {**self.trainer.state(), **own, "losses": losses}

    def _restore(self, state: State, passes_since: Tensor | int = 0) -> None:
        if state and state["lineage"].equal(self.lineage):
            self.trainer.restore(state)
            self.candidates, self.losses = state["candidates"], state["losses"].tolist()
            self.denoiser.forward, self.denoiser.backward = (
                state["passes"] + passes_since
            ).tolist()
