"""Measure how near a concept's samples are to its pictures, and whether they copy one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import torch
from torch import Tensor

from ...features import Extractor, Loadable
from ...grouping.duplicates import TOLERANCE, miniature, mismatch
from ...grouping.features import NO_STORE, SMALL, Describer, Entry, FeatureStore, stacked
from ...grouping.parts import cut_scenes
from ...grouping.regions import SIZE, cut_out, pieces
from ...grouping.space import squared_distances
from ...grouping.wholes import KINDS, points_of
from ...pictures import THUMBNAIL_SIZE, InMemory, Pictures, resized, square, to_bytes
from ...progress import unobserved
from ..as_trained import rival_groups
from ..concept import ConceptSet, Source
from ..likeness import Likeness

MOST_PICTURES = 32  # of a concept; more would barely move a mean
# How far a subject's photos lie apart, against their distance from an empty picture. It is much
# the same for DINOv2, CLIP and a ResNet, and stands in where there is only one picture.
USUAL_SPREAD = 0.4
ROUNDING = 1e-6  # of the points' squared length: pictures that are nearer are the same
BLURRED_SIDE = 8  # pixels, which keep a picture's colours and show no face or lettering


def measure_likeness(
    concepts: ConceptSet,
    samples: Sequence[Sequence[Tensor]],
    pictures: Pictures,
    features: Loadable[Extractor],
    store: FeatureStore = NO_STORE,
    ignore_colour: bool = False,
) -> list[Likeness | None]:
    """From `samples` of each concept, as uint8. One that is foremost in no picture gets None."""
    in_grey = ignore_colour or "look" in concepts.roles
    describers = (Describer(features, each, in_grey) for each in (store, NO_STORE))
    comparison = _Comparison(concepts, pictures, *describers)
    own = [own_pictures(concepts, index) for index in range(len(samples))]
    return comparison.of_all(own, samples)


def own_pictures(concepts: ConceptSet, index: int) -> list[int]:
    """Those that hold a part, or where a concept outweighs its rivals. Of many, an even spread."""
    weights = concepts.weights
    own = weights[:, index] > 0
    if concepts.masks is None:
        rivals = next(group for group in rival_groups(concepts) if index in group)
        own &= weights[:, index] == weights[:, rivals].amax(1)
    rows = own.nonzero().flatten()
    return rows[torch.linspace(0, len(rows) - 1, min(len(rows), MOST_PICTURES)).long()].tolist()


def closeness(
    samples: Tensor, pictures: Tensor, blank: Tensor | None
) -> tuple[float | None, float, float | None]:
    """The score of points [S, F] beside points [N, F], and the two distances behind it.

    It is 1 where the first distance equals the second, and 0 where the samples are no nearer than
    `blank` [F] is. Without that, it is the ratio of the two.
    """
    to_pictures = float(squared_distances(samples, pictures).mean())
    spread = _spread(pictures)
    among = spread or 0.0 if len(pictures) > 1 else None
    if blank is not None:
        unrelated = float(squared_distances(blank[None], pictures).mean())
        # Pictures that are nearly as far from each other as from nothing would leave no scale.
        if (usual := spread or USUAL_SPREAD * unrelated) < (1 - USUAL_SPREAD / 2) * unrelated:
            return max(0.0, (unrelated - to_pictures) / (unrelated - usual)), to_pictures, among
    return spread and spread / max(to_pictures, _rounding(pictures)), to_pictures, among


def within_spread(samples: Tensor, pictures: Tensor) -> Tensor:
    """bool [S]: the samples that are near enough in their features to be copies.

    Miniatures alone would take any thing of the same outline on a plain backdrop for one.
    """
    nearest = squared_distances(samples, pictures).amin(1)
    spread = _spread(pictures)
    return nearest <= (spread or torch.inf)


def _spread(pictures: Tensor) -> float | None:
    """The mean squared distance among points [N, F], unless they are all the same."""
    among = float(torch.pdist(pictures.double()).square().mean()) if len(pictures) > 1 else 0
    return among if among > _rounding(pictures) else None


def _rounding(pictures: Tensor) -> float:
    return ROUNDING * float(pictures.square().sum(1).max())


def count_copies(samples: Sequence[Tensor], sources: Sequence[Source]) -> int:
    """Samples that are near-duplicates of a picture, whole or its centre, mirrored or not.

    Where the pictures are near-duplicates of each other, a copy has to be nearer than they are.
    """
    wholes = torch.stack([miniature(each.thumbnail / 255) for each in sources]) / 255
    centres = [miniature(square(each.picture, THUMBNAIL_SIZE)) / 255 for each in sources]
    forms = torch.cat([wholes, torch.stack(centres)])
    forms, copies = torch.cat([forms, forms.flip(-1)]), 0
    for sample in samples:
        unlike, form = mismatch((miniature(sample) / 255).expand_as(forms), forms).min(0)
        if unlike <= TOLERANCE:
            copied = form % len(wholes)
            others = wholes[(wholes != wholes[copied]).flatten(1).any(1)]
            usual = mismatch(wholes[copied].expand_as(others), others) if len(others) else None
            copies += usual is None or bool(unlike < usual.median())
    return copies


def blurred_if_copy(sample: Tensor, concepts: ConceptSet, index: int) -> Tensor:
    """A concept's sample, as uint8, in a form that gives none of its pictures away."""
    likeness = concepts.concepts[index].likeness
    sources = [concepts.pictures[row] for row in own_pictures(concepts, index)]
    if (
        (likeness and not likeness.copies)
        or not sources
        or not count_copies([sample / 255], sources)
    ):
        return sample
    small = resized(sample / 255, BLURRED_SIDE, BLURRED_SIDE)
    return to_bytes(resized(small, *sample.shape[1:]))


