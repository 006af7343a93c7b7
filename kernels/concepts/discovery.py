"""Discovery from end to end: pictures in, a concept set out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..errors import UserError
from ..features import Extractor, Loadable
from ..limits import PICTURES
from ..pictures import THUMBNAIL_SIZE, picture_names, thumbnail
from ..progress import Observer, unobserved
from ..workers import ALONE, Workers
from .backend import Backend
from .concept import ConceptSet, Source
from .course import NoSnapshots, Snapshots
from .denoiser import Denoiser, cost
from .examples import cut_outs, sightings, whole_pictures
from .profiles import Profiler
from .run import Run
from .settings import Settings
from .starting import Seeds, continuing, find_seeds, in_role

SAMPLE_STEPS = 16


@dataclass(frozen=True)
class Discovery:
    concepts: ConceptSet
    samples: Tensor  # uint8 [K, S, 3, 128, 128]
    losses: Sequence[tuple[int, float]]  # on one fixed batch, by step
    evaluations: dict[str, int]

    @property
    def report(self) -> dict[str, Any]:
        return {
            "concepts": self.concepts.names,
            "roles": self.concepts.roles,
            "pictures": [picture.name for picture in self.concepts.pictures],
            "weights": self.concepts.weights.tolist(),
            "strays": [picture.name for picture in self.concepts.strays],
            "steps": self.losses[-1][0],
            "losses": self.losses,
            "evaluations": self.evaluations,
            "cost": cost(self.evaluations),
            "settings": self.concepts.settings,
        }


@torch.inference_mode(False)
def discover(
    backend: Backend,
    pictures: Sequence[Tensor],
    settings: Settings,
    features: Callable[[], Loadable[Extractor]],
    *,
    names: Sequence[str] | None = None,
    start: ConceptSet | None = None,
    snapshots: Snapshots | None = None,
    workers: Workers = ALONE,
    observe: Observer = unobserved,
) -> Discovery:
    """Find the concepts in the pictures, or train those of `start` further.

    `features` is called only if they are needed, and only once the other inputs have passed.
    """
    if start is not None:
        start.check_fits(backend.family, backend.widths)
        start = in_role(start, settings)
        templates = settings.templates or tuple(start.settings.get("templates", ()))
        settings = replace(settings, templates=templates)
    sources = sources_of(pictures, names, least=1 if start else settings.least_pictures)
    backend.check_memory(gradients=True)
    snapshots = snapshots or NoSnapshots()
    profiler = Profiler(backend, settings.seed, snapshots, observe)
    if start is None:
        seeds = workers.on_first(
            lambda: find_seeds(features, pictures, settings, profiler, observe)
        )
    else:
        seeds = continuing(start, sources, settings)
    found = train(backend, pictures, sources, seeds, settings, start, snapshots, workers, observe)
    for key in profiler.keys:
        snapshots.remove(key)
    return found


@torch.inference_mode(False)
def train(
    backend: Backend,
    pictures: Sequence[Tensor],
    sources: tuple[Source, ...],
    seeds: Seeds,
    settings: Settings,
    start: ConceptSet | None,
    snapshots: Snapshots,
    workers: Workers = ALONE,
    observe: Observer = unobserved,
) -> Discovery:
    """Discovery from the seeds on."""
    if seeds.masks is None:
        examples = whole_pictures(backend, pictures, settings.flips, observe)
    else:
        examples = cut_outs(backend, pictures, seeds.masks, settings.flips, observe)
    if seeds.typicality is not None:
        shown = slice(None) if seeds.masks is None else sightings(seeds.masks)[:, 0]
        examples = replace(examples, typicality=seeds.typicality[shown])
    with backend.loaded(gradients=True):
        denoiser = Denoiser(backend, *seeds.passes)
        run = Run(denoiser, examples, sources, seeds, settings, start, workers, observe)
        course = run.begin()
        trainer, key = course.trainer, run.complete(course, snapshots)
        training, losses = run.state(course), course.history()
        weights = run.exact_weights(trainer)
        sampled = run.sample(trainer.concepts, settings.samples, SAMPLE_STEPS, observe)
    samples = _decode(backend, sampled)
    found = run.concept_set(trainer, weights, list(samples[:, :1].flatten(0, 1)))
    if workers.rank == 0:
        snapshots.remove(key)
    return Discovery(replace(found, training=training), samples, losses, denoiser.evaluations)


def sources_of(
    pictures: Sequence[Tensor], names: Sequence[str] | None = None, least: int = 1
) -> tuple[Source, ...]:
    PICTURES.check(len(pictures), "The set")
    if not pictures:
        raise UserError("There are no pictures. Add some.")
    names = picture_names(len(pictures), names)
    sources = tuple(
        Source(name, thumbnail(picture)) for name, picture in zip(names, pictures, strict=True)
    )
    different = len({source.identity for source in sources})
    if different < least:
        copies = f", of which only {different} differ" if different < len(sources) else ""
        raise UserError(
            f"So many concepts need at least {least} pictures, but there are {len(sources)}"
            f"{copies}. Add pictures, or lower num_concepts."
        )
    return sources


def _decode(backend: Backend, latents: Tensor) -> Tensor:
    """[K, S, C, H, W] to thumbnails [K, S, 3, 128, 128]."""
    samples = torch.empty(*latents.shape[:2], 3, THUMBNAIL_SIZE, THUMBNAIL_SIZE, dtype=torch.uint8)
    for shown, latent in zip(samples.flatten(0, 1), latents.flatten(0, 1), strict=True):
        shown.copy_(thumbnail(backend.decode_latents(latent[None])[0]))
    return samples
