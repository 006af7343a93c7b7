"""Write groups as a data set for another trainer."""

import json
import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from PIL import Image

from ..kernels.errors import UserError
from ..kernels.folder_names import Folder
from ..kernels.grouping import Groups
from ..kernels.progress import Observer, Progress, unobserved
from .companions import CONTROLS, SIDECARS, is_image
from .files import LONGEST_NAME, fill_new_folder, fitting_stem, numbered, portable, saving
from .trainers import Subset, trainer_for
from .training_pictures import TrainingPicture, as_image, overlap, save_png, whole_mask
from .training_plan import Example, plan_training_set

LEFT_OUT = "left_out.json"
RESOLUTIONS = (512, 768, 1024)
LONGEST_ENDING = f"/{CONTROLS}/{SIDECARS[0]}.jpeg"  # what may come on top of a folder and a stem
# ComfyUI's loader takes these for the suffix wherever they stand in a path.
INNER_SUFFIX = re.compile(r"\.(?=png|jpe?g|webp)", re.IGNORECASE)


@dataclass(frozen=True)
class TrainingSet:
    folder: Path
    config: Path

    @property
    def files(self) -> list[Path]:
        return sorted(filter(Path.is_file, self.folder.rglob("*")))


def save_training_set(
    groups: Groups, wanted: Path, layout: str = "kohya", observe: Observer = unobserved
) -> TrainingSet:
    """In a new folder, which gets a number if `wanted` is taken. It appears whole or not at all."""
    writer = SetWriter(groups, layout, observe)
    with saving("the training set"):
        folder = fill_new_folder(wanted, writer.fill, writer.configure)
    return TrainingSet(folder, folder / writer.trainer.config_name)


class SetWriter:
    """`fill` a folder, and `configure` it once its final place is known."""

    def __init__(self, groups: Groups, layout: str, observe: Observer) -> None:
        if not groups.members.any():
            raise UserError("No picture is in a group, so there is no training set to save.")
        self.groups, self.observe, self.trainer = groups, observe, trainer_for(layout)
        self.plan = plan = plan_training_set(groups, self.trainer)
        self.subsets: list[Subset] = []
        self._sides: list[float] = []  # of the pictures that are written, as if they were square
        self._taken: set[str] = set()
        self._total = sum(map(len, plan.folders.values()))
        self._mask_digests = groups.pictures.mask_digests()
        examples = [example for own in plan.folders.values() for example in own]
        # kohya takes no folders of masks beside regularisation, and needs none for mere alpha.
        self._in_alpha = self.trainer.masks_exclude_regularisation and (
            any(folder.use == "regularisation" for folder in plan.folders)
            or not any(map(self._has_more_than_alpha, examples))
        )

    def fill(self, root: Path) -> None:
        for folder, examples in self.plan.folders.items():
            self.subsets.append(self._subset(root, folder, examples))
        if self.plan.left_out:
            listed = json.dumps(self.plan.left_out, ensure_ascii=False, indent=2)
            _write_text(root / LEFT_OUT, listed)

    def configure(self, root: Path, final: Path) -> None:
        """The resolution is the highest for which most pictures need not be enlarged."""
        usual = statistics.median(self._sides)
        resolution = max((side for side in RESOLUTIONS if side <= usual), default=RESOLUTIONS[0])
        text = self.trainer.config(self.subsets, final, resolution)
        _write_text(root / self.trainer.config_name, text)

    def _subset(self, root: Path, folder: Folder, examples: Sequence[Example]) -> Subset:
        regularisation = folder.use == "regularisation"
        parent = root / "reg" if regularisation else root
        place = self._unused(parent, f"{folder.repeats}_{folder.words}", "x" * LONGEST_NAME)
        place.mkdir(parents=True)
        name = PurePosixPath(place.relative_to(root).as_posix())
        masks, unmasked = PurePosixPath(self.trainer.mask_folder.format(name)), []
        for example in examples:
            self.observe(Progress("Saving", len(self._sides), self._total))
            own = PurePosixPath(self.groups.pictures.names[example.picture])
            stem = self._unused(place, own.stem if is_image(own) else own.name)
            picture = TrainingPicture(self.groups.pictures, example.picture, self.trainer)
            mask = self._mask(example, picture)
            merged = self._in_alpha and (self._has_more_than_alpha(example) or not picture.suffix)
            picture.write(stem, mask if merged else None)
            _write_text(Path(f"{stem}.txt"), example.caption or "\n")  # kohya refuses an empty file
            self._sides.append(math.sqrt(math.prod(picture.size)))
            beside = root / masks / f"{stem.name}{self.trainer.mask_ending}"
            if mask is None:
                unmasked.append((beside, picture.size))
            elif not self._in_alpha:
                beside.parent.mkdir(parents=True, exist_ok=True)
                save_png(mask, beside)
        subset = Subset(name, folder.words, folder.repeats, len(examples), regularisation)
        if len(unmasked) == len(examples):
            return subset
        if self._in_alpha:
            return replace(subset, alpha=True)
        for beside, size in [] if self.trainer.mask_ending else unmasked:
            save_png(overlap([], size), beside)
        return replace(subset, masks=masks)

    def _mask(self, example: Example, picture: TrainingPicture) -> Image.Image | None:
        masks = list(filter(None, [whole_mask(self.groups.pictures, example.masked_by)]))
        if example.part is not None and self.groups.masks is not None:
            masks.append(as_image(self.groups.masks[example.picture, example.part] / 255))
        return overlap(masks, picture.size) if masks else None

    def _has_more_than_alpha(self, example: Example) -> bool:
        return example.part is not None or bool(self._mask_digests[example.masked_by])

    def _unused(self, folder: Path, text: str, room_for: str = "") -> Path:
        """Also where case counts for nothing, and so that `x.jpg` and `x.png` share no `x.txt`."""
        stem = portable(INNER_SUFFIX.sub("_", text))
        stem += "_" if stem.lower().endswith(SIDECARS) else ""
        stems = numbered(fitting_stem(folder, stem, room_for + LONGEST_ENDING))
        paths = map(folder.joinpath, stems)
        path = next(path for path in paths if str(path).casefold() not in self._taken)
        self._taken.add(str(path).casefold())
        return path


def _write_text(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="replace", newline="\n")
