"""The concepts and weights that training begins with."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor

from ...diffusion.backend import Backend
from ...errors import UserError
from ...features import Extractor, Loadable
from ...identity import recognise, same_picture, signatures
from ...progress import Observer
from ...rng import generator_for
from ..analysis.naming import starting_words
from ..concept import Concept, ConceptSet, Role, Source, Vectors, rivals_among
from ..grouping import Grouping, find_parts, group_pictures
from ..prompts import GENERIC_WORD
from .dataset import Frame, sightings
from .profiles import Profiler
from .regrouping import prior_from, strongest, with_shared_strays
from .settings import Settings

Start = str | Vectors  # where a concept begins: at a word, at "" for random, or at a sketch

RANDOM_SPREAD = 0.02  # of a new token's coordinates, as transformers draws them
EVEN_WEIGHT = 0.2  # where the paper's code starts every weight
STEPS_FOR_OPINION = 200  # a shorter run is a quick try, which the opinion would hold up
MUCH_WEIGHT = 0.25  # of a picture's weight, for an edit to have taken its concept


@dataclass(frozen=True)
class Seeds:
    """What is known of K concepts in E examples before they are trained."""

    roles: Sequence[Role]
    starts: Sequence[Start]
    weights: Tensor | None = None  # [E, K], for sparse training to begin with
    prior: Tensor | None = None  # [E, K], see regrouping.py; without one the weights are final
    unplaced: Tensor | None = None  # bool [E]: those that the concepts have yet to sort
    masks: Tensor | None = None  # uint8 [N, K, h, w], if the examples are parts
    typicality: Tensor | None = None  # [N, K], see `Grouping`; without it, all are alike
    passes: tuple[int, int] = (0, 0)  # of the denoiser, forward and backward, that they took


def find_seeds(
    features: Callable[[], Loadable[Extractor]],
    pictures: Sequence[Tensor],
    settings: Settings,
    profiler: Profiler,
    observe: Observer,
) -> Seeds:
    """The paper's method knows nothing beforehand. It asks the features for a number at most."""
    if settings.method == "fast":
        opinion = None if 0 < settings.steps < STEPS_FOR_OPINION else profiler
        seeds = _from_features(features(), pictures, settings, opinion, observe)
        return replace(seeds, passes=profiler.passes)
    if settings.num_concepts and len(settings.roles) == 1:
        return _unknown(settings.roles * settings.num_concepts)
    return _unknown(_from_features(features(), pictures, settings, None, observe).roles)


def _from_features(
    features: Loadable[Extractor],
    pictures: Sequence[Tensor],
    settings: Settings,
    opinion: Profiler | None,
    observe: Observer,
) -> Seeds:
    def beginnings(
        shown: Sequence[Tensor], groups: Tensor, role: Role, favourites: Tensor | None
    ) -> Sequence[Start]:
        """The generic word is the last resort: from it, a concept may end up drawing anything."""
        placed = [picture for picture, group in zip(shown, groups, strict=True) if group >= 0]
        if words := starting_words(features, placed, groups[groups >= 0], role, observe):
            return words
        if opinion is not None and favourites is not None:
            return [opinion.sketches[index] for index in favourites]
        return [GENERIC_WORD] * (int(groups.max()) + 1)

    if settings.find == "parts":
        found = find_parts(features, pictures, settings.num_concepts, observe, opinion)
        masks = (255 * found.masks).round().to(torch.uint8)
        seen = sightings(masks)
        cuts = [Frame.around(masks[n, k]).picture(pictures[n]) for n, k in seen.tolist()]
        seeds = seeds_of_parts(masks, found.typicality)
        return replace(seeds, starts=beginnings(cuts, seen[:, 1], "part", found.favourites))
    views = group_pictures(
        features, pictures, settings.roles, settings.num_concepts, settings.looks, observe, opinion
    )
    each = (beginnings(pictures, view.groups, view.role, view.favourites) for view in views)
    return replace(seeds_of(views), starts=list(chain(*each)))


def seeds_of(views: Sequence[Grouping]) -> Seeds:
    """Every picture is one concept of each view, each at weight 1, as AND composes them.

    At half the weight, each would have to overstate itself, and would take on some of the other.
    """
    views = with_shared_strays(views)
    roles = [view.role for view in views for _ in view.closeness.T]
    prior = torch.cat([prior_from(view) for view in views], dim=1)
    weights = torch.cat([view.members for view in views], dim=1)
    typicality = torch.cat([view.typicality for view in views], dim=1)
    return Seeds(roles, [GENERIC_WORD] * len(roles), weights, prior, typicality=typicality)


def seeds_of_parts(masks: Tensor, typicality: Tensor | None = None) -> Seeds:
    count = masks.shape[1]
    weights = F.one_hot(sightings(masks)[:, 1], count).float()
    return replace(_unknown(["part"] * count), weights=weights, masks=masks, typicality=typicality)


