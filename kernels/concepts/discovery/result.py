"""What a discovery gives, and where it is kept once it has finished."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from ...diffusion.denoiser import cost
from ..concept import ConceptSet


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
            "identities": [concept.identity for concept in self.concepts.concepts],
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


class Results(Protocol):
    """Where finished runs are kept, by a key that stands for all of their training's inputs."""

    def load(self, key: str) -> Discovery | None: ...

    def save(self, key: str, found: Discovery) -> bool:
        """Whether it was kept."""
