"""Near-duplicates: one picture that was resized, recompressed or slightly cropped.

Features propose the pairs and pixels decide, because another photo of a subject may have nearer
features than a poor copy has.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..pictures import LEVEL, resized, to_bytes
from .clusters import NEIGHBOURS

SIDE = 32  # pixels of a miniature: it keeps outlines, and loses what compression adds
STEPS = 4  # of alignment at each scale, which undo a crop of a tenth at each edge
TOLERANCE = 0.45  # copies of photos stay below it, and other photos of one subject lie above
BLOCK_TOLERANCE = 1.2  # the same for the worst block, which shows a small subject on one backdrop
AT_ONCE = 256  # for memory; it changes no result


def miniature(picture: Tensor) -> Tensor:
    """The whole picture as uint8 [3, SIDE, SIDE]."""
    return to_bytes(resized(picture, SIDE, SIDE))


def find_duplicates(
    miniatures: Tensor, points: Tensor, looks: Tensor | None = None
) -> dict[int, int]:
    """Each near-duplicate's original, which is the first of them and no duplicate itself.

    A miniature shows no grain or blur. Where those count, the statistics of the `looks` [N, F]
    have to agree as well.
    """
    originals, tried = torch.arange(len(points)), set[tuple[int, int]]()
    # Many copies of one picture hide its other copies, so those that are left are searched again.
    while pairs := sorted(_neighbours(points, originals.unique()) - tried):
        tried.update(pairs)
        for chunk in torch.tensor(pairs).split(AT_ONCE):
            unlike = mismatch(*(miniatures[chunk.T] / 255))
            if looks is not None:
                unlike += looks[chunk].diff(dim=1).norm(dim=2)[:, 0]
            for first, second in chunk[unlike <= TOLERANCE].tolist():
                if originals[first] == first and originals[second] == second:
                    originals[originals == second] = first
    return {copy: first for copy, first in enumerate(originals.tolist()) if copy != first}


def _neighbours(points: Tensor, among: Tensor) -> set[tuple[int, int]]:
    pairs, others = set[tuple[int, int]](), points[among]
    for rows in among.split(AT_ONCE):
        nearest = torch.cdist(points[rows], others).topk(min(NEIGHBOURS + 1, len(among)), 1, False)
        for row, own in zip(rows.tolist(), among[nearest.indices].tolist(), strict=True):
            pairs.update((min(row, other), max(row, other)) for other in own if other != row)
    return pairs


def mismatch(first: Tensor, second: Tensor) -> Tensor:
    """[B]: what differs between aligned miniatures, against what a shift by a pixel would change.

    It grows as the share of the frame that they have in common falls, and is infinite where one
    block shows another thing.
    """
    warp = torch.zeros(len(first), 4)
    for side in (SIDE // 4, SIDE // 2, SIDE):
        one, other = (resized(each.mean(1, keepdim=True), side, side) for each in (first, second))
        for _ in range(STEPS):
            warp += _step(*_warped(one, other, warp))
    first, second, shared = _warped(first, second, warp)
    slopes = torch.cat(torch.gradient((first + second) / 2, dim=(2, 3)), dim=1)
    overlap = shared.float().mean((1, 2, 3))

    errors, detail = ((each * shared).square().sum(1) / 3 for each in (first - second, slopes))

    def strength(squares: Tensor) -> Tensor:
        return (squares.mean((1, 2)) / overlap).sqrt()

    def by_block(squares: Tensor) -> Tensor:
        return F.avg_pool2d(squares, SIDE // 8, SIDE // 16).sqrt().flatten(1)

    whole = strength(errors) / (strength(detail) + LEVEL) / overlap
    blocks = by_block(errors) / (by_block(detail).maximum(strength(detail)[:, None]) + LEVEL)
    return whole.where(blocks.amax(1) <= BLOCK_TOLERANCE, torch.inf).nan_to_num(torch.inf)


def _warped(first: Tensor, second: Tensor, warp: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each moved half way to the other, and where both lie inside their frames.

    `warp` [B, 4] is a shift across and down, and then a stretch across and down.
    """
    ramp = _ramp(first.shape[-1])
    places = torch.stack(torch.meshgrid(ramp, ramp, indexing="xy"), dim=-1)
    moved = (warp[:, None, None, :2] + warp[:, None, None, 2:] * places) / 2
    first, second = (
        F.grid_sample(each, grid, padding_mode="border", align_corners=False)
        for each, grid in ((first, places - moved), (second, places + moved))
    )
    return first, second, (places.abs() + moved.abs() <= 1).all(-1)[:, None]


def _step(first: Tensor, second: Tensor, shared: Tensor) -> Tensor:
    """Lucas and Kanade's (1981) correction to the warp, for grey pictures."""
    ramp = _ramp(first.shape[-1])
    down, across = torch.gradient((first + second) / 2, spacing=2 / len(ramp), dim=(2, 3))
    slopes = (torch.cat([across, down, across * ramp, down * ramp[:, None]], 1) * shared).flatten(2)
    normal = slopes @ slopes.mT + LEVEL * torch.eye(4)  # a blank picture has no slopes
    return torch.linalg.solve(normal, slopes @ (first - second).flatten(1)[..., None])[..., 0]


def _ramp(side: int) -> Tensor:
    """The centres of the pixels, between -1 and 1."""
    return (2 * torch.arange(side) + 1) / side - 1
