"""Turn an opened picture into upright, opaque sRGB, whichever way it was stored."""

import io
from contextlib import suppress
from functools import reduce

import numpy as np
import torch
from PIL import ExifTags, Image, ImageChops, ImageCms, ImageFile, ImageOps
from torch import Tensor

from ..kernels.limits import MOST_PIXELS

BACKGROUND = "white"
ORIENTATIONS = range(1, 9)


def shrunk(size: tuple[int, int], max_size: int) -> tuple[int, int]:
    width, height = (max(1, round(side * min(1, max_size / max(size)))) for side in size)
    return width, height


def decoded_size(file: ImageFile.ImageFile, max_size: int) -> tuple[int, int]:
    """A JPEG is told to decode at a smaller size. Other formats are decoded whole."""
    file.draft(None, shrunk(file.size, max_size))
    return file.size


def to_tensor(file: ImageFile.ImageFile, max_size: int) -> Tensor:
    """[3, H, W] in [0, 1], the longer side at most `max_size`."""
    return as_floats(to_rgb(file, max_size)).movedim(-1, 0)


def as_floats(image: Image.Image) -> Tensor:
    # Not with torch, which would start a team of threads for each of ours.
    return torch.from_numpy(np.asarray(image) / np.float32(255))


def to_rgb(file: ImageFile.ImageFile, max_size: int = MOST_PIXELS) -> Image.Image:
    image = _opaque(_loaded(file, max_size))
    image = image.resize(shrunk(image.size, max_size), Image.Resampling.LANCZOS, reducing_gap=2)
    return upright(_srgb(image, file.info.get("icc_profile")), orientation(file))


def to_mask(file: ImageFile.ImageFile) -> Image.Image:
    """Of a mask's file, upright and grey. Any full colour counts as white, and clear as black."""
    image = _loaded(file)
    if image.mode != "L" or has_alpha(image):
        *colours, alpha = image.convert("RGBA").split()
        image = ImageChops.multiply(reduce(ImageChops.lighter, colours), alpha)
    return upright(image.copy(), orientation(file))


def to_alpha(file: ImageFile.ImageFile) -> Image.Image | None:
    """Of a picture, upright. One that cannot have any is not decoded."""
    if not has_alpha(file):
        return None
    return upright(_loaded(file).convert("RGBA").getchannel("A"), orientation(file))


def has_alpha(image: Image.Image) -> bool:
    bands = image.palette.mode if image.mode == "P" and image.palette else image.mode
    return bands.endswith(("A", "a")) or "transparency" in image.info


def _loaded(file: ImageFile.ImageFile, max_size: int = MOST_PIXELS) -> Image.Image:
    decoded_size(file, max_size)
    _scale_transparent_colour(file)
    file.load()
    return _eight_bit(file)


def _scale_transparent_colour(file: ImageFile.ImageFile) -> None:
    """Pillow brings these PNGs to 8 bits, but not always the colour that stands for clear.

    Its low bits are the same whether or not it has been scaled.
    """
    if file.format == "PNG" and (clear := file.info.get("transparency")) is not None:
        match file.tile[0][3]:
            case "L;2":
                file.info["transparency"] = (clear & 3) * 85
            case "L;4":
                file.info["transparency"] = (clear & 15) * 17
            case "RGB;16B":
                file.info["transparency"] = tuple(channel >> 8 for channel in clear)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey to 8 bits, where Pillow's own conversion would clip it."""
    if not image.mode.startswith(("I", "F")):
        return image
    deep, tags = np.asarray(image), getattr(image, "tag_v2", {})
    (bits,) = tags.get(ExifTags.Base.BitsPerSample, [16])
    levels = np.nan_to_num(deep.astype(np.float32), copy=False, posinf=0, neginf=0)
    black = min(0, levels.min())
    white = max(1 if image.mode == "F" else 2 ** min(bits, 16) - 1, levels.max())
    shades = ((levels - black) * (255 / (white - black))).round().astype(np.uint8)
    white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    grey = Image.fromarray(np.invert(shades) if white_is_zero else shades)
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(deep != image.info["transparency"]))
    return grey


def _opaque(image: Image.Image) -> Image.Image:
    """RGB, grey or CMYK, with the background showing through any transparency."""
    grey = image.mode in ("1", "L", "LA")
    mode = "L" if grey else "CMYK" if image.mode == "CMYK" else "RGB"
    if not has_alpha(image):
        return _converted(image, mode)
    background, layer = Image.new(mode, image.size, BACKGROUND), _converted(image, f"{mode}A")
    background.paste(layer, mask=layer.getchannel("A"))
    return background


def _converted(image: Image.Image, mode: str) -> Image.Image:
    """Pillow's own conversion makes a copy even when there is nothing to do."""
    return image if image.mode == mode else image.convert(mode)


def _srgb(image: Image.Image, profile: object) -> Image.Image:
    """Apply the colour profile. As in a browser, a broken one counts as none."""
    if isinstance(profile, bytes):
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            image = (
                ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
                or image
            )
    return image.convert("RGB")


def orientation(file: Image.Image) -> int:
    """Metadata that cannot be read counts as none. Pillow has turned a TIFF as it loaded it."""
    with suppress(Exception):  # damaged data can make the parser raise anything
        found = file.getexif().get(ExifTags.Base.Orientation)
        if found and found in ORIENTATIONS and file.format != "TIFF":
            return int(found)
    return ORIENTATIONS[0]


def upright(image: Image.Image, turn: int) -> Image.Image:
    """Pillow writes all the other tags back when it turns a picture, and fails on odd ones."""
    image.info = {}
    image.getexif()[ExifTags.Base.Orientation] = turn
    return ImageOps.exif_transpose(image)
