"""What classification finds out about a picture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from ...errors import UserError

# Labels that stand for no concept.
NO_MATCH, NOT_SURE = "no match", "not sure"
JOINT = " + "  # between a picture's subject and its look


@dataclass(frozen=True, slots=True)
class Prediction:
    name: str
    weights: tuple[float, ...]  # one for each concept, with a sum of 1
    label: str
    confidence: float
    passes: int  # of the denoiser, spent on this picture
    given: str = ""  # its class, if the user said
    signed: tuple[float, ...] = ()  # what the probe reads: weights that may be negative
    joined: tuple[str, ...] = ()  # the concepts in the label, whose own names may hold a plus

    def relabelled(self, label: str, confidence: float) -> "Prediction":
        """With a label that is not made of concepts."""
        return replace(self, label=label, confidence=confidence, joined=())


@dataclass(frozen=True, eq=False)
class Results:
    """Pictures with their predictions."""

    concepts: Sequence[str]
    labels: Sequence[str]  # all that a picture could have been given
    predictions: Sequence[Prediction]
    pictures: Sequence[Tensor]
    probe_accuracy: float | None = None  # on the given classes, each left out in its turn

    @classmethod
    def unlabelled(cls, pictures: Sequence[Tensor], names: Sequence[str]) -> "Results":
        return cls((), (), [Prediction(name, (), "", 0, 0) for name in names], pictures)

    def with_label(self, label: str) -> list[int]:
        """Which pictures have the label, alone or joined. It may be written as `<c1>`."""
        if not (wanted := self._named(label) or self._named(label.strip())):
            raise UserError(f"There is no label '{label}'. Choose from: {', '.join(self.labels)}.")
        return [n for n, v in enumerate(self.predictions) if wanted <= set(v.joined or [v.label])]

    def _named(self, text: str) -> set[str]:
        """The labels that a text joins, or none. One that has the whole text as its name wins."""
        spellings = {f"<{each}>": each for each in self.labels} | {e: e for e in self.labels}
        if text in spellings:
            return {spellings[text]}
        for spelling, first in spellings.items():
            head = spelling + JOINT
            if text.startswith(head) and (others := self._named(text.removeprefix(head))):
                return {first, *others}
        bare = text.replace("<", "").replace(">", "")
        return self._named(bare) if bare != text else set()

    @property
    def report(self) -> dict[str, Any]:
        return {
            "concepts": self.concepts,
            "pictures": [prediction.name for prediction in self.predictions],
            "labels": [prediction.label for prediction in self.predictions],
            "confidence": [prediction.confidence for prediction in self.predictions],
            "weights": [prediction.weights for prediction in self.predictions],
            "probe_accuracy": self.probe_accuracy,
            "evaluations": {"forward": sum(v.passes for v in self.predictions), "backward": 0},
        }
