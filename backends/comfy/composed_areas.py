"""Where the host applies an entry of a conditioning, in latents of any rank."""

from collections.abc import Sequence
from uuid import uuid5

import torch
from comfy.samplers import add_area_dims, get_area_and_mult
from torch import Tensor

from ...kernels.concepts.composition.regions import Area, sides_of
from ...kernels.errors import UserError
from .composed_loras import without_loras
from .hook_carrier import Entry

LIMITS = {"area", "mask", "timestep_start", "timestep_end"}  # keys that the host's nodes set


def cropped_to(area: Area | None, entries: list[Entry], x: Tensor) -> list[Entry]:
    """Within any area that the host's nodes gave them."""
    if area is None:
        return entries
    rows, columns = (range(*span) for span in area.edges(*sides_of(x)))
    cropped = []
    for entry in entries:
        if entry.get("control"):
            raise UserError(
                "ComfyUI would squeeze the ControlNet's whole picture into each AREA. "
                "Write MASK for AREA in the Concept AND Composer."
            )
        *frames, own_rows, own_columns = _spans(entry.get("area"), x)
        spans = [*frames, _shared(rows, own_rows), _shared(columns, own_columns)]
        if all(spans):
            within = *map(len, spans), *(span.start for span in spans)
            cropped.append(entry | {"area": within, "uuid": uuid5(entry["uuid"], repr(area))})
    return cropped


def coverage_of(entries: list[Entry], x: Tensor, sigma: Tensor) -> Tensor | None:
    """How strongly the host would weigh these entries at each place. None outside their steps."""
    if len(entries) == 1 and LIMITS.isdisjoint(entries[0]):
        return torch.full_like(x, entries[0].get("strength", 1.0))
    placed = (get_area_and_mult(without_loras(entry), x, sigma) for entry in entries)
    found = [each for each in placed if each is not None]
    coverage = torch.zeros_like(x)
    for each in found:
        window = coverage
        for axis, span in enumerate(_spans(each.area, x), 2):
            window = window.narrow(axis, span.start, len(span))
        window += each.mult
    return coverage if found else None


def _spans(area: Sequence[int] | None, x: Tensor) -> list[range]:
    """Along each axis after the channels. The host's area is their lengths, then their starts."""
    sizes, area = x.shape[2:], add_area_dims(list(area or ()), x.ndim - 2)
    axes = zip(sizes, area, area[len(area) // 2 :], strict=False)
    return [range(size)[start : start + length] for size, length, start in axes]


def _shared(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))
