"""The parts of discovery that need the denoiser to be loaded."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ...diffusion.backend import Prompt
from ...diffusion.denoiser import Denoiser
from ...diffusion.sampling import RoughDecoder, sample
from ...hashing import digest
from ...pictures import thumbnail
from ...progress import Observer
from ...rng import generator_for
from ...workers import Workers
from ..concept import Concept, ConceptSet, Source, Vectors, rivals_among, vector_count
from ..prompts import GENERIC_WORD, fill, templates_for, templates_of
from .dataset import Examples
from .initialise import Seeds, even_weights, first_concepts
from .loop import Course, Snapshots
from .regrouping import most_doubtful, regrouped, strongest
from .scoring import Scorer
from .settings import Settings
from .trainer import State, Trainer

PREVIEW_STEPS = 8
PREVIEWED = 9  # concepts
SHAPE_A_STEP = ("seed", "learning_rate", "flips")  # beside the recipe and the templates
FOR_NEW_CONCEPTS = ("num_concepts", "find", "looks", "vectors", "words")


def first_noise(seed: int, count: int, shape: Sequence[int]) -> Tensor:
    """Previews and samples start alike, so that a preview shows what the card will."""
    return torch.randn(count, *shape, generator=generator_for(seed, "samples"))


@dataclass
class Run:
    denoiser: Denoiser
    examples: Examples
    sources: tuple[Source, ...]
    seeds: Seeds
    settings: Settings
    start: ConceptSet | None
    workers: Workers
    observe: Observer

    def __post_init__(self) -> None:
        latents, backend = self.examples.latents[:, 0], self.denoiser.backend
        self.scorer = Scorer(self.denoiser, latents, self.settings.seed, self.workers, self.observe)
        self.rivals = rivals_among(self.seeds.roles)
        self.templates = templates_for(self.seeds.roles, self.settings.templates)
        if self.start and not self.settings.templates:
            self.templates = [templates_of(concept) for concept in self.start.concepts]
        # Stands for everything that a step depends on, apart from its seeds and its state.
        self.lineage = digest(
            backend.fingerprint(),
            backend.resolution,
            [getattr(self.settings, name) for name in SHAPE_A_STEP],
            list(self.seeds.roles),
            self.settings.recipe,
            self.templates,
            *(source.thumbnail for source in self.sources),
        )
        given = [dict(concept.vectors) for concept in self.start.concepts] if self.start else []
        self.workers.check_same(digest(self.lineage, self.settings.steps, *given))
        first = self.start.concepts if self.start else self._new_concepts()
        self.first = [
            replace(c, templates=tuple(own), resolution=backend.resolution)
            for c, own in zip(first, self.templates, strict=True)
        ]
        self.earlier = self._where_it_stopped()
        self.prior = self.earlier.get("prior", self.seeds.prior)

    def begin(self) -> Course:
        longest = max((concept.vectors for concept in self.first), key=vector_count)
        every = dict.fromkeys(template for own in self.templates for template in own)
        with torch.no_grad():  # a prompt that is too long fails here, not at its first turn
            self.denoiser.backend.encode_prompts([fill(template, longest) for template in every])
        weights = self.earlier["weights"] if self.earlier else self._first_weights()
        trainer = Trainer(
            self.denoiser, self.examples, self.first, weights, self.settings, self.workers
        )
        course = Course(trainer, lambda: self._regroup(trainer))
        if self.earlier:
            course.restore(self.earlier)
        return course

    def complete(self, course: Course, snapshots: Snapshots) -> None:
        key = digest(self.lineage, self.settings.steps, self.state(course))
        course.run(snapshots, key, self.observe, preview=lambda: self.preview(course.trainer))

    def state(self, course: Course) -> State:
        """What `begin` needs to go on exactly."""
        prior = {} if self.prior is None else {"prior": self.prior}
        lineage = torch.tensor(list(self.lineage.encode()), dtype=torch.uint8)
        return {**course.state(), **prior, "lineage": lineage}

    def exact_weights(self, trainer: Trainer) -> Tensor:
        """[E, K]. Where there is no prior, the weights that were trained with are the result."""
        held = trainer.weights.detach().cpu()
        if self.prior is None:
            return held
        prior = self.prior + held  # which counts for as much as the features do
        return self._solve(trainer.concepts, prior, held, "Solving the weights")

    def preview(self, trainer: Trainer) -> ConceptSet:
        decode = RoughDecoder(self.examples.latents[:, 0], self.examples.colours)
        noise = first_noise(self.settings.seed, 1, self.examples.latents.shape[2:])
        prompts = self._prompts(trainer.concepts[:PREVIEWED])
        sampling = self.settings.sampling(self.denoiser.backend.sampling)
        brief = replace(sampling, steps=min(sampling.steps, PREVIEW_STEPS))
        rough = decode(sample(self.denoiser, prompts, noise, brief)[:, 0])
        return self.concept_set(
            trainer, trainer.weights.detach().cpu(), list(map(thumbnail, rough))
        )

    def concept_set(
        self, trainer: Trainer, weights: Tensor, thumbnails: Sequence[Tensor] = ()
    ) -> ConceptSet:
        """The concepts as they stand. Those past the last of the thumbnails have none."""
        concepts = tuple(
            replace(
                concept,
                vectors={key: v.to("cpu", copy=True) for key, v in trainer.concepts[k].items()},
                thumbnail=thumbnails[k] if k < len(thumbnails) else None,
            )
            for k, concept in enumerate(self.first)
        )
        backend, masks = self.denoiser.backend, self.seeds.masks
        if masks is not None:  # a part's weight is its share of what the parts cover
            weights = masks.sum((2, 3), dtype=torch.float32)
        if self.settings.method == "fast":
            weights = F.normalize(weights, p=1)
        used = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self.settings).items()}
        for name in FOR_NEW_CONCEPTS if self.start else ():
            del used[name]
        if self.start and not self.settings.templates:
            used["templates"] = list(self.start.settings.get("templates", ()))
        used["resolution"] = backend.resolution
        typicality = self.seeds.typicality
        return ConceptSet(backend.family, concepts, self.sources, weights, used, masks, typicality)

    def _where_it_stopped(self) -> State:
        """The training that `start` ended with, if nothing has changed since."""
        earlier = self.start.training if self.start else None
        return earlier if earlier and bytes(earlier["lineage"]).decode() == self.lineage else {}

    def _new_concepts(self) -> tuple[Concept, ...]:
        seeds, given, backend = self.seeds, self.settings.words, self.denoiser.backend
        starts = list(seeds.starts)
        if len(given) == 1:
            starts = [given[0] if k in self.rivals[0] else own for k, own in enumerate(starts)]
        elif given:
            for concept, word in zip(*self._matched(given), strict=True):
                starts[concept] = given[word]
        return first_concepts(backend, seeds.roles, starts, self.settings)

    def _matched(self, words: Sequence[str]) -> tuple[Sequence[int], Sequence[int]]:
        """Concepts and their words, one to one. Without groups, any word is as good as another."""
        gains = torch.zeros(len(self.seeds.roles), len(words), dtype=torch.float64)
        vectors = [self.denoiser.backend.word_vectors(word) for word in (*words, GENERIC_WORD)]
        if self.seeds.weights is not None:
            for role in self.rivals:
                *prompts, generic = (fill(self.templates[role[0]][0], each) for each in vectors)
                gains[role] = self.scorer.gains(prompts, generic, self.seeds.weights[:, role])
        return linear_sum_assignment(gains, maximize=True)

    def _first_weights(self) -> Tensor:
        weights, unplaced = self.seeds.weights, self.seeds.unplaced
        if weights is None:
            return even_weights(len(self.examples.latents), len(self.first), self.settings)
        if unplaced is None:
            return weights
        prompts = self._prompts([concept.vectors for concept in self.first])
        even = unplaced[:, None] * torch.ones_like(weights)
        solved = self.scorer.weights(prompts, even, self.rivals, "Placing the pictures")
        return weights + strongest(solved, self.rivals)

    def _regroup(self, trainer: Trainer) -> None:
        if self.prior is not None:
            held = trainer.weights.cpu()
            solved = self._solve(trainer.concepts, self.prior, held, "Regrouping")
            trainer.weights.copy_(regrouped(held, solved, self.rivals))

    def _solve(
        self, concepts: Sequence[Vectors], prior: Tensor, held: Tensor, stage: str
    ) -> Tensor:
        """Of a large set, the pictures that are least in doubt keep the weights that are `held`."""
        asked = most_doubtful(prior, held)[:, None]
        solved = self.scorer.weights(self._prompts(concepts), prior * asked, self.rivals, stage)
        return solved.where(asked, held)

    def _prompts(self, concepts: Sequence[Vectors]) -> list[Prompt]:
        return [fill(own[0], each) for own, each in zip(self.templates, concepts, strict=False)]
