"""What other trainers read: their files, their places for masks and their configurations."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from ..kernels.errors import UserError
from .companions import CONTROLS, MASK_LABEL

SAVED_AT = "training_set"  # the key in a job's history for the place that a configuration names
LAYOUT_HELP = (
    "The trainer that is to read it. ComfyUI's own data-set loader reads the kohya layout too."
)


@dataclass(frozen=True)
class Subset:
    """One folder of a training set."""

    folder: PurePosixPath  # within the set
    words: str
    repeats: int
    pictures: int
    regularisation: bool
    masks: PurePosixPath | None = None  # their folder
    alpha: bool = False  # in place of that


@dataclass(frozen=True)
class Trainer:
    formats: tuple[str, ...]  # that it reads, by Pillow's names
    turns: tuple[str, ...]  # those in which it heeds the EXIF orientation
    reads: Literal["the first line", "any line", "all"]  # of a caption's file
    mask_folder: str  # for the pictures in the folder {}
    config_name: str
    config: Callable[[Sequence[Subset], Path, int], str]  # from the set's place and a resolution
    mask_ending: str = ""  # of a mask's stem. Without one, a folder has a mask for all or for none
    masks_exclude_regularisation: bool = False  # unless they are the pictures' alpha


def _kohya(subsets: Sequence[Subset], root: Path, resolution: int) -> str:
    """Subsets with folders of masks are of another kind, which needs a data set of its own."""
    general = {
        "caption_extension": ".txt",
        "resolution": resolution,
        "enable_bucket": True,
        "max_bucket_reso": 2 * resolution,
    }
    datasets: dict[bool, list[str]] = {}
    for subset in subsets:
        table = {"image_dir": _place(root, subset.folder), "num_repeats": subset.repeats}
        table |= {"conditioning_data_dir": _place(root, subset.masks)} if subset.masks else {}
        table |= {"alpha_mask": True} if subset.alpha else {}
        table |= {"is_reg": True} if subset.regularisation else {}
        dataset = datasets.setdefault(subset.masks is not None, ["[[datasets]]"])
        dataset.append(_table("[[datasets.subsets]]", table))
    options = "--dataset_config" + ", together with --masked_loss" * (True in datasets)
    blocks = [f"# Give this file to {options}.", _table("[general]", general)]
    return "\n\n".join(blocks + [block for own in datasets.values() for block in own]) + "\n"


def _ai_toolkit(subsets: Sequence[Subset], root: Path, resolution: int) -> str:
    lines = ["# Put this in place of the `datasets` of a job's process.", "datasets:"]
    for subset in subsets:
        entry = {
            "folder_path": _place(root, subset.folder),
            "caption_ext": "txt",
            "num_repeats": subset.repeats,
            "resolution": [resolution],
        }
        entry |= {"mask_path": _place(root, subset.masks)} if subset.masks else {}
        entry |= {"is_reg": True} if subset.regularisation else {}
        lines.append("  - " + "\n    ".join(f"{key}: {_value(v)}" for key, v in entry.items()))
    return "\n".join(lines) + "\n"


def _one_trainer(subsets: Sequence[Subset], root: Path, _: int) -> str:
    """In ASCII, as it is read in the system's own encoding. The resolution is set elsewhere."""
    # It knows no regularisation. As in kohya, an epoch gets as much of that as of the rest.
    trained = sum(each.repeats * each.pictures for each in subsets if not each.regularisation)
    share = math.ceil(trained / max(1, sum(each.regularisation for each in subsets)))
    concepts = [
        {
            "__version": 2,
            "name": subset.words or subset.folder.name,
            "path": _place(root, subset.folder),
            "enabled": True,
            "balancing": share if subset.regularisation else subset.repeats,
            "balancing_strategy": "SAMPLES" if subset.regularisation else "REPEATS",
            "text": {"prompt_source": "sample"},
        }
        for subset in subsets
    ]
    return json.dumps(concepts, indent=4) + "\n"


TRAINERS: Mapping[str, Trainer] = {
    # kohya also reads BMP, which ComfyUI's loader would pass over without a word.
    "kohya": Trainer(
        formats=("JPEG", "PNG", "WEBP"),
        turns=(),
        reads="the first line",
        mask_folder="masks/{}",
        config_name="dataset.toml",
        config=_kohya,
        masks_exclude_regularisation=True,
    ),
    # It reads all subfolders, except that one.
    "ai-toolkit": Trainer(
        formats=("JPEG", "PNG"),
        turns=("JPEG",),
        reads="all",
        mask_folder=f"{{}}/{CONTROLS}",
        config_name="dataset.yaml",
        config=_ai_toolkit,
    ),
    "OneTrainer": Trainer(
        formats=("BMP", "JPEG", "PNG", "TIFF", "WEBP"),
        turns=("JPEG",),
        reads="any line",
        mask_folder="{}",
        config_name="concepts.json",
        config=_one_trainer,
        mask_ending=MASK_LABEL,
    ),
}


def trainer_for(layout: str) -> Trainer:
    if layout not in TRAINERS:
        raise UserError(f"`layout` must be one of: {', '.join(TRAINERS)}.")
    return TRAINERS[layout]


def moved_config(text: str, old: str, new: Path) -> str:
    """A configuration, for a set that was at `old` on any system and is now at `new`."""
    plain = text.lstrip().startswith("#")  # TOML and YAML; the JSON has escapes
    before, after = (
        json.dumps(f"{place}/", ensure_ascii=not plain)[:-1] for place in (old, _place(new))
    )
    return text.replace(before, after)


def _place(root: Path, *below: PurePosixPath) -> str:
    """In full, as each trainer looks from its own folder. Windows takes these slashes too."""
    return root.absolute().joinpath(*below).as_posix()


def _table(header: str, values: Mapping[str, object]) -> str:
    return "\n".join([header, *(f"{key} = {_value(value)}" for key, value in values.items())])


def _value(value: object) -> str:
    """These few kinds are written alike in JSON, TOML and YAML."""
    return json.dumps(value, ensure_ascii=False)
