"""concept-discovery classify: label a folder of any size, reading a few pictures at a time."""

import argparse
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..formats.library import load_concepts
from ..formats.picture_folders import list_pictures
from ..formats.pictures import MAX_SIZE, read_pictures, stored_size
from ..kernels.concepts.as_trained import resolution_for
from ..kernels.concepts.classification.classifier import Classifier, Named
from ..kernels.concepts.classification.probe import check_probe, subfolder
from ..kernels.concepts.classification.settings import HELP, ClassifierSettings
from ..kernels.diffusion.backend import Backend
from ..kernels.diffusion.buckets import nearest_bucket
from ..kernels.errors import UserError
from .labelling import add_label_options, print_labels, wanted_folder, write_labels
from .model import add_model_options, find_place, load_backend
from .output import prepare_out
from .progress import terminal_progress


def add_options(parser: argparse.ArgumentParser) -> None:
    add_label_options(parser)
    parser.add_argument(
        "--concepts", type=Path, required=True, metavar="PATH", help="A saved set or an embedding."
    )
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
    wanted_folder(options)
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
        coming = classifier.predictions(_readable(paths, backend))
        folder, predictions = write_labels(coming, concepts.names, paths, options)
    print_labels(folder, predictions, classifier.probe_accuracy)
    if unread := len(paths) - len(predictions):
        raise UserError(f"{unread} of {len(paths)} pictures could not be read, and have no label.")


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
