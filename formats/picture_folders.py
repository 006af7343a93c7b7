"""Find the pictures in folders as people really keep them. Nothing here opens a picture."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePath

from ..kernels.errors import UserError
from .files import as_text, natural_key, relative_path, visible_files

# By Pillow's name for the format.
SUFFIXES = {
    "AVIF": (".avif",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "HEIF": (".heic", ".heif", ".hif"),
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
}
# OneTrainer keeps a picture's mask and its conditioning image beside it, under these endings.
SIDECARS = ("-masklabel", "-condlabel")
CONTROLS = "_controls"  # the subfolder in which ai-toolkit keeps masks, depth maps and poses
MOST_FOLDERS_NAMED = 20


def is_picture(path: PurePath) -> bool:
    """By its name alone. What a trainer keeps beside a picture is not one."""
    known = any(path.suffix.lower() in group for group in SUFFIXES.values())
    return known and path.parent.name != CONTROLS and not path.stem.lower().endswith(SIDECARS)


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
    if not folder.is_dir():
        raise UserError(f"There is no folder '{folder}'.")
    found: dict[str, Path] = {}
    for path in visible_files(folder, strict=True):
        if not is_picture(relative := path.relative_to(folder)):
            continue
        name = as_text(relative)
        if found.setdefault(name, path) != path:
            raise UserError(f"Two pictures in '{folder.name}' are called '{name}'. Rename one.")
    if not found:
        raise UserError(
            f"The folder '{folder.name}' holds no pictures. Add some ({', '.join(SUFFIXES)}), "
            "or choose another folder."
        )
    return {name: found[name] for name in sorted(found, key=natural_key)}


def check_apart(out: Path, pictures: Path) -> None:
    """For a command's results, which may include pictures."""
    if out.resolve().is_relative_to(pictures.resolve()):
        raise UserError(
            "--out lies among the pictures, where the next run would read it. Choose another."
        )
