"""Find the pictures in folders as people really keep them, and what belongs to each."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..kernels.errors import UserError
from .companions import SUFFIXES, Name, is_picture, with_companions
from .files import as_text, natural_key, relative_path, visible_files

MOST_FOLDERS_NAMED = 20
MASK_FORMATS = ("PNG", "JPEG", "BMP", "WEBP")
SAMPLED = 32  # pixels a side, of a file that may be a mask


class PictureFile(NamedTuple):
    path: Path
    caption: Path | None
    mask: Path | None


def find_folder(name: str, roots: Sequence[Path]) -> Path:
    """The folder of that name in the first root that has one. It is never a root itself."""
    relative = relative_path(name)
    if relative.parts:
        typed = str(relative)
        spellings = (typed, *(unicodedata.normalize(form, typed) for form in ("NFC", "NFD")))
        for folder in (root / spelling for root in roots for spelling in spellings):
            if os.path.isdir(folder):  # noqa: PTH112, as Path raises if the name is too long
                return folder
    cause = f"There is no folder '{name}'" if relative.parts else "No folder is named"
    found = {as_text(p.relative_to(r)) for r in roots for p in r.glob("[!.]*") if p.is_dir()}
    folders = sorted(found, key=natural_key)[:MOST_FOLDERS_NAMED]
    raise UserError(
        f"{cause} in ComfyUI's input folder. Put your pictures in a folder there and give its "
        f"name. It now holds: {', '.join(folders) or 'no folders'}."
    )


def list_pictures(folder: Path) -> dict[str, Path]:
    """The pictures in a folder and below it, by relative name, as a file manager lists them."""
    return {name: file.path for name, file in list_files(folder).items()}


def list_files(folder: Path) -> dict[str, PictureFile]:
    """As `list_pictures`, each with the files of its caption and its mask."""
    if not folder.is_dir():
        raise UserError(f"There is no folder '{folder}'.")
    paths: dict[Name, Path] = {}
    for path in visible_files(folder, strict=True):
        name = Name(as_text(path.relative_to(folder)))
        if paths.setdefault(name, path) != path and is_picture(name):
            raise UserError(f"Two pictures in '{folder.name}' are called '{name}'. Rename one.")
    if not (found := with_companions(list(paths), lambda name: _could_be_mask(paths[name]))):
        raise UserError(
            f"The folder '{folder.name}' holds no pictures. Add some ({', '.join(SUFFIXES)}), "
            "or choose another folder."
        )
    files = {
        str(name): PictureFile(paths[name], *(paths[each] if each else None for each in beside))
        for name, beside in found.items()
    }
    return {name: files[name] for name in sorted(files, key=natural_key)}


def every_file(files: Mapping[str, PictureFile]) -> list[Path]:
    return list(dict.fromkeys(path for file in files.values() for path in file if path))


def _could_be_mask(path: Path) -> bool:
    """Grey, or of two colours. So photos of carnival masks stay pictures."""
    with suppress(Exception):  # damaged data can make a decoder raise anything
        from PIL import Image  # `queue` runs without it, and uploads the file either way

        with Image.open(path, formats=MASK_FORMATS) as file:
            small = file.resize((SAMPLED, SAMPLED), Image.Resampling.NEAREST).convert("RGB")
        return bool(small.getcolors(2)) or len({band.tobytes() for band in small.split()}) == 1
    return False


def check_apart(out: Path, pictures: Path) -> None:
    """For a command's results, which may include pictures."""
    if out.resolve().is_relative_to(pictures.resolve()):
        raise UserError(
            "--out lies among the pictures, where the next run would read it. Choose another."
        )
