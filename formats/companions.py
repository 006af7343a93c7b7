"""Which files are pictures, and which are their captions and masks, as trainers name them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from ..kernels.errors import UserError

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
CAPTIONS = (".txt", ".caption")  # the second is kohya's own default
# OneTrainer keeps a picture's mask and its conditioning image beside it, under these endings.
SIDECARS = (MASK_LABEL := "-masklabel", "-condlabel")
CONTROLS = "_controls"  # the subfolder in which ai-toolkit keeps masks, depth maps and poses
# For kohya and ai-toolkit, masks have their pictures' names in another folder: `masks`, `dog_mask`.
MASK_FOLDER = re.compile(
    r"(?:(?P<of>.+?)[ _-])?(?:masks?|cond|conditioning)(?:[ _-](?:data|dir|path|images?))*",
    re.IGNORECASE,
)
GENERAL = ("train", "training", "loss", "image", "img")  # as in `train_masks`, which names no group

Name = PurePosixPath  # of a file, within the folder that is read


class Companions(NamedTuple):
    caption: Name | None
    mask: Name | None


def is_image(name: Name) -> bool:
    return any(name.suffix.lower() in group for group in SUFFIXES.values())


def is_picture(name: Name) -> bool:
    """By its name alone. What a trainer keeps beside a picture is not one."""
    beside = name.parent.name == CONTROLS or name.stem.lower().endswith(SIDECARS)
    return is_image(name) and not beside


def with_companions(
    names: Sequence[Name], could_be_mask: Callable[[Name], bool]
) -> dict[Name, Companions]:
    """The pictures among the files. `could_be_mask` is asked about a folder that is named so."""
    names = sorted(names, key=str)
    pictures = list(filter(is_picture, names))
    masks, in_folders = _in_mask_folders(pictures, could_be_mask)
    captions = _Stems(n for suffix in CAPTIONS for n in names if n.suffix.lower() == suffix)
    images = _Stems(filter(is_image, names))
    found = {}
    for picture in (each for each in pictures if each not in masks):
        folder, stem = picture.parent, picture.stem
        mask = (
            images.find(folder, stem + MASK_LABEL)
            or in_folders.get(picture)
            or images.find(folder / CONTROLS, stem)
            or images.find(folder / CONTROLS, f"{stem}.mask")
        )
        found[picture] = Companions(captions.find(folder, stem), mask)
    return found


class _Stems:
    """Files by folder and stem. Another case will do, as it does on Windows and macOS."""

    def __init__(self, names: Iterable[Name]) -> None:
        self._alike: defaultdict[tuple[Name, str], list[Name]] = defaultdict(list)
        for name in names:
            self._alike[name.parent, _plain(name.stem)].append(name)

    def find(self, folder: Name, stem: str) -> Name | None:
        alike = self._alike.get((folder, _plain(stem)), ())
        return min(alike, key=lambda name: name.stem != stem, default=None)


def _plain(stem: str) -> str:
    return unicodedata.normalize("NFC", stem).casefold()


def _in_mask_folders(
    images: Sequence[Name], could_be_mask: Callable[[Name], bool]
) -> tuple[set[Name], dict[Name, Name]]:
    """All that lies in folders of masks, also where a picture is gone, and each picture's own."""
    by_folder, by_stem = defaultdict[Name, list[Name]](list), defaultdict[str, list[Name]](list)
    for image in images:
        by_folder[image.parent].append(image)
        by_stem[image.stem].append(image)
    masks, paired, tops = set[Name](), dict[Name, Name](), set[Name]()
    for folder, files in by_folder.items():
        # The innermost need not be the one: `masks/10_gas mask`.
        for top in (each for each in (folder, *folder.parents) if _of(each) is not None):
            owners = {f: own for f in files if (own := _owners(f, top, by_stem[f.stem]))}
            if owners and could_be_mask(next(iter(owners))):
                paired |= _paired(owners, top)
                masks.update(files)
                tops.add(top)
                break
    for folder, files in by_folder.items():
        if files[0] not in masks and tops & {*folder.parents} and could_be_mask(files[0]):
            masks.update(files)
    return masks, paired


def _paired(owners: Mapping[Name, Sequence[Name]], top: Name) -> dict[Name, Name]:
    """Each picture's mask, from each mask's pictures."""
    for mask, (first, *others) in owners.items():
        if other := next((each for each in others if each.parent != first.parent), None):
            raise UserError(
                f"The mask '{mask}' may belong to '{first}' or to '{other}'. Move it to a "
                f"subfolder of '{top}' that is named as its picture's folder is."
            )
    return {picture: mask for mask, own in owners.items() for picture in own}


def _of(folder: Name) -> str | None:
    """Whose masks the name says it holds: `dog` for `dog_mask`, and "" for `masks`."""
    return (match["of"] or "") if (match := MASK_FOLDER.fullmatch(folder.name)) else None


def _owners(mask: Name, top: Name, namesakes: Sequence[Name]) -> list[Name]:
    """The pictures that a file below the folder of masks `top` would belong to."""
    below, of = mask.parent.relative_to(top), _of(top)
    exact = [n for n in namesakes if n.parent == top.parent / (of or "") / below]
    if exact or (of and of.lower() not in GENERAL):
        return exact
    beside = (n for n in namesakes if n.is_relative_to(top.parent) and not n.is_relative_to(top))
    return [n for n in beside if not below.parts or n.parent.name == below.name]
