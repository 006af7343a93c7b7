"""Discovery's sheet: each concept's samples and strongest pictures, the weights and the loss."""

from collections.abc import Sequence

import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from ..kernels.concepts.concept import Concept, ConceptSet
from ..kernels.concepts.discovery.result import Discovery
from ..kernels.pictures import resized
from .layout import (
    ACCENT,
    FAINT,
    GAP,
    INK,
    PAPER,
    TILE,
    blank,
    captioned,
    column,
    page,
    row,
    text,
    tile,
    whole_tile,
)

STRONGEST = 5
OUTSIDE = 0.2  # how much of a picture shows outside a part
LABEL_WIDTH = 72
CHART_WIDTH, CHART_HEIGHT = 480, 150


def discovery_sheet(discovery: Discovery) -> Image.Image:
    found = discovery.concepts
    source = f" in {len(found.pictures)} pictures" if found.pictures else ""
    title = (
        f"{len(found.concepts)} concepts{source}: {found.family}, "
        f"{found.settings['method']} method, {discovery.report['steps']:,} steps"
    )
    rows = [_concept_row(discovery, index) for index in range(len(found.concepts))]
    weights = [_weights(found.weights, found.names)] if found.pictures else []
    charts = row([*weights, _loss(discovery.losses)], gap=5 * GAP)
    return page([text(title, size=20), *rows, *_strays(found), charts])


def _concept_row(discovery: Discovery, index: int) -> Image.Image:
    found = discovery.concepts
    samples = [captioned(tile(sample), "generated") for sample in discovery.samples[index]]
    pictures = [
        captioned(
            whole_tile(_where(found, number, index)),
            f"{found.weights[number, index]:.2f}  {found.pictures[number].name}",
        )
        for number in found.strongest_pictures(index)[:STRONGEST]
    ]
    name, role = f"<{found.names[index]}>", found.concepts[index].role
    label = column([text(name, LABEL_WIDTH, size=18), text(role, size=12)], gap=0)
    shown = row([label, *samples, blank(TILE // 8, 1), *pictures])
    return column([shown, *_notes(found.concepts[index])], gap=2)


def _notes(concept: Concept) -> list[Image.Image]:
    notes = []
    if concept.trigger and not concept.vectors:
        notes.append(text(f"Trigger: {concept.trigger}", CHART_WIDTH, size=13))
    if likeness := concept.likeness:
        advice = likeness.advice(concept.lora is not None)
        notes.append(text(f"{likeness.summary}. {advice}", size=13))
    return [row([blank(LABEL_WIDTH, 1), note]) for note in notes]


def _where(found: ConceptSet, number: int, index: int) -> Tensor:
    """A picture, dimmed outside the concept if that is a part."""
    picture = found.pictures[number].picture
    if found.masks is None:
        return picture
    mask = resized(found.masks[number, index, None] / 255, *picture.shape[1:])
    return torch.lerp(torch.tensor(0.5), picture, mask.clamp(min=OUTSIDE))


def _strays(found: ConceptSet) -> list[Image.Image]:
    strays = found.strays
    tiles = [captioned(whole_tile(each.picture), each.name) for each in strays[:STRONGEST]]
    title = text(f"In no concept: {len(strays)} of the pictures", size=13)
    return [column([title, row(tiles)])] if strays else []


def _weights(weights: Tensor, names: Sequence[str]) -> Image.Image:
    """A heat map with a row for each concept, and the pictures in order of their strongest."""
    order = weights.argmax(1).sort(stable=True).indices
    top = max(1.0, float(weights.max()))
    levels = (weights[order].T.clamp(min=0) / top * 255).to(torch.uint8).contiguous()
    height = max(16, CHART_HEIGHT // len(names))
    heat = ImageOps.colorize(Image.fromarray(levels.numpy()), PAPER, ACCENT)
    heat = heat.resize((CHART_WIDTH, height * len(names)), Image.Resampling.NEAREST)
    labels = [text(name, LABEL_WIDTH, size=11) for name in names]
    side = column(labels, gap=height - labels[0].height)
    title = text(f"Weights from 0 to {top:.2g}, one column for each picture", size=13)
    return column([title, row([side, ImageOps.expand(heat, 1, FAINT)])])


def _loss(losses: Sequence[tuple[int, float]]) -> Image.Image:
    (_, first), (steps, last) = losses[0], losses[-1]
    low, high = (extreme(loss for _, loss in losses) for extreme in (min, max))
    points = [
        (
            GAP + (CHART_WIDTH - 2 * GAP) * step / steps,
            GAP + (CHART_HEIGHT - 2 * GAP) * (high - loss) / (high - low or 1),
        )
        for step, loss in losses
    ]
    chart = blank(CHART_WIDTH, CHART_HEIGHT)
    pen = ImageDraw.Draw(chart)
    pen.line(points, ACCENT, width=2)
    for point in points:
        pen.circle(point, 2, INK)
    title = f"Validation loss: {first:.4g} at step 0, {last:.4g} at step {steps:,}"
    return column([text(title, size=13), ImageOps.expand(chart, 1, FAINT)])
