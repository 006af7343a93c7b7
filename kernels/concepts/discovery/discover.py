"""Discovery from end to end: pictures in, a concept set out."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cache

import torch
from torch import Tensor

from ...diffusion.backend import Backend
from ...diffusion.denoiser import Denoiser
from ...diffusion.sampling import sample
from ...errors import UserError
from ...features import Extractor, Loadable
from ...hashing import digest
from ...identity import count_different
from ...limits import PICTURES
from ...pictures import THUMBNAIL_SIZE, picture_names, thumbnail
from ...progress import Observer, Progress, unobserved
from ...workers import ALONE, Workers
from ..as_trained import prompts_for
from ..concept import ConceptSet, Source
from .dataset import cut_outs, sightings, whole_pictures
from .initialise import Seeds, continuing, find_seeds, in_role
from .loop import NoSnapshots, Snapshots, SnapshotsOfRun
from .profiles import Profiler
from .result import Discovery, Results
from .run import Run, first_noise
from .settings import Settings

FOR_SAMPLES = ("samples", "sample_steps", "sample_cfg")  # the settings that change no training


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
    results: Results | None = None,
    workers: Workers = ALONE,
    observe: Observer = unobserved,
) -> Discovery:
    """Find the concepts in the pictures, or train those of `start` further.

    `features` is called only if they are needed, and only once the other inputs have passed.
    """
    if start is not None:
        start.check_fits(backend.family, backend.widths)
        start = in_role(start, settings)
    sources = sources_of(pictures, names, least=1 if start else settings.least_pictures)
    features, kept = cache(features), SnapshotsOfRun(snapshots or NoSnapshots())
    key = cache(lambda: _training_key(backend, pictures, settings, features, start))

    if found := workers.on_first(lambda: results.load(key()) if results else None):
        found = _under_names(found, sources, start)
        if all(found.concepts.settings[name] == getattr(settings, name) for name in FOR_SAMPLES):
            return found
    else:
        _check_model(backend, settings.seed, observe)
        if start is None:
            profiler = Profiler(backend, settings.seed, kept, observe)
            seeds = workers.on_first(
                lambda: find_seeds(features, pictures, settings, profiler, observe)
            )
        else:
            seeds = continuing(start, sources, settings)
        found = train(backend, pictures, sources, seeds, settings, start, kept, workers, observe)
    found = with_samples(backend, found, settings, observe)
    if workers.rank == 0 and (results is None or results.save(key(), found)):
        kept.remove_all()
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
    """Discovery from the seeds on, without the samples."""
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
        run.complete(course, snapshots)
        training, losses = run.state(course), course.history()
        weights = run.exact_weights(course.trainer)
    found = replace(run.concept_set(course.trainer, weights), training=training)
    no_samples = _decode(backend, torch.empty(len(found.concepts), 0, 1))
    return Discovery(found, no_samples, losses, denoiser.evaluations)


@torch.inference_mode(False)
def with_samples(
    backend: Backend, found: Discovery, settings: Settings, observe: Observer = unobserved
) -> Discovery:
    """With new pictures of each concept. The first of them becomes its thumbnail."""
    denoiser, concepts = Denoiser(backend), found.concepts
    samples = found.samples[:, :0]
    if settings.samples:
        noise = first_noise(settings.seed, settings.samples, backend.latent_shape)
        sampling = settings.sampling(backend.sampling)
        with backend.loaded(gradients=False):
            latents = sample(denoiser, prompts_for(concepts), noise, sampling, observe)
        samples = _decode(backend, latents)
    pairs = zip(concepts.concepts, samples, strict=True)
    shown = tuple(replace(each, thumbnail=own[0] if len(own) else None) for each, own in pairs)
    used = {**concepts.settings, **{name: getattr(settings, name) for name in FOR_SAMPLES}}
    passes = Counter(found.evaluations)
    passes.update(denoiser.evaluations)
    concepts = replace(concepts, concepts=shown, settings=used)
    return Discovery(concepts, samples, found.losses, dict(passes))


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
    different = count_different((source.thumbnail for source in sources), enough=least)
    if different < least:
        copies = f", of which only {different} differ" if different < len(sources) else ""
        raise UserError(
            f"So many concepts need at least {least} pictures, but there are {len(sources)}"
            f"{copies}. Add pictures, or lower num_concepts."
        )
    return sources


def _check_model(backend: Backend, seed: int, observe: Observer) -> None:
    """Before any other work, refuse a model that does not fit or whose gradient is wrong."""
    backend.check_memory(gradients=True)
    observe(Progress("Checking the model", 0, 1))
    with backend.loaded(gradients=True):
        backend.check_gradient(seed)


def _training_key(
    backend: Backend,
    pictures: Sequence[Tensor],
    settings: Settings,
    features: Callable[[], Loadable[Extractor]],
    start: ConceptSet | None,
) -> str:
    """Stands for everything that the trained concepts depend on. No name does."""
    chosen = {name: value for name, value in asdict(settings).items() if name not in FOR_SAMPLES}
    if start is None:
        begun: list[object] = [_needs_features(settings) and features().network.fingerprint()]
    else:
        begun = [(each.identity, each.role, each.templates) for each in start.concepts]
        begun += [start.weights, start.masks, start.typicality, start.training]
        begun += [each.thumbnail for each in start.pictures]
    pixels = (picture.movedim(0, -1) for picture in pictures)  # as they lie in memory
    model = backend.fingerprint(), backend.resolution
    return digest(model, chosen, settings.recipe, *begun, *pixels)


def _needs_features(settings: Settings) -> bool:
    return settings.method == "fast" or not settings.num_concepts or len(settings.roles) > 1


def _under_names(
    found: Discovery, sources: tuple[Source, ...], start: ConceptSet | None
) -> Discovery:
    """A kept result, with the names that its pictures and its first concepts have now."""
    pairs = zip(found.concepts.concepts, (start or found.concepts).concepts, strict=True)
    named = (replace(c, name=n.name, name_is_suggested=n.name_is_suggested) for c, n in pairs)
    return replace(found, concepts=replace(found.concepts, concepts=tuple(named), pictures=sources))


def _decode(backend: Backend, latents: Tensor) -> Tensor:
    """[K, S, C, H, W] to thumbnails [K, S, 3, 128, 128]."""
    samples = torch.empty(*latents.shape[:2], 3, THUMBNAIL_SIZE, THUMBNAIL_SIZE, dtype=torch.uint8)
    for shown, latent in zip(samples.flatten(0, 1), latents.flatten(0, 1), strict=True):
        shown.copy_(thumbnail(backend.decode_latents(latent[None])[0]))
    return samples
