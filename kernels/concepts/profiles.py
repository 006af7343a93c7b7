"""How the diffusion model sees pictures: each one's losses under concepts made from the others.

A concept that is trained briefly on one picture moves towards its kind, before it has learned the
picture itself. So pictures of one kind are explained by the same few of these sketches.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..features import colourless
from ..pictures import square
from ..progress import Observer, Progress
from ..workers import ALONE
from .backend import Backend
from .concept import Concept, Vectors
from .course import Snapshots, digest
from .denoiser import Denoiser
from .examples import Examples, whole_pictures
from .prompts import GENERIC_WORD, PLAIN_TEMPLATE, fill
from .scoring import Scorer
from .settings import FAST, Settings
from .training import State, Trainer

SKETCHES, STEPS = 24, 20
# Heavy noise leaves only what kind of thing a picture shows.
SKETCHING = replace(FAST, pictures=1, learning_rate=0.4, levels=(0.55, 0.9), averaged=0.3)
DRAWS, LEVELS = 4, (0.55, 0.85)


@dataclass
class Profiler:
    """An `Opinion`. It is kept as a snapshot, because a GPU would not repeat it to the bit."""

    backend: Backend
    seed: int
    snapshots: Snapshots
    observe: Observer
    keys: list[str] = field(default_factory=list)  # of its snapshots
    passes: tuple[int, int] = (0, 0)  # forward and backward

    def __call__(self, pictures: Sequence[Tensor]) -> Tensor:
        backend = self.backend
        grey = [colourless(square(each, backend.resolution)[None])[0].cpu() for each in pictures]
        shown = {str(index): picture[0] for index, picture in enumerate(grey)}
        key = digest("profiles", backend.fingerprint(), self.seed, shown)
        state = self.snapshots.load(key) or self._measure(grey)
        self.snapshots.save(key, state)
        self.keys.append(key)
        self.passes = tuple(state["passes"].tolist())
        return profiles(state["losses"])

    def _measure(self, pictures: Sequence[Tensor]) -> State:
        examples = whole_pictures(self.backend, pictures, False, self.observe)
        denoiser, latents = Denoiser(self.backend), examples.latents[:, 0]
        with self.backend.loaded(gradients=True):
            prompts = [fill(PLAIN_TEMPLATE, each) for each in self._sketches(denoiser, examples)]
            scorer = Scorer(denoiser, latents, self.seed, ALONE, self.observe, DRAWS, LEVELS)
            losses = scorer.losses(prompts, torch.arange(len(latents)), "Comparing the pictures")
        return {"losses": losses, "passes": torch.tensor([denoiser.forward, denoiser.backward])}

    def _sketches(self, denoiser: Denoiser, examples: Examples) -> Sequence[Vectors]:
        """Of the first pictures, one each."""
        own = torch.eye(len(examples.latents))[:, :SKETCHES]
        first = [Concept("sketch", self.backend.word_vectors(GENERIC_WORD))] * own.shape[1]
        settings = Settings(seed=self.seed, templates=(PLAIN_TEMPLATE,))
        trainer = Trainer(denoiser, examples, first, own, settings, recipe=SKETCHING)
        for done in range(STEPS):
            self.observe(Progress("Sketching the pictures", done, STEPS))
            trainer.step()
        return trainer.concepts


def profiles(losses: Tensor) -> Tensor:
    """Unit vectors [N, S], high for the sketches that explain a picture well.

    Sketch i was made from picture i, and so counts there only as much as the best other one.
    """
    own, logs = torch.eye(*losses.shape, dtype=torch.bool), losses.log()
    fair = logs.where(~own, logs.masked_fill(own, torch.inf).amin(1, keepdim=True))
    deviation, mean = torch.std_mean(fair, 1, keepdim=True)
    return F.normalize(((mean - fair) / deviation.clamp(min=1e-9)).exp()).float()
