"""A training run from its first step to its last: when to stop, and how not to lose it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch

from ...progress import Observer, Progress
from ..concept import ConceptSet
from .trainer import State, Trainer

PROBE_EVERY = 50  # steps
FIRST_PREVIEW, PREVIEW_EVERY = 20, 100  # steps
REGROUP_AT = (100, 200)  # steps
SNAPSHOT_STEPS, SNAPSHOT_SECONDS = 50, 10.0  # whichever comes first
PATIENCE = 4  # probes
TOLERANCE = 0.03


class Snapshots(Protocol):
    """Where unfinished runs are kept, by a key that stands for all of a run's inputs."""

    def load(self, key: str) -> State | None: ...

    def save(self, key: str, state: State) -> None: ...

    def remove(self, key: str) -> None: ...


class NoSnapshots:
    def load(self, key: str) -> None: ...

    def save(self, key: str, state: State) -> None: ...

    def remove(self, key: str) -> None: ...


@dataclass
class SnapshotsOfRun:
    """Notes the keys that a run asks for, to remove those snapshots once its result is safe."""

    snapshots: Snapshots
    keys: list[str] = field(default_factory=list)

    def load(self, key: str) -> State | None:
        self.keys.append(key)
        return self.snapshots.load(key)

    def save(self, key: str, state: State) -> None:
        self.snapshots.save(key, state)

    def remove(self, key: str) -> None:
        self.snapshots.remove(key)

    def remove_all(self) -> None:
        for key in self.keys:
            self.remove(key)


def has_converged(losses: Sequence[float]) -> bool:
    """True once the last few probes have added next to nothing to what was gained before them."""
    if len(losses) <= PATIENCE + 1:
        return False
    best_before = min(losses[:-PATIENCE])
    return best_before - min(losses[-PATIENCE:]) <= TOLERANCE * (losses[0] - best_before)


@dataclass
class Course:
    trainer: Trainer
    regroup: Callable[[], None]  # may move pictures from one concept to another
    losses: list[float] = field(default_factory=list)  # of the probes at steps 0, 50, 100, ...

    def state(self) -> State:
        return {**self.trainer.state(), "losses": torch.tensor(self.losses, dtype=torch.float64)}

    def restore(self, state: State) -> None:
        self.trainer.restore(state)
        self.losses = state["losses"].tolist()

    def history(self) -> list[tuple[int, float]]:
        """The probes' losses by step, up to the present one."""
        losses = [(index * PROBE_EVERY, loss) for index, loss in enumerate(self.losses)]
        steps = int(self.trainer.steps)
        return losses if steps == losses[-1][0] else [*losses, (steps, self.trainer.probe())]

    def run(
        self, snapshots: Snapshots, key: str, observe: Observer, preview: Callable[[], ConceptSet]
    ) -> None:
        """Train for as long as the settings ask, going on from a snapshot if there is one."""
        trainer, workers, first = self.trainer, self.trainer.workers, int(self.trainer.steps)
        least = trainer.settings.steps or trainer.recipe.least_steps
        most = trainer.settings.steps or trainer.recipe.most_steps
        if snapshot := workers.on_first(lambda: snapshots.load(key)):
            self.restore(snapshot)
        self.losses = self.losses or [trainer.probe()]
        # An error or Ctrl-C can fall in the middle of a step, so only whole steps are kept.
        whole, saved_at = self.state(), time.monotonic()
        try:
            while (done := int(trainer.steps) - first) < most:
                if done >= least and has_converged(self.losses):
                    break
                progress = Progress("Training", done, most)
                observe(
                    _showing(progress, preview())
                    if done % PREVIEW_EVERY == FIRST_PREVIEW
                    else progress
                )
                if int(trainer.steps) in REGROUP_AT:
                    self._regroup()
                trainer.step()
                if trainer.steps % PROBE_EVERY == 0:
                    self.losses.append(trainer.probe())
                whole = self.state()
                overdue = time.monotonic() - saved_at >= SNAPSHOT_SECONDS
                if workers.rank == 0 and (overdue or trainer.steps % SNAPSHOT_STEPS == 0):
                    snapshots.save(key, whole)
                    saved_at = time.monotonic()
        finally:
            if workers.rank == 0 and whole["steps"] > first:
                snapshots.save(key, whole)

    def _regroup(self) -> None:
        """Moved pictures change the fixed batch, so the losses so far are put on its new scale."""
        before = self.trainer.weights.clone()
        self.regroup()
        if not self.trainer.weights.equal(before):
            scale = self.trainer.probe() / self.losses[-1]
            self.losses = [scale * loss for loss in self.losses]


def _showing(progress: Progress, concepts: ConceptSet) -> Progress:
    rough = [each.thumbnail for each in concepts.concepts if each.thumbnail is not None]
    return replace(progress, preview=torch.stack(rough) / 255, concepts=concepts)
