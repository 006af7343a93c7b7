"""Time and memory of checking and reading pictures and of saving and loading sets."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from PIL import Image

from ..formats import changes
from ..formats.files import file_stamp
from ..formats.library import load_concepts, save_concepts
from ..formats.picture_folders import list_pictures
from ..formats.pictures import MAX_SIZE, read_pictures
from ..kernels.concepts.concept import Concept, ConceptSet, Source
from ..kernels.pictures import thumbnail
from .concept_sizes import measured

SETS = ((25, 5), (250, 50))  # pictures and concepts
FOLDERS = ((25, 12, 512), (250, 12, 512), (60, 24, MAX_SIZE))  # photos, megapixels and max_size
CHECKED = (100, 10_000)  # files of 5 MB
SIDES = {12: (4000, 3000), 24: (6000, 4000)}


def _photo(folder: Path, megapixels: int) -> Path:
    """Enlarged noise, which takes about as many bytes as a photo."""
    width, height = SIDES[megapixels]
    noise = Image.merge("RGB", [Image.effect_noise((width // 8, height // 8), 40) for _ in "RGB"])
    noise.resize((width, height)).save(path := folder / "photo.jpg", quality=90)
    return path


def _set(pictures: int, concepts: int) -> ConceptSet:
    picture = thumbnail(torch.rand(3, 128, 128))
    vectors = {"l": torch.randn(1, 768), "g": torch.randn(1, 1280)}
    return ConceptSet(
        "SDXL",
        tuple(Concept(f"c{k}", vectors, thumbnail=picture) for k in range(concepts)),
        tuple(Source(f"{n}.jpg", picture) for n in range(pictures)),
        torch.rand(pictures, concepts),
    )


def _check_unchanged(folder: Path, count: int) -> None:
    """What each queued prompt costs. The files are sparse, and the system has them cached."""
    folder.mkdir()
    for number in range(count):
        with (folder / f"IMG_{number}.jpg").open("wb") as file:
            file.truncate(5_000_000)

    def check() -> str:
        return file_stamp(*list_pictures(folder).values())

    print(f"{f'Check {count:,} unchanged files':60}", measured(check))
    with patch.object(changes, "_change_time", lambda *_: 0):
        check()
        print(f"{'    where they have no time of change':60}", measured(check))


def main() -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        print(f"{'Idle':60}", measured(lambda: None))
        for pictures, concepts in SETS:
            size, label = f"{pictures} pictures and {concepts} concepts", f"set{pictures}"
            save = partial(save_concepts, _set(pictures, concepts), label, [folder])
            print(f"{'Save ' + size:60}", measured(save))
            print(f"{'Load ' + size:60}", measured(partial(load_concepts, folder / label)))
        for count in CHECKED:
            _check_unchanged(folder / f"checked{count}", count)
        for count, megapixels, max_size in FOLDERS:
            photo = _photo(folder, megapixels)
            job = f"Read {count} JPEGs of {megapixels} megapixels at {max_size} px"
            print(f"{job:60}", measured(partial(read_pictures, [photo] * count, max_size)))
