"""Pictures are float tensors [3, H, W] in [0, 1]. A list of them may mix sizes."""

import math
from collections.abc import Iterable, Sequence
from copy import copy
from typing import Protocol, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from .errors import UserError
from .hashing import digest

THUMBNAIL_SIZE = 128
LEVEL = 1 / 255  # the least difference that a file of bytes can hold

Item = TypeVar("Item")


class Pictures(Protocol):
    """Pictures that are read a few at a time, and whole."""

    names: Sequence[str]
    captions: Sequence[str]  # "" where there is none. Several lines are alternatives

    def __len__(self) -> int: ...

    def digests(self) -> Sequence[str]:
        """Of each one's exact content. They are for caches: identity.py knows a resized picture."""

    def sizes(self, indices: Sequence[int]) -> list[tuple[int, int]]:
        """Their true sides in pixels, in either order."""

    def read(self, indices: Sequence[int], size: int) -> list[Tensor]:
        """They may be shrunk, but not below `size` on the shorter side."""

    def masks(self, indices: Sequence[int]) -> list[Tensor | None]:
        """What to train on: [H, W] in [0, 1], of any size, over the whole upright picture."""
        return [None] * len(indices)

    def mask_digests(self) -> Sequence[str]:
        """With `digests`, they change when a mask does. "" may still be a picture with alpha."""
        return [""] * len(self)

    def fidelity(self, index: int) -> tuple[int, ...]:
        """Greater for the better of two copies."""
        return (math.prod(self.sizes([index])[0]),)


class InMemory(Pictures):
    def __init__(
        self,
        tensors: Sequence[Tensor],
        names: Sequence[str] | None = None,
        captions: Sequence[str] | None = None,
        masks: Sequence[Tensor | None] | None = None,
    ) -> None:
        count = len(tensors)
        self.tensors, self.names = tensors, picture_names(count, names)
        self.captions = list(map(tidy_caption, _one_each(count, captions, "captions", "")))
        self._masks = _one_each(count, masks, "masks", None)

    def __len__(self) -> int:
        return len(self.tensors)

    def digests(self) -> Sequence[str]:
        return [digest(each.movedim(0, -1)) for each in self.tensors]  # as the host lays them out

    def sizes(self, indices: Sequence[int]) -> list[tuple[int, int]]:
        return [size_of(self.tensors[index]) for index in indices]

    def read(self, indices: Sequence[int], size: int) -> list[Tensor]:
        return [self.tensors[index] for index in indices]

    def masks(self, indices: Sequence[int]) -> list[Tensor | None]:
        return [self._masks[index] for index in indices]

    def mask_digests(self) -> Sequence[str]:
        return ["" if mask is None else digest(mask) for mask in self._masks]


def with_captions(pictures: Pictures, captions: Sequence[str]) -> Pictures:
    captioned = copy(pictures)
    captioned.captions = list(map(tidy_caption, _one_each(len(pictures), captions, "captions", "")))
    return captioned


def size_of(picture: Tensor) -> tuple[int, int]:
    return picture.shape[-2], picture.shape[-1]


def as_rgb(pictures: Tensor) -> Tensor:
    """Of [..., C, H, W], grey becomes RGB, and transparency becomes white as it does in files."""
    if pictures.shape[-3] in (2, 4):
        colour, alpha = pictures[..., :-1, :, :], pictures[..., -1:, :, :]
        pictures = colour * alpha + (1 - alpha)
    return pictures.expand(*pictures.shape[:-3], 3, -1, -1)


def resized(pictures: Tensor, height: int, width: int) -> Tensor:
    """All of [..., C, H, W], stretched where the shapes differ."""
    if pictures.shape[-2:] == (height, width):
        return pictures
    batch = pictures.reshape(-1, *pictures.shape[-3:])
    shrinks = height < pictures.shape[-2] or width < pictures.shape[-1]
    scaled = F.interpolate(batch, (height, width), mode="bilinear", antialias=shrinks)
    return scaled.reshape(*pictures.shape[:-2], height, width)


def central(pictures: Tensor, height: int, width: int) -> Tensor:
    """The largest central part of [..., H, W] that has those proportions."""
    rows, columns = pictures.shape[-2:]
    high = min(rows, max(1, round(columns * height / width)))
    wide = min(columns, max(1, round(rows * width / height)))
    return pictures.narrow(-2, (rows - high) // 2, high).narrow(-1, (columns - wide) // 2, wide)


def square(pictures: Tensor, size: int) -> Tensor:
    """The central square of [..., C, H, W], scaled to `size` and never stretched."""
    return resized(central(pictures, 1, 1), size, size)


def squares(pictures: Iterable[Tensor], size: int) -> Tensor:
    """Pictures of any sizes as one batch [B, 3, size, size]."""
    return torch.stack([square(picture.float(), size) for picture in pictures])


def to_bytes(pictures: Tensor) -> Tensor:
    """[0, 1] as uint8, on the CPU."""
    return (pictures.detach().clamp(0, 1) * 255).round().to("cpu", torch.uint8)


def thumbnail(picture: Tensor) -> Tensor:
    """All of it, stretched to uint8 [3, 128, 128]."""
    return to_bytes(resized(picture.float(), THUMBNAIL_SIZE, THUMBNAIL_SIZE))


def picture_names(count: int, names: Sequence[str] | None) -> Sequence[str]:
    """The names that were given, or else numbers."""
    numbers = [f"picture {number}" for number in range(1, count + 1)]
    return _one_each(count, names or numbers, "names", "")


def tidy_caption(text: str) -> str:
    """Without empty lines, spaces around a line, or the line ends of one system."""
    return "\n".join(filter(None, map(str.strip, text.splitlines())))


def _one_each(count: int, given: Sequence[Item] | None, what: str, missing: Item) -> Sequence[Item]:
    if given and len(given) != count:
        raise UserError(f"There are {count} pictures but {len(given)} {what}.")
    return given or [missing] * count
