"""The things that recur inside scenes. Each is cut out, and then grouped as a subject is."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import UserError
from ..pictures import InMemory, Pictures, resized
from ..progress import Observer
from .features import SMALL, Describer, Entry, Kind, stacked
from .regions import SIZE, cut_out, find_regions
from .space import FeatureSpace
from .wholes import blank_of

SCENES_AT_ONCE = 32  # share one idea of the backdrop, at a cost that grows with their square
KINDS: tuple[Kind, ...] = (*SMALL, "scene", "patches")


class Scene(NamedTuple):
    small: Entry
    point: Tensor  # [C]: its mean patch
    regions: Tensor  # uint8 [SIZE, SIZE]: 0 for the backdrop, and its things from 1
    things: list[Entry]


def cut_scenes(pictures: Pictures, describer: Describer, observe: Observer) -> list[Scene]:
    keys, scenes = describer.keys(pictures, KINDS), []
    size = describer.features.network.size
    for chunk in torch.arange(len(keys)).tensor_split(math.ceil(len(keys) / SCENES_AT_ONCE)):
        entries = describer.describe(pictures, KINDS, observe, {n: keys[n] for n in chunk.tolist()})
        maps, pixels = stacked(entries, "patches").float(), [e["scene"] / 255 for e in entries]
        found = find_regions(maps, torch.stack([resized(each, SIZE, SIZE) for each in pixels]))
        cuts = [
            cut_out(scene, regions == number, size)
            for scene, regions in zip(pixels, found, strict=True)
            for number in range(1, int(regions.max()) + 1)
        ]
        things = iter(describer.describe(InMemory(cuts), ["subject"]) if cuts else ())
        for entry, point, regions in zip(entries, maps.mean((2, 3)), found.byte(), strict=True):
            own = [next(things) for _ in range(int(regions.max()))]
            scenes.append(Scene({kind: entry[kind] for kind in SMALL}, point, regions, own))
    return scenes


def part_masks(scenes: list[Scene], counted: Tensor, blank: Entry | None, count: int) -> Tensor:
    """uint8 [N, K, SIZE, SIZE], of which no two overlap. What does not recur has no mask."""
    sizes = [len(scene.things) for scene in scenes]
    counted = counted.repeat_interleave(torch.tensor(sizes))
    if not counted.any():
        raise UserError(
            "Nothing stands out from the backdrop of these pictures, so they have no parts. "
            "Set `find` to subjects or looks."
        )
    points = stacked([thing for scene in scenes for thing in scene.things], "subject")
    space = FeatureSpace(points, blank_of(blank, "part"), counted)
    if count > space.different:
        raise UserError(
            f"Asked for {count} parts, but the different things that stand out in these pictures "
            f"number {space.different}. Ask for fewer, or add pictures."
        )
    levels = 255 * space.assign(count).members.byte()
    pairs = zip(levels.split(sizes), scenes, strict=True)
    return torch.stack([F.pad(own.T, (1, 0))[:, scene.regions.long()] for own, scene in pairs])
