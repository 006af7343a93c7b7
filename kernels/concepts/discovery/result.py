"""What a discovery gives."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...diffusion.backend import Backend
from ...diffusion.denoiser import cost
from ..concept import Concept, ConceptSet
from .assignment import Assignment
from .dataset import Dataset
from .origins import Origin
from .settings import FOR_SAMPLES, Settings


@dataclass(frozen=True)
class Discovery:
    concepts: ConceptSet
    samples: Tensor  # uint8 [K, S, 3, 128, 128]
    losses: Sequence[tuple[int, float]]  # the validation loss, by step
    evaluations: dict[str, int]  # every pass of the denoiser, forward and backward

    def has_samples_for(self, settings: Settings) -> bool:
        return all(self.concepts.settings[name] == getattr(settings, name) for name in FOR_SAMPLES)

    @property
    def report(self) -> dict[str, Any]:
        return {
            "concepts": self.concepts.names,
            "identities": [concept.identity for concept in self.concepts.concepts],
            "triggers": [None if c.vectors else c.trigger for c in self.concepts.concepts],
            "roles": self.concepts.roles,
            "pictures": [picture.name for picture in self.concepts.pictures],
            "weights": self.concepts.weights.tolist(),
            "strays": [picture.name for picture in self.concepts.strays],
            "steps": self.losses[-1][0],
            "losses": self.losses,
            "evaluations": self.evaluations,
            "cost": cost(self.evaluations),
            "settings": self.concepts.settings,
            "likeness": [_likeness(concept) for concept in self.concepts.concepts],
        }


def _likeness(concept: Concept) -> dict[str, Any] | None:
    if (likeness := concept.likeness) is None:
        return None
    advice = likeness.advice(concept.lora is not None)
    return asdict(likeness) | {"verdict": likeness.verdict, "advice": advice}


def concept_set(
    backend: Backend,
    origin: Origin,
    assignment: Assignment,
    dataset: Dataset,
    concepts: Sequence[Concept],
    weights: Tensor,
) -> ConceptSet:
    """From the `weights` [E, K] of the data set's rows. A part's is its share of their area."""
    if assignment.masks is None:
        weights = torch.zeros(assignment.members.shape).index_copy(0, dataset.pictures, weights)
    else:
        weights = assignment.masks.sum((2, 3), dtype=torch.float32)
    if origin.settings.method == "fast":
        weights = F.normalize(weights, p=1)
    used = origin.used_settings() | {"resolution": backend.resolution}
    return ConceptSet(
        backend.family, tuple(concepts), assignment.sources, weights, used, assignment.masks
    )
