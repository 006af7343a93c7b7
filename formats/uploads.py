"""Make room for a folder of pictures from the user's computer."""

from collections.abc import Sequence
from pathlib import Path

from ..kernels.errors import UserError
from .companions import SUFFIXES, Name, is_picture, with_companions
from .files import HIDDEN_FOLDERS, name_or, numbered, saving


def pictures_among(names: Sequence[str]) -> list[str]:
    """The relative paths that Load Image Folder would read, as far as names can tell."""
    if not (pictures := list(map(str, filter(is_picture, _visible(names))))):
        raise UserError(f"There are no pictures in it ({', '.join(SUFFIXES)}).")
    return pictures


def files_to_send(names: Sequence[str]) -> list[str]:
    """Whatever may be a picture, a caption or a mask. Nothing else need leave the user."""
    found = with_companions(_visible(names), could_be_mask=lambda _: False)
    beside = {file for companions in found.values() for file in companions if file}
    return pictures_among(names) + sorted(map(str, beside))


def _visible(names: Sequence[str]) -> list[Name]:
    paths = map(Name, names)
    return [path for path in paths if not any(p.startswith(HIDDEN_FOLDERS) for p in path.parts)]


def reserve_folder(name: str, roots: Sequence[Path]) -> str:
    """Make a folder in the first root, under a name that is new in all, so that sets never mix."""
    names = numbered(name_or(name, "pictures"))
    free = next(each for each in names if not any((root / each).exists() for root in roots))
    with saving("the pictures"):
        (roots[0] / free).mkdir(parents=True)
    return free
