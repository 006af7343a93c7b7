"""Parts' masks, which are stretched over a picture or over the middle of it."""

import torch.nn.functional as F
from torch import Tensor

from ..pictures import resized, to_bytes


def reframed(masks: Tensor, aspect: float, wanted: float) -> Tensor:
    """uint8 [K, h, w] over a picture's central region of one aspect, as masks over another.

    An aspect is a width over a height. Both regions span the picture's shorter side.
    """
    height, width = masks.shape[1:]
    tall = round(height * (min(aspect, 1) / min(wanted, 1) - 1) / 2)
    wide = round(width * (max(wanted, 1) / max(aspect, 1) - 1) / 2)
    return to_bytes(resized(F.pad(masks / 255, (wide, wide, tall, tall)), height, width))


def unstretched(masks: Tensor, aspect: float) -> Tensor:
    """uint8 [K, h, w] as floats from 0 to 1, in the shape of the region that they cover."""
    side = min(masks.shape[1:])
    return resized(masks / 255, round(side / min(aspect, 1)), round(side * max(aspect, 1)))


def sightings(masks: Tensor) -> Tensor:
    """bool [N, K]: which parts each picture shows, for uint8 [N, K, h, w]."""
    return masks.amax((2, 3)) > 255 / 2
