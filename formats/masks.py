"""A picture's mask: from a file of its own, or else from the picture's transparency."""

from pathlib import Path

from PIL import Image, ImageFile
from torch import Tensor

from .pictures import Size, read_file
from .pixels import as_floats, orientation, shrunk, to_alpha, to_mask, upright

MASK_SIZE = 512  # on the longer side, which is finer than a latent
QUARTER_TURNS = range(5, 9)  # the orientations that swap width and height


def read_mask(picture: Path, mask: Path | None) -> Image.Image | None:
    """Grey, and over the whole upright picture. None where all of it is to be trained on."""
    if mask is None:
        found = read_file(picture, to_alpha)
    else:
        found, (stored, turn) = read_file(mask, to_mask), read_file(picture, _as_stored)
        # Masks for kohya, which turns no picture, lie as the picture is stored.
        if turn in QUARTER_TURNS and (stored[0] - stored[1]) * (found.width - found.height) > 0:
            found = upright(found, turn)
    return found if found and found.getextrema() != (255, 255) else None


def small_mask(mask: Image.Image) -> Tensor:
    """[H, W] in [0, 1]."""
    return as_floats(mask.resize(shrunk(mask.size, MASK_SIZE), Image.Resampling.BOX))


def _as_stored(file: ImageFile.ImageFile) -> tuple[Size, int]:
    return file.size, orientation(file)
