"""How the diffusion model sees pictures: each one's losses under concepts made from the others.

A concept that is trained briefly on one picture moves towards its kind, before it has learned the
picture itself. So pictures of one kind are explained by the same few of these sketches.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...diffusion.backend import Backend
from ...diffusion.denoiser import Denoiser
from ...diffusion.noise import NoiseRange
from ...features import colourless
from ...hashing import digest
from ...pictures import squares
from ...progress import Observer, Progress, unobserved
from ...workers import ALONE
from ..concept import Concept, Vectors
from ..prompts import GENERIC_WORD, PLAIN_TEMPLATE, fill
from .dataset import Examples, whole_pictures
from .loop import Snapshots
from .scoring import Scorer
from .settings import FAST, Settings
from .trainer import State, Trainer, mean_in

SKETCHES, STEPS = 24, 20
# Heavy noise leaves only what kind of thing a picture shows.
SKETCHING = replace(
    FAST, pictures=1, learning_rate=0.4, levels=NoiseRange(-1.3, -4.24), averaged=0.3
)
DRAWS, LEVELS = 4, NoiseRange(-1.3, -3.73)
COMPARING = "Comparing the pictures"


@dataclass
class Profiler:
    """An `Opinion`. Its snapshot outlasts its work, which a GPU would not repeat to the bit."""

    backend: Backend
    seed: int
    snapshots: Snapshots
    observe: Observer
    passes: tuple[int, int] = (0, 0)  # forward and backward
    sketches: list[Vectors] = field(default_factory=list)  # the columns of its last answer

    def __call__(self, pictures: Sequence[Tensor]) -> Tensor:
        backend = self.backend
        grey = [colourless(squares([each], backend.resolution))[0].cpu() for each in pictures]
        key = digest("profiles", backend.fingerprint(), self.seed, *(each[0] for each in grey))
        state = self.snapshots.load(key) or {}
        if len(state.get("losses", ())) < len(pictures):
            examples = whole_pictures(backend, grey, False, self.observe)
            with backend.loaded(gradients=True):
                state = self._measure(examples, key, state)
        self.passes = tuple(state["passes"].tolist())
        self.sketches = [mean_in(state, k, backend.widths) for k in range(state["losses"].shape[1])]
        return profiles(state["losses"])

    def _measure(self, examples: Examples, key: str, state: State) -> State:
        """Sketch the first pictures and score them all, going on from `state` if there is one."""
        latents, denoiser = examples.latents[:, 0], Denoiser(self.backend)
        own = torch.eye(len(latents))[:, :SKETCHES]
        vectors = self.backend.word_vectors(GENERIC_WORD)
        first = [Concept("sketch", vectors, templates=(PLAIN_TEMPLATE,))] * own.shape[1]
        settings = Settings(seed=self.seed)
        trainer = Trainer(denoiser, examples, first, own, settings, recipe=SKETCHING)
        losses = state.get("losses", torch.empty(0, len(first), dtype=torch.float64))
        if state:
            trainer.restore(state)
        for done in range(int(trainer.steps), STEPS):
            self.observe(Progress("Sketching the pictures", done, STEPS))
            trainer.step()
            self.snapshots.save(key, {**trainer.state(), "losses": losses})
        prompts = [fill(PLAIN_TEMPLATE, each) for each in trainer.concepts]
        scorer = Scorer(denoiser, latents, self.seed, ALONE, unobserved, DRAWS, LEVELS)
        for done in range(len(losses), len(latents)):
            self.observe(Progress(COMPARING, done, len(latents)))
            losses = torch.cat([losses, scorer.losses(prompts, torch.tensor([done]), COMPARING)])
            state = {**trainer.state(), "losses": losses}
            self.snapshots.save(key, state)
        return state


def profiles(losses: Tensor) -> Tensor:
    """Unit vectors [N, S], high for the sketches that explain a picture well.

    Sketch i was made from picture i, and so counts there only as much as the best other one.
    """
    own, logs = torch.eye(*losses.shape, dtype=torch.bool), losses.log()
    fair = logs.where(~own, logs.masked_fill(own, torch.inf).amin(1, keepdim=True))
    deviation, mean = torch.std_mean(fair, 1, keepdim=True)
    return F.normalize(((mean - fair) / deviation.clamp(min=1e-9)).exp()).float()
