"""What a discovery begins with: pictures alone, their groups, or concepts to train further."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from typing import Any, ClassVar, cast

import torch
from torch import Tensor

from ...errors import UserError
from ...features import Extractor, Loadable, TextReader
from ...grouping import Group, Groups, GroupSettings, find_groups
from ...grouping.suggestions import with_suggestions
from ...identity import count_different
from ...limits import PICTURES
from ...pictures import THUMBNAIL_SIZE, InMemory, Pictures, thumbnail
from ...progress import Observer
from ..concept import Concept, ConceptSet, numbered_name
from ..sources import read_sources
from .assignment import Assignment, all_to_all, by_groups
from .continuation import continuing, continuing_parts
from .settings import FOR_GROUPING, FOR_NEW_CONCEPTS, Settings

Features = Callable[[], Loadable[Extractor]]
# Called with the pictures, the settings, the extractor, whether to suggest words, and the observer.
Grouper = Callable[[Pictures, GroupSettings, Loadable[Extractor], bool, Observer], Groups]


def group_plainly(
    pictures: Pictures,
    settings: GroupSettings,
    features: Loadable[Extractor],
    suggest: bool,
    observe: Observer,
) -> Groups:
    """It keeps no features, and suggests words only if the extractor itself reads them."""
    groups = find_groups(pictures, features, settings, observe=observe)
    if suggest and isinstance(features.network, TextReader):
        return with_suggestions(groups, cast(Loadable[TextReader], features), observe=observe)
    return groups


@dataclass(frozen=True)
class Origin(ABC):
    pictures: Pictures
    settings: Settings
    unused: ClassVar[tuple[str, ...]] = ()  # the settings that it takes the place of

    @abstractmethod
    def assign(self, observe: Observer) -> Assignment: ...

    def given(self) -> list[object]:
        """What shapes the training, beside the model, the pictures and the settings. No names."""
        return []

    def extractor(self) -> str:
        """The fingerprint of the extractor, if one is to group the pictures."""
        return ""

    def named(self, concepts: Sequence[Concept]) -> tuple[Concept, ...]:
        """Concepts that were trained from it earlier, under the names that it gives them now."""
        return tuple(concepts)

    def used_settings(self) -> dict[str, Any]:
        """As JSON has them."""
        used = {name: v for name, v in asdict(self.settings).items() if name not in self.unused}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in used.items()}

    @cached_property
    def digests(self) -> list[str]:
        return list(self.pictures.digests())


@dataclass(frozen=True)
class FromPictures(Origin):
    features: Features
    grouper: Grouper

    def __post_init__(self) -> None:
        least, count = _least_pictures(self.settings.grouping()), len(self.pictures)
        each = (self.pictures.read([index], THUMBNAIL_SIZE)[0] for index in range(count))
        if (different := count_different(map(thumbnail, each), enough=least)) < least:
            copies = f", of which only {different} differ" if different < count else ""
            raise UserError(
                f"So many concepts need at least {least} pictures, but there are {count}"
                f"{copies}. Add pictures, or lower num_concepts."
            )

    def assign(self, observe: Observer) -> Assignment:
        settings, grouping = self.settings, self.settings.grouping()
        if not self._needs_groups:
            (role,) = grouping.roles
            unknown = [Group(numbered_name(k), role) for k in range(settings.num_concepts)]
            return all_to_all(unknown, read_sources(self.pictures, observe))
        suggest = settings.method == "fast" and not settings.words
        groups = self.grouper(self.pictures, grouping, self.features(), suggest, observe)
        return FromGroups(self.pictures, settings, groups).assign(observe)

    def extractor(self) -> str:
        return self.features().network.fingerprint() if self._needs_groups else ""

    @property
    def _needs_groups(self) -> bool:
        """The paper's method asks them only how many concepts there are of each role."""
        counted = self.settings.num_concepts and len(self.settings.grouping().roles) == 1
        return self.settings.method == "fast" or not counted


