"""Folders as people have them: off-centre crops, near-duplicates and junk among the photos."""

import io
import random
import string
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

SUBJECTS, DUPLICATES, JUNK, PICTURES = 16, 7, 7, 100
SHAPES = (9 / 16, 2 / 3, 3 / 4)
CANVAS = (320, 240)


class Messy(NamedTuple):
    pictures: list[Image.Image]
    subjects: list[int]  # -1 for junk
    copies: set[frozenset[int]]  # each near-duplicate with its original


def messy_folder(classes: Sequence[Sequence[Image.Image]], rng: random.Random) -> Messy:
    """100 pictures, or a few less where the subjects have too few photos."""
    drawn = enumerate(rng.sample(classes, SUBJECTS))
    photos = [(off_centre(photo, rng), subject) for subject, own in drawn for photo in own]
    photos = rng.sample(photos, min(len(photos), PICTURES - DUPLICATES - JUNK))
    edits = [*EDITS.values()] * DUPLICATES
    copies = [(edits[n](photo, rng), own) for n, (photo, own) in enumerate(photos[:DUPLICATES])]
    junk = [(make(rng), -1) for make in rng.sample([*JUNK_KINDS.values()], JUNK)]
    rows = photos + copies + junk
    order = rng.sample(range(len(rows)), len(rows))
    pairs = {frozenset((order.index(n), order.index(len(photos) + n))) for n in range(DUPLICATES)}
    return Messy([rows[n][0] for n in order], [rows[n][1] for n in order], pairs)


def off_centre(photo: Image.Image, rng: random.Random) -> Image.Image:
    """A portrait or a landscape crop, from anywhere in the photo."""
    side = min(photo.size)
    width, height = rng.sample([side, round(side * rng.choice(SHAPES))], 2)
    left, top = rng.randint(0, photo.width - width), rng.randint(0, photo.height - height)
    return photo.crop((left, top, left + width, top + height))


def _resized(photo: Image.Image, rng: random.Random) -> Image.Image:
    return ImageOps.scale(photo, rng.uniform(0.4, 0.8))


def _recompressed(photo: Image.Image, rng: random.Random) -> Image.Image:
    photo.save(file := io.BytesIO(), "JPEG", quality=rng.randint(20, 60))
    return Image.open(file).convert("RGB")


def _cropped(photo: Image.Image, rng: random.Random) -> Image.Image:
    """By up to 8% at each edge."""
    return ImageOps.crop(photo, tuple(round(rng.uniform(0, 0.08) * n) for n in 2 * photo.size))


def _all_three(photo: Image.Image, rng: random.Random) -> Image.Image:
    return _recompressed(_resized(_cropped(photo, rng), rng), rng)


def _colour(rng: random.Random) -> tuple[int, ...]:
    return tuple(rng.randbytes(3))


def _noise(rng: random.Random, size: tuple[int, int] = CANVAS) -> Image.Image:
    return Image.frombytes("RGB", size, rng.randbytes(3 * size[0] * size[1]))


def _dark_frame(rng: random.Random) -> Image.Image:
    return Image.fromarray(np.asarray(_noise(rng)) // 24)


def _out_of_focus(rng: random.Random) -> Image.Image:
    return _noise(rng, (4, 3)).resize(CANVAS).filter(ImageFilter.GaussianBlur(20))


def _gradient(rng: random.Random) -> Image.Image:
    ramp = Image.linear_gradient("L").resize(CANVAS)
    return ImageOps.colorize(ramp, _colour(rng), _colour(rng))


def _text(rng: random.Random) -> Image.Image:
    page = Image.new("RGB", CANVAS, "white")
    lines = ("".join(rng.choices(string.ascii_lowercase + " " * 6, k=55)) for _ in range(15))
    ImageDraw.Draw(page).multiline_text((10, 10), "\n".join(lines), "black")
    return page


def _chart(rng: random.Random) -> Image.Image:
    page = Image.new("RGB", CANVAS, "white")
    for left in range(20, 300, 40):
        ImageDraw.Draw(page).rectangle((left, rng.randint(20, 200), left + 25, 220), _colour(rng))
    return page


def _code(rng: random.Random) -> Image.Image:
    cells = _noise(rng, (25, 25)).convert("1").convert("RGB")
    return cells.resize((250, 250), Image.Resampling.NEAREST)


EDITS = {
    "resized": _resized,
    "recompressed": _recompressed,
    "cropped": _cropped,
    "all three": _all_three,
}
JUNK_KINDS: dict[str, Callable[[random.Random], Image.Image]] = {
    "black": lambda _: Image.new("RGB", CANVAS, "black"),
    "white": lambda _: Image.new("RGB", CANVAS, "white"),
    "one colour": lambda rng: Image.new("RGB", CANVAS, _colour(rng)),
    "noise": _noise,
    "dark frame": _dark_frame,
    "out of focus": _out_of_focus,
    "gradient": _gradient,
    "text": _text,
    "chart": _chart,
    "code": _code,
}
