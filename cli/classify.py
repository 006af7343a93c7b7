"""concept-discovery classify: label a folder of any size, reading a few pictures at a time."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from io import BytesIO
from pathlib import Path
from typing import Any

from torch import Tensor

from ..formats.files import fill_new_folder, safe_name, write_atomically
from ..formats.labels import TABLE, LabelFolders, label_table
from ..formats.library import load_concepts
from ..formats.picture_folders import check_apart, list_pictures
from ..formats.pictures import MAX_SIZE, read_pictures, stored_size
from ..kernels.concepts.as_trained import resolution_for
from ..kernels.concepts.classification.classifier import Classifier, Named
from ..kernels.concepts.classification.predictions import Prediction
from ..kernels.concepts.classification.probe import check_probe, subfolder
from ..kernels.concepts.classification.settings import HELP, ClassifierSettings
from ..kernels.diffusion.backend import Backend
from ..kernels.diffusion.buckets import nearest_bucket
from ..kernels.errors import UserError
from ..sheets.labels import label_sheet
from .model import add_model_options, find_place, load_backend
from .output import prepare_out
from .progress import terminal_progress

SHEET, SHEET_PICTURE_SIZE = "sheet.png", 384


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pictures", type=Path, help="A folder. Its subfolders are read too.")
    parser.add_argument(
        "--concepts", type=Path, required=True, metavar="PATH", help="A saved set or an embedding."
    )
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
    add_model_options(parser, HELP["resolution"])
    group = parser.add_argument_group("classification")
    for field in fields(ClassifierSettings):
        kind: Any = {"action": "store_true"} if field.type is bool else {"type": field.type}
        flag = "--" + field.name.replace("_", "-")
        group.add_argument(flag, default=field.default, help=HELP[field.name], **kind)


def run(options: argparse.Namespace) -> None:
    settings = ClassifierSettings(
        **{field.name: getattr(options, field.name) for field in fields(ClassifierSettings)}
    )
    check_apart(options.out, options.pictures)
    wanted = options.out / safe_name(options.name)
    concepts, paths = load_concepts(options.concepts), list_pictures(options.pictures)
    if settings.probe:
        check_probe(paths)
        # Its examples go first, so that the other rows need not wait for them.
        paths = dict(sorted(paths.items(), key=lambda item: not subfolder(item[0])))
    device, workers = find_place()
    if workers.count > 1:
        raise UserError("classify runs in one process. Start it without `accelerate launch`.")
    options.resolution = resolution_for(concepts, options.resolution)
    prepare_out(options.out)
    backend = load_backend(options, device)

    with terminal_progress() as observe:
        classifier = Classifier(backend, concepts, settings, list(paths), observe)
        # Visible from the start, so that a run which stops after hours keeps what it has done.
        folder = fill_new_folder(wanted, lambda _: None)
        predictions = _sort(classifier, paths, folder, options)
    _write_sheet(predictions, paths, folder / SHEET)

    for label, count in Counter(prediction.label for prediction in predictions).most_common():
        print(f"{count:8,} {label}", file=sys.stderr)
    if (accuracy := classifier.probe_accuracy) is not None:
        print(f"The probe gets {accuracy:.0%} of held-out examples right.", file=sys.stderr)
    print(folder / TABLE, folder / SHEET, sep="\n")
    if unread := len(paths) - len(predictions):
        raise UserError(f"{unread} of {len(paths)} pictures could not be read, and have no label.")


def _sort(
    classifier: Classifier, paths: Mapping[str, Path], folder: Path, options: argparse.Namespace
) -> list[Prediction]:
    """Write each picture's row, and its copy, as soon as it has a prediction."""
    pictures = _readable(paths, classifier.backend)
    predictions, copies = [], LabelFolders(folder)
    with label_table(folder, classifier.concepts.names, options.decimal_comma) as table:
        for prediction in classifier.predictions(pictures):
            predictions.append(
                replace(prediction, weights=(), signed=())
            )  # only the table needs them
            table.add(prediction)
            if options.copies:
                copies.copy(prediction.label, paths[prediction.name])
    return predictions


def _readable(paths: Mapping[str, Path], backend: Backend) -> Iterator[Named]:
    """A broken file is reported at once, but does not cost the hours spent on the others."""
    for name, path in paths.items():
        try:
            size = stored_size(path)
            bucket = nearest_bucket(size, backend.resolution, backend.side_multiple)
            max_size = max(MAX_SIZE, 2 * backend.resolution, *bucket)
            yield Named(name, read_pictures([path], max_size)[0], size)
        except UserError as error:
            print(f"\n{error}", file=sys.stderr)


def _write_sheet(predictions: Sequence[Prediction], paths: Mapping[str, Path], file: Path) -> None:
    def picture(index: int) -> Tensor:
        return read_pictures([paths[predictions[index].name]], SHEET_PICTURE_SIZE)[0]

    label_sheet(predictions, picture).save(png := BytesIO(), "PNG")
    write_atomically({file: png.getvalue()})