@dataclass(frozen=True)
class FromGroups(Origin):
    groups: Groups
    unused = FOR_GROUPING

    def assign(self, observe: Observer) -> Assignment:
        if self.settings.method == "paper":
            unknown = [replace(group, suggestions=()) for group in self.groups.groups]
            return all_to_all(unknown, self.groups.sources)
        return by_groups(self.groups)

    def given(self) -> list[object]:
        """Not the suggestions: they come and go with their reader, and a kept run outlasts that."""
        assignment = by_groups(self.groups)
        return [assignment.roles, assignment.members, assignment.candidates, assignment.masks]

    def named(self, concepts: Sequence[Concept]) -> tuple[Concept, ...]:
        pairs = zip(concepts, self.groups.names, strict=True)
        return tuple(replace(concept, name=name) for concept, name in pairs)


@dataclass(frozen=True)
class FromConcepts(Origin):
    start: ConceptSet
    strays: Sequence[int]  # pictures that stay out, unless the set knows them
    unused = (*FOR_GROUPING, *FOR_NEW_CONCEPTS)

    def assign(self, observe: Observer) -> Assignment:
        start, sources = self.start, read_sources(self.pictures, observe)
        if self.settings.method == "paper":
            found = all_to_all(start.concepts, sources)
        elif "part" in start.roles:
            found = continuing_parts(start, sources)
        else:
            found = continuing(start, sources)
        candidates = found.candidates.index_fill(0, torch.tensor(self.strays).long(), False)
        return replace(found, candidates=candidates, training=start.training or {})

    def given(self) -> list[object]:
        start = self.start
        concepts = [(each.identity, each.role, each.templates) for each in start.concepts]
        known = (part for each in start.pictures for part in (each.thumbnail, each.aspect))
        return [concepts, self.strays, start.weights, start.masks, start.training, *known]

    def named(self, concepts: Sequence[Concept]) -> tuple[Concept, ...]:
        pairs = zip(concepts, self.start.concepts, strict=True)
        return tuple(
            replace(c, name=n.name, name_is_suggested=n.name_is_suggested) for c, n in pairs
        )

    def used_settings(self) -> dict[str, Any]:
        templates = self.settings.templates or self.start.settings.get("templates", ())
        return super().used_settings() | {"templates": list(templates)}


def origin_of(
    pictures: Pictures | Sequence[Tensor] | None,
    names: Sequence[str] | None,
    groups: Groups | None,
    start: ConceptSet | None,
    settings: Settings,
    features: Features | None,
    grouper: Grouper,
) -> Origin:
    """From `discover`'s arguments, refusing those that cannot work. Groups bring their pictures."""
    if groups is not None:
        pictures = groups.pictures
    elif pictures is None:
        pictures = InMemory([])
    elif isinstance(pictures, Sequence | Tensor):
        pictures = InMemory(list(pictures), names)
    PICTURES.check(len(pictures), "The set")
    if not len(pictures):
        raise UserError("There are no pictures. Add some, or give their groups.")
    if start is not None:
        strays = groups.strays if groups else []
        return FromConcepts(pictures, settings, _in_role(start, settings), strays)
    if groups is not None:
        return FromGroups(pictures, settings, groups)
    return FromPictures(pictures, settings, cache(features or _no_features), grouper)


def _no_features() -> Loadable[Extractor]:
    raise UserError("Pictures cannot be grouped without `features`. Give those, or `groups`.")


def _in_role(start: ConceptSet, settings: Settings) -> ConceptSet:
    """An embedding from another tool does not say that it is a look, so `find` may."""
    if start.pictures or settings.find != "looks":
        return start
    return replace(start, concepts=tuple(replace(each, role="look") for each in start.concepts))


def _least_pictures(settings: GroupSettings) -> int:
    """One for each concept of a role. A single scene can hold any number of parts."""
    if settings.find == "parts":
        return 1
    if len(settings.roles) > 1 and settings.looks:
        return max(settings.looks, settings.num_groups - settings.looks)
    return math.ceil(settings.num_groups / len(settings.roles))