def with_copies_blurred(concepts: ConceptSet) -> ConceptSet:
    """The set, with thumbnails that can be shared."""
    shareable = (
        each
        if each.thumbnail is None
        else replace(each, thumbnail=blurred_if_copy(each.thumbnail, concepts, index))
        for index, each in enumerate(concepts.concepts)
    )
    return replace(concepts, concepts=tuple(shareable))


@dataclass(frozen=True)
class _Comparison:
    concepts: ConceptSet
    pictures: Pictures
    stored: Describer  # for the pictures
    passing: Describer  # for the samples, which nothing will ask about again

    def of_all(
        self, own: Sequence[Sequence[int]], samples: Sequence[Sequence[Tensor]]
    ) -> list[Likeness | None]:
        concepts, name = self.concepts, self.stored.features.network.name
        entries = self._entries(sorted({row for rows in own for row in rows}))
        blank = self.stored.blank(KINDS["subject"]) if set(concepts.roles) != {"look"} else None
        found: list[Likeness | None] = [None] * len(own)
        for index, (rows, drawn) in enumerate(zip(own, samples, strict=True)):
            if not rows or not len(drawn):
                continue
            role, drawn = concepts.roles[index], [each / 255 for each in drawn]
            if role == "part":
                points = self._of_part(index, rows, drawn)
            else:
                both = self.passing.describe(InMemory(drawn), KINDS[role])
                both += [entries[row] for row in rows]
                points = points_of(both, role).split([len(drawn), len(rows)])
            # An empty picture is a look like any other.
            figures = closeness(*points, blank["subject"] if blank and role != "look" else None)
            near = compress(drawn, within_spread(*points).tolist())
            copies = count_copies(list(near), [concepts.pictures[row] for row in rows])
            found[index] = Likeness(*figures, copies, len(drawn), len(rows), name)
        return found

    def _entries(self, rows: Sequence[int]) -> dict[int, Entry]:
        """Asked for as grouping asks for them, so that the store has them."""
        roles = sorted(set(self.concepts.roles) - {"part"})
        if not roles or not rows:
            return {}
        kinds = [*SMALL, *(kind for role in roles for kind in KINDS[role])]
        keys = self.stored.keys(self.pictures, kinds)
        entries = self.stored.describe(self.pictures, kinds, keys={row: keys[row] for row in rows})
        return dict(zip(rows, entries, strict=True))

    def _of_part(
        self, index: int, rows: Sequence[int], samples: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The part as it is cut from each picture, and what is most like it in each sample."""
        assert self.concepts.masks is not None
        size, cuts = self.stored.features.network.size, []
        for row in rows:
            mask = resized(self.concepts.masks[row, index, None].float(), SIZE, SIZE)[0]
            region = mask >= mask.max() / 2
            if (numbers := pieces(region.long())).any():  # it may occur several times
                region = numbers == numbers[numbers > 0].mode().values
            cuts.append(cut_out(self.pictures.read([row], 2 * size)[0].float().cpu(), region, size))
        parts = stacked(self.stored.describe(InMemory(cuts), ["subject"]), "subject")
        wholes = self.passing.describe(InMemory(samples), ["subject"])
        scenes, nearest = cut_scenes(InMemory(samples), self.passing, unobserved), []
        for whole, scene in zip(wholes, scenes, strict=True):
            things = stacked([whole, *scene.things], "subject")
            nearest.append(things[squared_distances(things, parts).mean(1).argmin()])
        return torch.stack(nearest), parts