def continuing(start: ConceptSet, sources: Sequence[Source], settings: Settings) -> Seeds:
    """For concepts that exist already. A picture that they were found in keeps its place."""
    roles = start.roles
    if settings.method == "paper":
        return _unknown(roles)
    entries = _entries(start, sources)
    if "part" in roles:
        return _continuing_parts(start, entries)
    rows = _recalled(start.weights, entries)
    weights = strongest(rows, rivals_among(roles)) * ~_edited_out(rows, start)[:, None]
    unplaced = torch.tensor([not own for own in entries]) | ~weights.any()
    seeds = replace(_unknown(roles), weights=weights, unplaced=unplaced)
    if start.typicality is None:
        return seeds
    typicality = _recalled(start.typicality, entries)
    return replace(seeds, typicality=typicality.masked_fill(unplaced[:, None], 1))


def _continuing_parts(start: ConceptSet, entries: Sequence[Sequence[int]]) -> Seeds:
    if start.masks is None or not all(entries):
        raise UserError(
            "Parts can be trained further only on the pictures that they were found in, and not "
            "after a merge. Use those pictures, or unwire `concepts` to find the parts anew."
        )
    rows = [number if number in own else own[0] for number, own in enumerate(entries)]
    masks = start.masks[rows]
    lost = set(sightings(start.masks)[:, 1].tolist()) - set(sightings(masks)[:, 1].tolist())
    if lost:
        raise UserError(
            f"None of these pictures shows <{start.names[min(lost)]}>. Add those that it was "
            "found in, or leave it out with Edit Concepts."
        )
    return seeds_of_parts(masks, None if start.typicality is None else start.typicality[rows])


def in_role(start: ConceptSet, settings: Settings) -> ConceptSet:
    """An embedding from another tool does not say that it is a look, so `find` may."""
    if start.pictures or settings.find != "looks":
        return start
    return replace(start, concepts=tuple(replace(each, role="look") for each in start.concepts))


def first_concepts(
    backend: Backend, roles: Sequence[Role], starts: Sequence[Start], settings: Settings
) -> tuple[Concept, ...]:
    generator = generator_for(settings.seed, "start")

    def vectors_at(start: Start) -> Vectors:
        def scatter(count: int, width: int) -> Tensor:
            return RANDOM_SPREAD * torch.randn(count, width, generator=generator)

        if not start:
            return {key: scatter(settings.vectors, width) for key, width in backend.widths.items()}
        given = backend.word_vectors(start) if isinstance(start, str) else start
        vectors = {
            key: tokens[torch.arange(max(settings.vectors, len(tokens))) % len(tokens)]
            for key, tokens in given.items()
        }
        if settings.method == "fast":
            return vectors
        # Concepts that all see every picture would stay twins if they began as twins.
        return {key: v + scatter(*v.shape).to(v) / 10 for key, v in vectors.items()}

    return tuple(Concept(f"c{k + 1}", vectors_at(starts[k]), role) for k, role in enumerate(roles))


def even_weights(pictures: int, concepts: int, settings: Settings) -> Tensor:
    return torch.full((pictures, concepts), 1 / concepts if settings.sum_to_one else EVEN_WEIGHT)


def _entries(start: ConceptSet, sources: Sequence[Source]) -> list[list[int]]:
    """Where each source stands among the set's own pictures: nowhere, once, or several times.

    A merged set lists a picture for each of its sets, which may have read it at different sizes.
    Its name tells that from a near-duplicate, whose weights are not its own.
    """
    known = signatures(picture.thumbnail for picture in start.pictures)
    copies, namesakes = defaultdict(list), defaultdict(list)
    for index, first in enumerate(recognise(known, known)):
        copies[first].append(index)
        namesakes[start.pictures[index].name].append(index)

    def all_of(nearest: int) -> list[int]:
        others = sorted(set(namesakes[start.pictures[nearest].name]) - set(copies[nearest]))
        return copies[nearest] + [n for n in others if same_picture(known[nearest], known[n])]

    found = recognise(signatures(source.thumbnail for source in sources), known)
    return [[] if nearest is None else all_of(nearest) for nearest in found]


def _recalled(values: Tensor, entries: Sequence[list[int]]) -> Tensor:
    """Each source's row of `values`, which are of the set's own pictures. Others have zeros."""
    unseen = torch.zeros(values.shape[1:])
    return torch.stack([values[own].amax(0) if own else unseen for own in entries])


def _edited_out(rows: Tensor, start: ConceptSet) -> Tensor:
    """bool [N]: the pictures that lost more weight in an edit than they kept in one of the roles.

    What every picture of the set lost was a whole role, and does not count.
    """
    fullest = torch.cat([start.weights.sum(1), torch.zeros(1)]).max().clamp(max=1)
    kept = torch.stack([rows[:, role].amax(1) for role in rivals_among(start.roles)]).amin(0)
    return fullest - rows.sum(1) > kept.clamp(min=MUCH_WEIGHT)


def _unknown(roles: Sequence[Role]) -> Seeds:
    return Seeds(roles, [""] * len(roles))
