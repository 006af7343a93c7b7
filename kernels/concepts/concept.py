"""Concepts, and the sets that they are discovered in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from ..diffusion.backend import Family, Vectors
from ..diffusion.families import common_family
from ..diffusion.lora import Lora
from ..errors import UserError
from ..hashing import digest
from ..pictures import thumbnail
from .likeness import Likeness
from .masks import unstretched

Role = Literal["subject", "look", "part"]

IDENTITY_LENGTH = 12  # hexadecimal digits


def vector_count(vectors: Vectors) -> int:
    """The tokens that a concept takes in a prompt, which is the same for every encoder."""
    return len(next(iter(vectors.values()), ()))


def numbered_name(index: int) -> str:
    """What a concept is called until it is named."""
    return f"c{index + 1}"


def rivals_among(roles: Sequence[Role]) -> list[list[int]]:
    """The concepts of each role. A subject and a look do not compete: a picture has both."""
    return [[k for k, own in enumerate(roles) if own == role] for role in dict.fromkeys(roles)]


@dataclass(frozen=True, eq=False)
class Concept:
    name: str
    vectors: Vectors  # none if it is a LoRA alone
    role: Role = "subject"
    thumbnail: Tensor | None = None  # a generated sample, uint8 [3, 128, 128]
    templates: tuple[str, ...] = ()  # the prompts that it was trained in, if they are known
    resolution: int = 0  # and the size that it was trained at
    name_is_suggested: bool = False  # by a model, so that a better suggestion may replace it
    lora: Lora | None = None
    trigger: str = ""  # the words that it started from, which stand for it if it has no vectors
    likeness: Likeness | None = None  # of its samples, when it was trained

    @property
    def phrase(self) -> tuple[str | Vectors | Lora, ...]:
        """What `<name>` stands for in a prompt."""
        return self.vectors or self.trigger, *([self.lora] if self.lora else [])

    @cached_property
    def identity(self) -> str:
        """The same under any name and in any set or file, since only what was learned counts."""
        vectors = {key: rows.float() for key, rows in self.vectors.items()}
        learned = [vectors or self.trigger, *([self.lora.identity] if self.lora else [])]
        return digest(*learned)[:IDENTITY_LENGTH]


@dataclass(frozen=True, eq=False)
class Source:
    """A picture that a set was discovered from."""

    name: str
    thumbnail: Tensor  # uint8 [3, 128, 128], stretched over it
    # Width over height of what the thumbnail and any masks cover. That is all of the picture, or in
    # sets of format version 1 its central square.
    aspect: float = 1.0

    @classmethod
    def of(cls, name: str, picture: Tensor) -> "Source":
        return cls(name, thumbnail(picture), picture.shape[2] / picture.shape[1])

    @property
    def picture(self) -> Tensor:
        """The thumbnail in its own shape, [3, H, W] in [0, 1]."""
        return unstretched(self.thumbnail, self.aspect)


@dataclass(frozen=True, eq=False)
class ConceptSet:
    """K concepts and how much each explains of N pictures. It lives on the CPU."""

    family: Family
    concepts: tuple[Concept, ...]
    pictures: tuple[Source, ...]
    weights: Tensor  # [N, K]
    settings: Mapping[str, Any] = field(default_factory=dict)
    masks: Tensor | None = None  # of parts: uint8 [N, K, h, w]
    # Lets discovery go on exactly where it stopped. Not saved, and void once the set is edited.
    training: Mapping[str, Tensor] | None = None

    @classmethod
    def without_pictures(cls, family: Family, *concepts: Concept) -> "ConceptSet":
        return cls(family, concepts, (), torch.zeros(0, len(concepts)))

    @property
    def names(self) -> list[str]:
        return [concept.name for concept in self.concepts]

    @property
    def roles(self) -> list[Role]:
        return [concept.role for concept in self.concepts]

    @property
    def strays(self) -> list[Source]:
        """The pictures that no concept has a share in."""
        pairs = zip(self.pictures, self.weights.any(1), strict=True)
        return [picture for picture, explained in pairs if not explained]

    def index(self, name: str) -> int:
        if name not in self.names:
            known = ", ".join(f"<{known}>" for known in self.names)
            raise UserError(f"There is no concept <{name}>. The concepts are {known}.")
        return self.names.index(name)

    def strongest_pictures(self, index: int) -> list[int]:
        """The pictures that a concept has a positive weight in, strongest first."""
        weights, order = self.weights[:, index].sort(descending=True, stable=True)
        return order[weights > 0].tolist()

    def check_fits(self, family: Family, widths: Mapping[str, int]) -> None:
        """Refuse another base model, or one whose text encoders cannot read these vectors."""
        if not common_family(family, self.family):
            raise UserError(
                f"These concepts are for {self.family}, but the model is {family}. "
                f"Load {self.family} or a model made from it, or discover them again on this one."
            )
        for concept in self.concepts:
            for key, vectors in concept.vectors.items():
                if vectors.shape[-1] != widths[key]:
                    raise UserError(
                        f"<{concept.name}> is {vectors.shape[-1]} wide, but this text encoder is "
                        f"{widths[key]} wide. Load the checkpoint that it was made for."
                    )
