"""The result of grouping."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ..concepts.concept import Role, Source
from ..features import Extractor, Loadable
from ..pictures import Pictures
from .settings import GroupSettings


def even_shares(members: Tensor) -> Tensor:
    """Rows [N, K] that sum to 1: over a picture's groups, or over all if it has none."""
    return F.normalize((members | ~members.any(1, keepdim=True)).float(), p=1)


@dataclass(frozen=True)
class Group:
    name: str  # a valid <name>: its folder's, or c1, c2 and so on across the roles, subjects first
    role: Role
    suggestions: tuple[str, ...] = ()  # words for it, best first
    words: str = ""  # the user's own for it, as their captions have them: "sks dog"
    repeats: int = 1  # of each picture in an epoch, as in kohya's `10_sks dog`


@dataclass(frozen=True, eq=False)
class Groups:
    """N pictures in K groups, of which none is empty. It holds no model and no large pixels."""

    groups: tuple[Group, ...]
    sources: tuple[Source, ...]
    members: Tensor  # bool [N, K]: one group of each role, or any number of parts; none for a stray
    soft_assignment: Tensor  # [N, K], with a sum of 1 in each role
    doubtful: Tensor  # bool [N]: worth asking the diffusion model about; never a confirmed picture
    confirmed: Tensor  # bool [N]: by the user
    duplicates: Mapping[int, int]  # each near-duplicate's original, whose groups it shares
    masks: Tensor | None  # of parts: uint8 [N, K, h, w], 0 or 255, stretched over the whole picture
    pictures: Pictures  # where to read them again
    settings: GroupSettings = field(default_factory=GroupSettings)  # that they were found with
    extractor: str = ""  # the name of the one that they were found with
    features: Loadable[Extractor] | None = None  # that extractor, if the caller holds it anyway
    # [N, F] for each role: where the whole pictures lie, if an extractor has seen them
    points: Mapping[Role, Tensor] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [group.name for group in self.groups]

    @property
    def roles(self) -> list[Role]:
        return [group.role for group in self.groups]

    @property
    def strays(self) -> list[int]:
        """The pictures that are in no group."""
        return (~self.members.any(1)).nonzero().flatten().tolist()

    @property
    def report(self) -> dict[str, Any]:
        """For JSON, with the pictures by name."""
        names = [source.name for source in self.sources]

        def named(chosen: Tensor) -> list[str]:
            return [names[index] for index in chosen.nonzero().flatten().tolist()]

        return {
            "groups": [
                {
                    "name": group.name,
                    "role": group.role,
                    "suggestions": list(group.suggestions),
                    "pictures": named(own),
                    "words": group.words,
                    "repeats": group.repeats,
                }
                for group, own in zip(self.groups, self.members.T, strict=True)
            ],
            "strays": [names[index] for index in self.strays],
            "duplicates": [
                {"picture": names[copy], "original": names[original]}
                for copy, original in self.duplicates.items()
            ],
            "doubtful": named(self.doubtful),
            "extractor": self.extractor,
            "ignore_colour": self.settings.ignore_colour,
        }
