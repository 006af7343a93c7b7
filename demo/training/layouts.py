"""Garments of the training split on square, wide and tall pictures, in the centre and off it."""

from typing import NamedTuple

import torch
import torch.nn.functional as F

from ..garments import RESOLUTION, Garments, training_batch


class Layout(NamedTuple):
    height: int
    width: int
    side: int  # of the garment with its border, in pixels
    jitter: int  # how far that square may reach past an edge
    share: float  # of the training pictures

    def batch(self, size: int, generator: torch.Generator) -> Garments:
        """Pictures [size, 3, height, width], each with its garment at a random place."""
        batch = training_batch(size, generator)
        squares = F.interpolate(batch.pictures, self.side, mode="bilinear", antialias=True)
        room = self.width - self.side + self.jitter, self.height - self.side + self.jitter
        padded = F.pad(squares, [room[0]] * 2 + [room[1]] * 2)
        lefts, tops = (
            torch.randint(free + self.jitter + 1, (size,), generator=generator) for free in room
        )
        pictures = [
            picture[:, top : top + self.height, left : left + self.width]
            for picture, top, left in zip(padded, tops, lefts, strict=True)
        ]
        return batch._replace(pictures=torch.stack(pictures))

    @property
    def small(self) -> bool:
        return self.side < min(self.height, self.width)


LAYOUTS = (
    Layout(RESOLUTION, RESOLUTION, RESOLUTION, 0, 0.42),
    Layout(RESOLUTION, RESOLUTION, RESOLUTION, 3, 0.2),
    Layout(RESOLUTION, RESOLUTION, 40, 2, 0.1),
    Layout(48, 80, 48, 2, 0.07),
    Layout(80, 48, 48, 2, 0.07),
    Layout(64, 96, 64, 2, 0.07),
    Layout(96, 64, 64, 2, 0.07),
)
