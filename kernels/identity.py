"""Know a picture by its content, at whatever size it was read.

A stored set holds only a thumbnail of each picture, so that is all that is compared. Another size
blurs the thumbnail, and rounding moves and stretches its crop a little. The tangent distance is
the difference that those three cannot explain.
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from .pictures import square

SIDE = 22  # of a signature
TOLERANCE = 0.06  # of a picture's contrast; benchmarks/identity.py measures the margins
FLAT = 0.04  # added to the contrast, as the levels of a blank picture are rounded too
AT_ONCE = 256


def signature(thumbnail: Tensor) -> Tensor:
    """A thumbnail of bytes, made small and smooth: [3, SIDE, SIDE] in [0, 1]."""
    small = square(thumbnail.float(), SIDE + 2) / 255
    return F.avg_pool2d(F.avg_pool2d(small, 2, stride=1), 2, stride=1)


def signatures(thumbnails: Iterable[Tensor]) -> Tensor:
    """[N, 3, SIDE, SIDE], also of no thumbnails."""
    return torch.cat([torch.empty(0, 3, SIDE, SIDE), *(signature(t)[None] for t in thumbnails)])


def distance(first: Tensor, second: Tensor) -> Tensor:
    """Between signatures [..., 3, SIDE, SIDE], as a share of their contrast."""
    mean, difference = (first + second) / 2, (first - second).flatten(-3)[..., None]
    tangents = _tangents(mean)
    ridge = 1e-6 * torch.eye(tangents.shape[-2])  # a blank picture has no tangents
    amounts = torch.linalg.solve(tangents @ tangents.mT + ridge, tangents @ difference)
    unexplained = (difference - tangents.mT @ amounts).square().mean((-2, -1)).sqrt()
    contrast = (mean - mean.mean((-2, -1), keepdim=True)).square().mean((-3, -2, -1)).sqrt()
    return unexplained / (contrast + FLAT)


def same_picture(first: Tensor, second: Tensor) -> Tensor:
    """bool [...], for signatures that broadcast."""
    return distance(first, second) <= TOLERANCE


def recognise(pictures: Tensor, known: Tensor) -> list[int | None]:
    """Which of the `known` signatures each picture is, if any.

    Among near-duplicates the nearest wins, and among exact copies the first.
    """
    firsts: dict[bytes, int] = {}
    for index, each in enumerate(known):
        firsts.setdefault(each.numpy().tobytes(), index)
    found = [firsts.get(each.numpy().tobytes()) for each in pictures]
    resized = [number for number, index in enumerate(found) if index is None]
    if not resized or not firsts:
        return found
    indices = torch.tensor(list(firsts.values()))
    coarse = _coarse(known[indices])
    for numbers in torch.tensor(resized).split(AT_ONCE):
        nearest = indices[torch.cdist(_coarse(pictures[numbers]), coarse).argmin(1)]
        same = same_picture(pictures[numbers], known[nearest])
        for number, index in zip(numbers[same].tolist(), nearest[same].tolist(), strict=True):
            found[number] = index
    return found


def count_different(thumbnails: Iterable[Tensor], enough: int) -> int:
    """How many different pictures there are. The count stops at `enough`."""
    seen = signatures([])
    for each in map(signature, thumbnails):
        if len(seen) >= enough:
            break
        if not same_picture(each, seen).any():
            seen = torch.cat([seen, each[None]])
    return len(seen)


def _coarse(pictures: Tensor) -> Tensor:
    """A quarter of the numbers. Smooth signatures lose little by it."""
    return pictures[..., ::2, ::2].flatten(1) - 0.5


def _tangents(pictures: Tensor) -> Tensor:
    """[..., 5, D]: how the pixels change with a shift or a stretch on each axis, and a blur."""
    down, across = torch.gradient(pictures, dim=(-2, -1))
    ramp = torch.linspace(-1, 1, SIDE)
    blur = _curvature(pictures, -2) + _curvature(pictures, -1)
    return torch.stack([down, across, down * ramp[:, None], across * ramp, blur], -4).flatten(-3)


def _curvature(pictures: Tensor, axis: int) -> Tensor:
    before, after = pictures.narrow(axis, 0, 1), pictures.narrow(axis, -1, 1)
    return pictures.diff(n=2, dim=axis, prepend=before, append=after)
