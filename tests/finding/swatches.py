"""Pictures that any extractor sorts by their colour, and of which no two are near-duplicates."""

import numpy as np
from PIL import Image

COLOURS = {"blue": (30, 30, 220), "green": (30, 220, 30), "red": (220, 30, 30)}
EACH = 5
SORTED = [[f"{colour}/{number}.png" for number in range(EACH)] for colour in COLOURS]


def swatch(colour, seed, size=(96, 64)):
    blotches = np.random.default_rng(seed).integers(-30, 30, (8, 8, 1))
    return Image.fromarray((blotches + COLOURS[colour]).astype(np.uint8)).resize(size)


def write_swatches(folder):
    for seed, name in enumerate(name for names in SORTED for name in names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        swatch(name.split("/")[0], seed, (64, 96) if seed % 2 else (96, 64)).save(folder / name)
    return folder


def pictures_of(report):
    return sorted(group["pictures"] for group in report["groups"])


def half_mask(size=(96, 64)):
    """White on the left."""
    mask = Image.new("L", size)
    mask.paste(255, (0, 0, size[0] // 2, size[1]))
    return mask


def put(image, path, caption=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    if caption is not None:
        path.with_suffix(".txt").write_bytes(caption.encode())
    return path
