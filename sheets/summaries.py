"""Results in a few lines for people. Programs read the reports that these are made from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..kernels.concepts.classification.predictions import NO_MATCH, NOT_SURE, Prediction, Results
from ..kernels.matching.generator import Generator
from .groups import counted

Report = Mapping[str, Any]


class Line(NamedTuple):
    name: str
    value: str
    note: str = ""  # what it means, and which way is better

    def __str__(self) -> str:
        both = self.value and self.note
        return f"{self.name}: " + (
            f"{self.value} ({self.note})" if both else self.value + self.note
        )


@dataclass(frozen=True)
class Summary:
    heading: str
    lines: Sequence[Line] = ()
    problem: str = ""  # why a part of the result is missing

    def __str__(self) -> str:
        return "\n".join(filter(None, (self.heading, self.problem, *map(str, self.lines))))


def evaluation_summary(report: Report) -> Summary:
    count, lines = report["pictures"], []

    def add_share(name: str, key: str, note: str, among: int = count) -> None:
        if (share := report.get(key)) is not None:
            lines.append(Line(name, f"{share:.0%}", f"{round(share * among)} of {among} {note}"))

    if "counts" in report:
        named = report["pictures_of_known_class"]
        add_share("Plain share right", "share_right", "get the class that their name gives", named)
        if not named:
            lines.append(Line("Plain share right", "", "Needs `names` that hold the classes"))
        add_share("Plain share recognised", "share_recognised", f"where {report['recognised_if']}")
        add_share("Paper's accuracy", "paper_accuracy", f"where {report['paper_rule']}")
        counts = ", ".join(f"{name} {number}" for name, number in report["counts"].items())
        lines += [
            Line(
                "Paper's KL",
                f"{report['kl_from_uniform']:.3f}",
                "KL(uniform || classes). Lower is better, and 0 is an even spread",
            ),
            Line("Reverse KL", f"{report['kl_to_uniform']:.3f}", "Lower is better"),
            Line("Pictures by class", "", counts),
        ]
    if report["diversity"] is not None:
        lines.append(Line("Diversity", f"{report['diversity']:.2f}", "Higher is more varied"))
    heading = f"{counted(count, 'picture')}, judged by {report['extractor']}"
    return Summary(heading, lines, report.get("unjudged", ""))


def naming_summary(report: Report, before: Sequence[str]) -> Summary:
    """`before` are the names that the concepts came with."""
    lines = []
    for old, new in zip(before, report["concepts"], strict=True):
        if naming := report["names"].get(old):
            nearest = ", ".join(naming["suggestions"])
            lines.append(Line(old, "stays" if new == old else new, f"Nearest: {nearest}"))
        else:
            lines.append(Line(old, "stays", "It has no pictures to be named by"))
    changed = sum(old != new for old, new in zip(before, report["concepts"], strict=True))
    return Summary(f"{changed} of {counted(len(before), 'concept')} renamed", lines)


def gan_summary(architecture: str, gan: Generator) -> Summary:
    height, width = gan.resolution
    heading = f"{architecture}, {width} x {height} px"
    if gan.classes > 1:
        heading += f", {gan.classes} classes"
    doubt = f"It seems to have classes. If it draws badly, set `classes` to {gan.likely_classes}."
    return Summary(heading, problem=doubt if gan.likely_classes else "")


def match_summary(report: Report, names: Sequence[str]) -> Summary:
    """`names` are the inputs'."""
    each, beyond = report["mmd2_each"], [names[index] for index in report["beyond"]]
    ending = "until it gained no more" if report["converged"] else "to the limit"
    lines = [
        Line("MMD²", f"{report['mmd2']:.3g}", "Lower is closer. 0 is perfect"),
        Line("At the start", f"{report['mmd2_start']:.3g}"),
        Line("At random", f"{report['mmd2_random']:.3g}", "For scale"),
        Line("Drift", f"{report['drift']:.2f}", "Above 1 looks less natural"),
    ]
    if len(each) > 1:
        worst = f"Frame {each.index(max(each)) + 1} of {len(each)}. The others are means"
        lines.insert(1, Line("Worst frame", f"{max(each):.3g}", worst))
    heading = f"Searched {report['space']} for {counted(report['steps'], 'step')}, {ending}"
    listed = ", ".join(beyond[:3]) + (f" and {len(beyond) - 3} more" if beyond[3:] else "")
    problem = f"Beyond the GAN, which drew nothing close: {listed}." if beyond else ""
    return Summary(heading, lines, problem)


def label_summary(predictions: Sequence[Prediction], probe: float | None = None) -> Summary:
    """The commonest label first. `probe` is its held-out accuracy."""
    counts = Counter(prediction.label for prediction in predictions).most_common()
    lines = [
        Line(label, f"{count:,}", f"{count / len(predictions):.0%}")
        for label, count in sorted(counts, key=lambda pair: pair[0] in (NO_MATCH, NOT_SURE))
    ]
    heading = f"{counted(len(predictions), 'picture')} labelled"
    if probe is not None:
        heading += f". The probe gets {probe:.0%} of held-out examples right"
    return Summary(heading, lines)


def choice_summary(results: Results, label: str, count: int) -> Summary:
    pictures = counted(len(results.predictions), "picture")
    return Summary(f"{label.strip() or results.commonest_label}: {count:,} of {pictures}")
