"""concept-discovery group: a folder of pictures in groups, without ComfyUI or a diffusion model."""

import argparse
import json
import sys
from pathlib import Path

import torch

from ..formats.files import fill_new_folder, safe_name, saving
from ..formats.picture_files import PictureFiles
from ..formats.picture_folders import check_apart
from ..sheets.groups import group_sheet, summary
from .finding import (
    add_feature_options,
    add_grouping_options,
    chosen_features,
    feature_store,
    group_by_options,
    grouping_settings,
)
from .output import prepare_out
from .progress import terminal_progress

SHEET, REPORT = "sheet.png", "report.json"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pictures", type=Path, help="A folder. Its subfolders are read too.")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="A sheet and the report get a new folder in here. Without it, the report is printed.",
    )
    parser.add_argument("--name", default="groups", help="That folder's name. By default, groups.")
    add_grouping_options(parser)
    add_feature_options(parser)


def run(options: argparse.Namespace) -> None:
    settings = grouping_settings(options)
    name = safe_name(options.name)
    if options.out:
        check_apart(options.out, options.pictures)
        prepare_out(options.out)
    available = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
    device = available or torch.device("cpu")
    with terminal_progress() as observe:
        pictures = PictureFiles(options.pictures, feature_store(options), observe)
        groups = group_by_options(
            options, device, pictures, settings, chosen_features(options, device), observe=observe
        )
    print(*summary(groups), sep="\n", file=sys.stderr)
    if not options.out:
        print(json.dumps(groups.report, indent=2))
        return

    def fill(folder: Path) -> None:
        group_sheet(groups).save(folder / SHEET, compress_level=1)
        report = json.dumps(groups.report, ensure_ascii=False, indent=2)
        (folder / REPORT).write_text(report, encoding="utf-8")

    with saving("the groups"):
        folder = fill_new_folder(options.out / name, fill)
    print(folder / SHEET, folder / REPORT, sep="\n")
