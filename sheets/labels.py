"""The classifier's sheet: pictures grouped by their label."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from PIL import Image
from torch import Tensor

from ..kernels.concepts.classification.predictions import NO_MATCH, NOT_SURE, Prediction
from .layout import GAP, TILE, captioned, column, flowed, grid, page, text, whole_tile

COLUMNS = 10
MOST_LABELS = 40


def label_sheet(predictions: Sequence[Prediction], picture: Callable[[int], Tensor]) -> Image.Image:
    """A large group shows its surest and least sure pictures. Only those are asked for."""
    groups: dict[str, list[int]] = defaultdict(list)
    for index in sorted(range(len(predictions)), key=lambda index: -predictions[index].confidence):
        groups[predictions[index].label].append(index)

    def shown(index: int) -> Image.Image:
        caption = (
            f"{predictions[index].confidence:.0%}: {PurePosixPath(predictions[index].name).stem}"
        )
        return captioned(whole_tile(picture(index)), caption)

    def section(label: str) -> Image.Image:
        members, heading = groups[label], f"{label}: {len(groups[label])} of {len(predictions)}"
        if len(members) > 2 * COLUMNS:
            members = members[:COLUMNS] + members[-COLUMNS:]
            heading += f" (the {COLUMNS} surest, then the {COLUMNS} least sure)"
        return column([text(heading, size=18), grid([shown(i) for i in members], COLUMNS)])

    largest = sorted(groups, key=lambda label: -len(groups[label]))[:MOST_LABELS]
    order = sorted(largest, key=lambda label: (label in (NO_MATCH, NOT_SURE), label.casefold()))
    hidden = len(groups) - len(order)
    note = [text(f"{hidden} smaller groups are only in the table.")] if hidden else []
    return page([*flowed([section(label) for label in order], COLUMNS * (TILE + GAP)), *note])
