"""A folder such as a user would bring: five things, each in five views, without labels."""

import random
from pathlib import Path

from PIL import Image

from .examples import example
from .host import PACK
from .server import Graph

THINGS = "things"
SAMPLES = ("04.png", "06.png", "07.png", "16.png", "24.png")  # in demo/pictures
# Each view's turn in degrees, and its shift in pixels. The garments have a border of four.
VIEWS = ((0, (0, 0)), (-6, (-3, 1)), (6, (3, -1)), (-3, (2, 2)), (3, (-2, -2)))


def views() -> dict[str, Image.Image]:
    """By file name, in no order that gives the things away."""
    things = [Image.open(PACK / "demo" / "pictures" / name) for name in SAMPLES]
    seen = [
        thing.rotate(turn, Image.Resampling.BICUBIC, translate=shift)
        for thing in things
        for turn, shift in VIEWS
    ]
    random.Random(0).shuffle(seen)
    return {f"{number:02}.png": view for number, view in enumerate(seen, 1)}


def write_things(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, view in views().items():
        view.save(folder / name)


def starter(data: Path) -> Graph:
    """The starter example on that folder, which is written into the server's `data`."""
    write_things(data / "input" / THINGS)
    graph = example("start_here")
    graph["2"]["inputs"] |= {"folder": THINGS, "ignore_colour": False}
    return graph
