"""How like its pictures a concept's samples are."""

import math
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["good", "low", "copies", "unknown"]

LOW = 0.7  # new photos of a subject score above it, and photos of another of its kind below


@dataclass(frozen=True)
class Likeness:
    """`asdict` gives JSON, and the constructor checks what comes back from it."""

    # 1: as near to the pictures as those are to each other. None where that cannot be told.
    score: float | None
    to_pictures: float  # the mean squared distance of the samples' features to the pictures'
    among_pictures: float | None  # and of the pictures' to each other, if there are several
    copies: int  # samples that repeat one of the pictures
    samples: int
    pictures: int
    extractor: str

    def __post_init__(self) -> None:
        figures = self.to_pictures, *(x for x in (self.score, self.among_pictures) if x is not None)
        counts = self.copies, self.samples, self.pictures
        if not (
            all(type(each) in (int, float) and 0 <= each < math.inf for each in figures)
            and all(type(each) is int and each >= 0 for each in counts)
            and type(self.extractor) is str
        ):
            raise ValueError("a concept's likeness is not valid")

    @property
    def verdict(self) -> Verdict:
        if self.copies:
            return "copies"
        if self.score is None:
            return "unknown"
        return "low" if round(self.score, 2) < LOW else "good"  # as it is shown

    @property
    def summary(self) -> str:
        score = "unknown" if self.score is None else f"{self.score:.0%}"
        note = {"low": ", low", "copies": ", copies"}.get(self.verdict, "")
        return f"Likeness {score}{note}"

    def advice(self, has_lora: bool) -> str:
        """What is wrong and what to change, or nothing."""
        match self.verdict:
            case "copies":
                return (
                    f"Samples that repeat one of its pictures: {self.copies} of {self.samples}. "
                    "Add pictures in other poses and places, give captions, or lower `steps`."
                )
            case "unknown":
                return "Its pictures do not differ, so they give no scale. Add others."
            case "low" if has_lora:
                return (
                    "Its samples are unlike its pictures. Take out the pictures that show "
                    "something else, add clear ones, or raise `steps`."
                )
            case "low":
                return (
                    "Its samples are unlike its pictures. Set `learn` to lora, which holds far "
                    "more detail than an embedding."
                )
        return ""
