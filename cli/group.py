"""concept-discovery group: a folder of pictures in groups, without ComfyUI or a diffusion model."""

import argparse
import json
import sys
from pathlib import Path

from ..formats.files import fill_new_folder, read_text, safe_name, saving
from ..formats.picture_files import PictureFiles
from ..formats.picture_folders import check_apart
from ..formats.trainers import LAYOUT_HELP, TRAINERS
from ..formats.training_sets import SetWriter
from ..kernels.errors import UserError
from ..kernels.grouping import Groups
from ..kernels.grouping.edits import apply_edits, parse
from ..kernels.progress import Observer
from ..sheets.groups import group_sheet, summary
from .device import best_device
from .finding import (
    add_feature_options,
    add_grouping_options,
    feature_store,
    group_by_options,
    grouping_settings,
)
from .output import prepare_out
from .progress import terminal_progress

SHEET, REPORT, TRAINING_SET = "sheet.png", "report.json", "training_set"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pictures", type=Path, help="A folder. Its subfolders are read too.")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="A sheet and the report get a new folder in here. Without it, the report is printed.",
    )
    parser.add_argument("--name", default="groups", help="That folder's name. By default, groups.")
    parser.add_argument(
        "--layout",
        choices=list(TRAINERS),
        help=f"Also write a training set, as {TRAINING_SET} in that folder. {LAYOUT_HELP}",
    )
    parser.add_argument(
        "--edits",
        type=Path,
        metavar="FILE",
        help="Corrections to the groups: what Find Groups has in `edits`, or lines of your own.",
    )
    add_grouping_options(parser)
    add_feature_options(parser)


def run(options: argparse.Namespace) -> None:
    settings = grouping_settings(options)
    name, store = safe_name(options.name), feature_store(options)
    edits = _read_edits(options.edits) if options.edits else ""
    if options.layout and not options.out:
        raise UserError("--layout writes a training set. Say where, with --out.")
    if options.out:
        check_apart(options.out, options.pictures)
        prepare_out(options.out)
    with terminal_progress() as observe:
        pictures = PictureFiles(options.pictures, store, observe)
        groups = group_by_options(options, best_device(), pictures, settings, observe=observe)
        groups = apply_edits(groups, edits, store)
    print(*summary(groups), sep="\n", file=sys.stderr)
    if not options.out:
        print(json.dumps(groups.report, indent=2))
        return
    with terminal_progress() as observe, saving("the groups"):
        files = _save(groups, options.out / name, options.layout, observe)
    print(*files, sep="\n")


def _read_edits(path: Path) -> str:
    """A bad line is refused before any work."""
    try:
        parse(text := read_text(path))
    except UserError as error:
        raise UserError(f"Cannot read '{path}': {error}") from error
    return text


def _save(groups: Groups, wanted: Path, layout: str | None, observe: Observer) -> list[Path]:
    writer = SetWriter(groups, layout, observe) if layout else None

    def fill(draft: Path) -> None:
        group_sheet(groups).save(draft / SHEET, compress_level=1)
        report = json.dumps(groups.report, ensure_ascii=False, indent=2)
        (draft / REPORT).write_text(report, encoding="utf-8")
        if writer:
            writer.fill(draft / TRAINING_SET)

    def finish(draft: Path, folder: Path) -> None:
        if writer:
            writer.configure(draft / TRAINING_SET, folder / TRAINING_SET)

    folder = fill_new_folder(wanted, fill, finish)
    config = [folder / TRAINING_SET / writer.trainer.config_name] if writer else []
    return [folder / SHEET, folder / REPORT, *config]
