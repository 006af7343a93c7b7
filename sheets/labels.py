"""Sheets of pictures, grouped by their label."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from PIL import Image
from torch import Tensor

from ..kernels.concepts.classification.predictions import NO_MATCH, NOT_SURE, Prediction
from .layout import GAP, TILE, captioned, column, flowed, grid, page, text, whole_tile

COLUMNS = 10
MOST_LABELS = 40


def label_sheet(predictions: Sequence[Prediction], picture: Callable[[int], Tensor]) -> Image.Image:
    """A large group shows its surest and least sure pictures. Only those are asked for."""
    order = sorted(range(len(predictions)), key=lambda index: -predictions[index].confidence)
    captions = [f"{each.confidence:.0%}: {PurePosixPath(each.name).stem}" for each in predictions]
    ends = f"the {COLUMNS} surest, then the {COLUMNS} least sure"
    return _by_label([each.label for each in predictions], order, captions, picture, ends)


def evaluation_sheet(
    report: Mapping[str, Any], pictures: Sequence[Tensor], names: Sequence[str]
) -> Image.Image:
    """Each class, and apart from it the pictures that are only nearest to it."""
    labels = ["Pictures"] * len(pictures)
    if "labels" in report:
        pairs = zip(report["labels"], report["recognised"], strict=True)
        labels = [label if clear else f"{label}, not recognised" for label, clear in pairs]
    ends = f"the first {COLUMNS} and the last {COLUMNS}"
    return _by_label(labels, range(len(labels)), names, pictures.__getitem__, ends)


def _by_label(
    labels: Sequence[str],
    order: Sequence[int],
    captions: Sequence[str],
    picture: Callable[[int], Tensor],
    ends: str,
) -> Image.Image:
    """A large group shows both ends of the `order`, and says in the words of `ends` which."""
    groups: dict[str, list[int]] = defaultdict(list)
    for index in order:
        groups[labels[index]].append(index)

    def section(label: str) -> Image.Image:
        members, heading = groups[label], f"{label}: {len(groups[label])} of {len(labels)}"
        if len(members) > 2 * COLUMNS:
            members, heading = members[:COLUMNS] + members[-COLUMNS:], f"{heading} ({ends})"
        tiles = [captioned(whole_tile(picture(index)), captions[index]) for index in members]
        return column([text(heading, size=18), grid(tiles, COLUMNS)])

    largest = sorted(groups, key=lambda label: -len(groups[label]))[:MOST_LABELS]
    shown = sorted(largest, key=lambda label: (label in (NO_MATCH, NOT_SURE), label.casefold()))
    hidden = len(groups) - len(shown)
    note = [text(f"{hidden} smaller groups are not shown.")] if hidden else []
    return page([*flowed([section(label) for label in shown], COLUMNS * (TILE + GAP)), *note])
