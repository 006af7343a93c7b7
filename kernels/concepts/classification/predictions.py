"""What classification finds out about a picture."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from ...errors import UserError
from ...pictures import picture_names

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
    leaders: tuple[str, ...] = ()  # those that would be in it, where the probe gave it a class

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
    def unlabelled(
        cls,
        pictures: Sequence[Tensor],
        names: Sequence[str] | None,
        concepts: Sequence[str],
        classes: Sequence[str],
    ) -> "Results":
        """As much as is known beforehand. `classes` are the concepts, or those of the probe."""
        predictions = [Prediction(n, (), "", 0, 0) for n in picture_names(len(pictures), names)]
        return cls(concepts, [*classes, NO_MATCH, NOT_SURE], predictions, pictures)

    @property
    def commonest_label(self) -> str:
        """Of those that stand for something, if any picture has one."""
        counts = Counter(prediction.label for prediction in self.predictions)
        return max(counts, key=lambda label: (label not in (NO_MATCH, NOT_SURE), counts[label]))

    def with_label(self, label: str) -> list[int]:
        """Which pictures have the label, alone or joined. It may be written as `<c1>`.

        No label means the commonest. Under the probe's classes, concepts still find their pictures.
        """
        numbered = list(enumerate(self.predictions))
        if not label.strip():
            commonest = self.commonest_label
            return [n for n, each in numbered if each.label == commonest]
        if wanted := _named(label, self.labels):
            return [n for n, each in numbered if wanted <= set(each.joined or [each.label])]
        if wanted := _named(label, self.concepts):
            return [n for n, each in numbered if wanted <= set(each.leaders)]
        choices = ", ".join(dict.fromkeys([*self.labels, *self.concepts]))
        raise UserError(f"There is no label '{label}'. Choose from: {choices}.")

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


def _named(text: str, labels: Sequence[str]) -> set[str]:
    """The labels that a text joins, or none. One that has the whole text as its name wins."""
    spellings = {f"<{each}>": each for each in labels} | {each: each for each in labels}
    if text in spellings:
        return {spellings[text]}
    for spelling, first in spellings.items():
        head = spelling + JOINT
        if text.startswith(head) and (others := _named(text.removeprefix(head), labels)):
            return {first, *others}
    bare = text.strip() if text != text.strip() else text.replace("<", "").replace(">", "")
    return _named(bare, labels) if bare != text else set()
