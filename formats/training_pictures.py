"""Write one picture of a training set: its own file if the trainer reads that rightly."""

import io
import shutil
from functools import partial
from pathlib import Path

from PIL import Image, ImageChops, ImageFile
from torch import Tensor

from ..kernels.pictures import Pictures, to_bytes
from .companions import SUFFIXES
from .masks import QUARTER_TURNS
from .picture_files import PictureFiles
from .pictures import Size, read_file
from .pixels import orientation, to_rgb
from .trainers import Trainer

PLAIN_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")  # deeper ones get clipped, and CMYK gets tinted
OTHER_SUFFIXES = (".jpe", ".jfif")  # which no trainer looks for


class TrainingPicture:
    def __init__(self, pictures: Pictures, index: int, trainer: Trainer) -> None:
        self._pictures, self._index = pictures, index
        self._path = pictures.paths[index] if isinstance(pictures, PictureFiles) else None
        self.size, self.suffix = (  # upright, and "" unless the trainer can have the file itself
            read_file(self._path, partial(_inspect, self._path.suffix, trainer))
            if self._path
            else (self._rgb().size, "")
        )

    def write(self, stem: Path, alpha: Image.Image | None = None) -> None:
        """With `alpha` in place of its own."""
        if self._path and self.suffix and alpha is None:
            shutil.copyfile(self._path, f"{stem}{self.suffix}")
        else:
            image = self._rgb()
            if alpha:
                image.putalpha(alpha)
            save_png(image, stem)
        if self._path and isinstance(self._pictures, PictureFiles):
            self._pictures.check_unchanged([self._path])

    def _rgb(self) -> Image.Image:
        if self._path:
            return read_file(self._path, to_rgb)
        side = min(self._pictures.sizes([self._index])[0])
        return as_image(self._pictures.read([self._index], side)[0].movedim(0, -1))


def whole_mask(pictures: Pictures, index: int) -> Image.Image | None:
    if isinstance(pictures, PictureFiles):
        return pictures.whole_mask(index)
    (mask,) = pictures.masks([index])
    return None if mask is None else as_image(mask)


def overlap(masks: list[Image.Image], size: Size) -> Image.Image:
    """What all of them leave to be trained on."""
    found = Image.new("L", size, "white")
    for mask in masks:
        found = ImageChops.multiply(found, mask.resize(size, Image.Resampling.BILINEAR))
    return found


def as_image(values: Tensor) -> Image.Image:
    """From [H, W] or [H, W, 3] in [0, 1]."""
    return Image.fromarray(to_bytes(values).numpy())


def save_png(image: Image.Image, stem: Path) -> None:
    image.info = {}
    image.save(f"{stem}.png", compress_level=1)


def _inspect(suffix: str, trainer: Trainer, file: ImageFile.ImageFile) -> tuple[Size, str]:
    kind = "JPEG" if file.format == "MPO" else str(file.format)  # as many cameras write it
    deep = file.mode not in PLAIN_MODES or any(";16" in str(tile[3]) for tile in file.tile)
    animated = kind != "JPEG" and getattr(file, "is_animated", False)
    mended = isinstance(file.fp, io.BytesIO)  # Pillow refuses its metadata
    if kind == "TIFF":
        file.load()  # which turns it
    turn, (width, height) = orientation(file), file.size
    size = (height, width) if turn in QUARTER_TURNS else (width, height)
    askew = turn > 1 and kind not in trainer.turns
    if kind not in trainer.formats or deep or animated or mended or askew:
        return size, ""
    found = {*SUFFIXES[kind]} - {*OTHER_SUFFIXES}
    # kohya finds `.jpg` and `.JPG`, but not `.Jpg`.
    return size, suffix if suffix in found | {*map(str.upper, found)} else SUFFIXES[kind][0]
