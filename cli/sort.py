"""concept-discovery sort: label a folder by the groups of another, without a diffusion model."""

import argparse
from pathlib import Path

from ..formats.group_reports import read_groups
from ..formats.picture_files import PictureFiles
from ..formats.picture_folders import check_apart
from ..kernels.concepts.classification.by_groups import sort_by_groups
from ..kernels.errors import UserError
from ..kernels.grouping import Groups
from ..networks.extractors import DEFAULT, extractor_names
from .device import best_device
from .finding import (
    add_feature_options,
    add_grouping_options,
    chosen_features,
    feature_store,
    group_by_options,
    grouping_settings,
)
from .labelling import add_label_options, print_labels, wanted_folder, write_labels
from .output import prepare_out
from .progress import terminal_progress


def add_options(parser: argparse.ArgumentParser) -> None:
    add_label_options(parser)
    parser.add_argument(
        "--examples",
        type=Path,
        required=True,
        metavar="DIR",
        help="The folder whose groups to sort into. They are found as `group` finds them.",
    )
    parser.add_argument(
        "--groups",
        type=Path,
        metavar="REPORT",
        help="The report of `group` or Find Groups on the examples, which you may have edited. "
        "Its groups, extractor and settings are then used.",
    )
    add_grouping_options(parser)
    add_feature_options(parser)
    parser.set_defaults(features=None)


def run(options: argparse.Namespace) -> None:
    settings = grouping_settings(options)
    wanted_folder(options)
    check_apart(options.out, options.examples)
    prepare_out(options.out)
    device, store = best_device(), feature_store(options)
    with terminal_progress() as observe:
        examples = PictureFiles(options.examples, store, observe)
        pictures = PictureFiles(options.pictures, store, observe)
        listed = read_groups(options.groups, examples, observe) if options.groups else None
        options.features = options.features or _extractor_of(listed, options)
        features = chosen_features(options, device)
        groups = listed or group_by_options(
            options, device, examples, settings, features, suggest=False, observe=observe
        )
        results = sort_by_groups(groups, pictures, features, store, observe)
    paths = dict(zip(pictures.names, pictures.paths, strict=True))
    print_labels(*write_labels(results.predictions, groups.names, paths, options))


def _extractor_of(listed: Groups | None, options: argparse.Namespace) -> str:
    """A report may be anyone's, so it cannot have just any model downloaded."""
    name = listed.extractor if listed else ""
    if name and name not in extractor_names(options.extractors):
        raise UserError(f"The groups were found with '{name}'. Choose one with --features.")
    return name or DEFAULT
