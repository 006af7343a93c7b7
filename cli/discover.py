"""concept-discovery discover: from a folder of pictures to embeddings, without ComfyUI."""

import argparse
import io
import json
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, get_args

from ..backends.resident import Resident
from ..formats.files import safe_name, write_atomically
from ..formats.finished_runs import ResultFolder
from ..formats.library import load_concepts, save_concepts
from ..formats.picture_folders import check_apart, list_pictures
from ..formats.pictures import MAX_SIZE, read_pictures
from ..formats.snapshots import SnapshotFolder
from ..kernels.concepts.as_trained import resolution_for
from ..kernels.concepts.discovery.discover import discover
from ..kernels.concepts.discovery.result import Discovery
from ..kernels.concepts.discovery.settings import HELP, Find, Method, Settings
from ..kernels.concepts.prompts import parse_words
from ..networks.extractors import DEFAULT, load_extractor
from ..sheets.discovery import discovery_sheet
from .model import add_model_options, find_place, load_backend
from .progress import terminal_progress

SPECIAL_OPTIONS: dict[str, dict[str, Any]] = {
    "find": {"choices": get_args(Find)},
    "method": {"choices": get_args(Method)},
    "flips": {"action": "store_true"},
    "sum_to_one": {"action": "store_true"},
    "templates": {"nargs": "+", "metavar": "TEMPLATE"},
    "words": {"nargs": "+", "metavar": "WORD"},
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Given again, the command goes on with a stopped run, and trains nothing twice."
    parser.add_argument("pictures", type=Path, help="A folder. Its subfolders are read too.")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="The set gets a new folder in here."
    )
    parser.add_argument("--name", help="The set's name. By default, that of the pictures' folder.")
    parser.add_argument(
        "--max-size",
        type=int,
        default=MAX_SIZE,
        help="Longer pictures shrink to this as they are read.",
    )
    add_model_options(parser, HELP["resolution"])
    group = parser.add_argument_group("discovery")
    for field in fields(Settings):
        kind = SPECIAL_OPTIONS.get(field.name, {"type": type(field.default)})
        flag = "--" + field.name.replace("_", "-")
        group.add_argument(flag, default=field.default, help=HELP[field.name], **kind)
    group.add_argument(
        "--features", default=DEFAULT, help=f"What to group by. By default {DEFAULT}."
    )
    group.add_argument(
        "--extractors",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="A folder to look in for the extractor's weights before downloading them.",
    )
    group.add_argument(
        "--concepts", type=Path, metavar="PATH", help="A saved set or embedding to train further."
    )


def run(options: argparse.Namespace) -> None:
    chosen = {field.name: getattr(options, field.name) for field in fields(Settings)}
    chosen.update(templates=tuple(options.templates), words=parse_words(",".join(options.words)))
    settings = Settings(**chosen)
    name = safe_name(options.name or options.pictures.resolve().name)
    start = load_concepts(options.concepts) if options.concepts else None
    options.resolution = resolution_for(start, options.resolution)
    check_apart(options.out, options.pictures)
    paths = list_pictures(options.pictures)
    pictures = read_pictures(list(paths.values()), max(options.max_size, options.resolution, 1))
    options.out.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=options.out).close()  # a read-only folder fails now, not after the training

    device, workers = find_place()
    with terminal_progress(shown=workers.rank == 0) as observe:
        discovery = discover(
            load_backend(options, device),
            pictures,
            settings,
            features=lambda: Resident(
                load_extractor(options.features, roots=options.extractors), device
            ),
            names=list(paths),
            start=start,
            snapshots=SnapshotFolder(options.out / ".snapshots"),
            results=ResultFolder(options.out / ".results"),
            workers=workers,
            observe=observe,
        )
    if workers.rank == 0:
        _save(discovery, name, options.out)


def _save(discovery: Discovery, name: str, out: Path) -> None:
    saved = save_concepts(discovery.concepts, name, [out])
    sheet = io.BytesIO()
    discovery_sheet(discovery).save(sheet, "PNG")
    extras = {
        out / saved.name / "sheet.png": sheet.getvalue(),
        out / saved.name / "report.json": json.dumps(discovery.report, ensure_ascii=False).encode(
            errors="replace"
        ),
    }
    write_atomically(extras)
    print(*saved.files, *extras, sep="\n")
