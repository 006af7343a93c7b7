"""Whole pictures as latents, each in the aspect bucket that is nearest to its shape."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import torch
import torch.nn.functional as F
from torch import Tensor

from ..pictures import resized, size_of
from .backend import Backend

Size = tuple[int, int]  # height and width

ENCODED_AT_ONCE = 4


def nearest_bucket(shape: Size, resolution: int, multiple: int) -> Size:
    """The size that crops a picture of that shape least, of those near the model's area.

    None has more pixels than the model's square, so whatever fits that fits them all.
    """
    aspect, area = Fraction(max(shape), min(shape)), resolution**2
    steps = resolution / math.sqrt(aspect) / multiple
    sizes = [(resolution, resolution)]
    for short in (multiple * max(1, whole(steps)) for whole in (math.ceil, math.floor)):
        long = multiple * min(round(short * aspect / multiple), area // short // multiple)
        sizes.append((short, max(short, long)))
    short, long = min(
        (size for size in sizes if math.prod(size) <= area),
        key=lambda size: max(kept := aspect * size[0] / size[1], 1 / kept),
    )
    return (long, short) if shape[0] > shape[1] else (short, long)


@dataclass(frozen=True)
class Bucket:
    """A picture of size `original` is scaled to cover `size`, and what sticks out is cut off."""

    original: Size
    size: Size

    @property
    def corner(self) -> Size:
        """The rows above and the columns to the left that are cut off, after scaling."""
        top, left = (
            round(side * (1 / kept - 1)) // 2
            for side, kept in zip(self.size, self._kept, strict=True)
        )
        return top, left

    @property
    def sizes(self) -> tuple[int, ...]:
        """What SDXL is told of the picture."""
        return *self.original, *self.corner, *self.size

    def fit(self, planes: Tensor, size: Sequence[int] | None = None) -> Tensor:
        """[..., C, H, W] over the whole picture, cut as it is, at the bucket's size or another."""
        for axis, kept in zip((-2, -1), self._kept, strict=True):
            length = max(1, round(planes.shape[axis] * kept))
            planes = planes.narrow(axis, (planes.shape[axis] - length) // 2, length)
        return resized(planes, *(size or self.size))

    def extend(self, planes: Tensor) -> Tensor:
        """[C, h, w] over the bucket to all of the picture. Its edges fill what was cut off."""
        if self._kept == [1, 1]:
            return planes
        pairs = zip(planes.shape[1:], self._kept, strict=True)
        spread = torch.diag(1 / planes.new_tensor(self._kept[::-1]))
        shape = [1, len(planes), *(round(side / kept) for side, kept in pairs)]
        grid = F.affine_grid(F.pad(spread, (0, 1))[None], shape, align_corners=False)
        return F.grid_sample(planes[None], grid, padding_mode="border", align_corners=False)[0]

    @property
    def _kept(self) -> list[float]:
        """The shares of the picture's height and width."""
        scales = [side / own for side, own in zip(self.size, self.original, strict=True)]
        return [scale / max(scales) for scale in scales]


@dataclass(frozen=True, eq=False)
class Latent:
    values: Tensor  # [C, h, w], on the CPU
    bucket: Bucket

    @property
    def shape(self) -> torch.Size:
        return self.values.shape


def encode(
    backend: Backend, pictures: Sequence[Tensor], originals: Sequence[Size] | None = None
) -> list[Latent]:
    """Pictures of any sizes. `originals` are the true sides of shrunk ones, in either order."""
    buckets = []
    for picture, sides in zip(pictures, originals or map(size_of, pictures), strict=True):
        tall = picture.shape[1] > picture.shape[2]
        size = (max(sides), min(sides)) if tall else (min(sides), max(sides))
        buckets.append(
            Bucket(size, nearest_bucket(size, backend.resolution, backend.side_multiple))
        )
    values: dict[int, Tensor] = {}
    for alike in places_of(bucket.size for bucket in buckets):
        for start in range(0, len(alike), ENCODED_AT_ONCE):
            few = alike[start : start + ENCODED_AT_ONCE]
            batch = torch.stack([buckets[n].fit(pictures[n].float()) for n in few])
            values.update(zip(few, backend.encode_pictures(batch), strict=True))
    return [Latent(values[n], bucket) for n, bucket in enumerate(buckets)]


def by_shape(latents: Iterable[Latent]) -> list[list[int]]:
    """The places of the latents that can share a batch."""
    return places_of(latent.shape for latent in latents)


def places_of(keys: Iterable[Hashable]) -> list[list[int]]:
    """For each key, in the order that they first come, where it stands."""
    places = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return list(places.values())
