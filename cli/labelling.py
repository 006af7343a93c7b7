"""What the commands that label pictures share: their options, their files and their last words."""

import argparse
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path

from torch import Tensor

from ..formats.files import fill_new_folder, safe_name, write_atomically
from ..formats.labels import TABLE, LabelFolders, label_table
from ..formats.picture_folders import check_apart
from ..formats.pictures import read_pictures
from ..kernels.concepts.classification.predictions import Prediction
from ..kernels.concepts.classification.settings import HELP
from ..sheets.labels import label_sheet
from ..sheets.summaries import label_summary

SHEET, SHEET_PICTURE_SIZE = "sheet.png", 384


def add_label_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pictures", type=Path, help="A folder. Its subfolders are read too.")
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="The results get a new folder in here.",
    )
    parser.add_argument("--name", default="sorted", help="That folder's name. By default, sorted.")
    parser.add_argument("--copies", action="store_true", help=HELP["copies"])
    parser.add_argument("--decimal-comma", action="store_true", help=HELP["decimal_comma"])


def wanted_folder(options: argparse.Namespace) -> Path:
    check_apart(options.out, options.pictures)
    return options.out / safe_name(options.name)


def write_labels(
    coming: Iterable[Prediction],
    concepts: Sequence[str],
    paths: Mapping[str, Path],
    options: argparse.Namespace,
) -> tuple[Path, list[Prediction]]:
    """Write each picture's row, and its copy, as soon as it has a prediction, and then a sheet."""
    # Visible from the start, so that a run which stops after hours keeps what it has done.
    folder = fill_new_folder(wanted_folder(options), lambda _: None)
    predictions, copies = [], LabelFolders(folder)
    with label_table(folder, concepts, options.decimal_comma) as table:
        for prediction in coming:
            table.add(prediction)
            predictions.append(replace(prediction, weights=(), signed=()))  # to spare memory
            if options.copies:
                copies.copy(prediction.label, paths[prediction.name])

    def picture(index: int) -> Tensor:
        return read_pictures([paths[predictions[index].name]], SHEET_PICTURE_SIZE)[0]

    label_sheet(predictions, picture).save(png := BytesIO(), "PNG")
    write_atomically({folder / SHEET: png.getvalue()})
    return folder, predictions


def print_labels(
    folder: Path, predictions: Sequence[Prediction], probe_accuracy: float | None = None
) -> None:
    print(label_summary(predictions, probe_accuracy), file=sys.stderr)
    print(folder / TABLE, folder / SHEET, sep="\n")
