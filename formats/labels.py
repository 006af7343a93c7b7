"""Write what the classifier found: a table for spreadsheets, and a folder for each label."""

import csv
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import TextIO

from PIL import Image
from torch import Tensor

from ..kernels.concepts.classification.predictions import Prediction, Results
from ..kernels.errors import UserError
from ..kernels.pictures import to_bytes
from ..kernels.progress import Observer, Progress
from .files import (
    NOT_SERVED,
    WINDOWS_DEVICES,
    fill_new_folder,
    fitting_stem,
    name_or,
    numbered,
    one_word,
    saving,
    write_atomically,
)
from .originals import check_originals, find_originals

TABLE, UNFINISHED = "labels.csv", "labels.unfinished.csv"
FORMULA_STARTS = r"=+\-@\uff1d\uff0b\uff0d\uff20"  # also at full width, for East Asian Excel


class LabelTable:
    """One row for each picture. Where numbers have a decimal comma, Excel splits at semicolons."""

    def __init__(self, file: TextIO, concepts: Sequence[str], decimal_comma: bool) -> None:
        self._file = file
        self._point = "," if decimal_comma else "."
        separator, other = (";", ",") if decimal_comma else (",", ";")
        # A spreadsheet runs a cell that starts like a formula, even one in quotes. One that is set
        # to the other separator also starts a cell after that.
        self._before_formula = re.compile(rf"(^|{other})(?=\s*[{FORMULA_STARTS}])")
        self._writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL)
        weights = (f"weight of {name}" for name in concepts)
        self._write("picture", "label", "confidence", "given class", *weights)

    def add(self, prediction: Prediction) -> None:
        numbers = (prediction.confidence, *prediction.weights)
        confidence, *weights = (f"{number:.4f}".replace(".", self._point) for number in numbers)
        self._write(prediction.name, prediction.label, confidence, prediction.given, *weights)

    def _write(self, *cells: str) -> None:
        self._writer.writerow(self._before_formula.sub(r"\1'", cell) for cell in cells)
        self._file.flush()


@contextmanager
def label_table(folder: Path, concepts: Sequence[str], decimal_comma: bool) -> Iterator[LabelTable]:
    """The table gets its name once it is whole. A run that stops leaves the rows that it had."""
    # Excel reads a CSV file as UTF-8 only if it starts with a byte order mark.
    draft = folder / UNFINISHED
    with draft.open("x", encoding="utf-8-sig", errors="replace", newline="") as file:
        yield LabelTable(file, concepts, decimal_comma)
    draft.rename(folder / TABLE)


class LabelFolders:
    """Puts pictures in one folder for each label. No two labels or pictures ever share a name."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[str, Path] = {}
        self._untried: dict[Path, Iterator[str]] = {}

    def copy(self, label: str, original: Path) -> None:
        """The copy keeps the original's date."""
        copy, dates = self._free(label, original.stem, original.suffix), original.stat()
        write_atomically({copy: original.read_bytes()})
        os.utime(copy, ns=(dates.st_atime_ns, dates.st_mtime_ns))

    def save(self, prediction: Prediction, picture: Tensor) -> None:
        try:
            stem = one_word(PurePosixPath(prediction.name).stem)
        except UserError:
            stem = "picture"
        image = Image.fromarray(to_bytes(picture).movedim(0, -1).numpy())
        image.save(self._free(prediction.label, stem, ".png"), compress_level=1)

    def _free(self, label: str, stem: str, suffix: str) -> Path:
        if label not in self._folders:
            self._folders[label] = self._unused(self._root, name_or(label, "label"))
            self._folders[label].mkdir()
        folder, stem = self._folders[label], NOT_SERVED.sub("_", stem)
        stem += "_" if WINDOWS_DEVICES.fullmatch(stem) else ""
        return self._unused(folder, fitting_stem(folder, stem, suffix), suffix)

    def _unused(self, folder: Path, stem: str, suffix: str = "") -> Path:
        stems = self._untried.setdefault(folder / f"{stem}{suffix}", numbered(stem))
        return next(path for each in stems if not (path := folder / f"{each}{suffix}").exists())


def save_labels(
    results: Results,
    wanted: Path,
    copies: bool,
    originals: Path | None,
    decimal_comma: bool,
    observe: Observer,
    retouched: bool = False,
) -> Path:
    """A new folder with the table and any copies. It appears whole or not at all.

    The copies are of the files in `originals`, or without that of the pictures in memory.
    Pictures that are known to be `retouched` from those files need not look like them.
    """
    files = find_originals(results.predictions, originals) if copies and originals else None
    if originals and files and not retouched:
        check_originals(results, files, originals, observe)

    def fill(folder: Path) -> None:
        folders = LabelFolders(folder)
        with label_table(folder, results.concepts, decimal_comma) as table:
            for index, prediction in enumerate(results.predictions):
                observe(Progress("Saving", index, len(results.predictions)))
                table.add(prediction)
                if files:
                    folders.copy(prediction.label, files[index])
                elif copies:
                    folders.save(prediction, results.pictures[index])

    with saving("the labels"):
        return fill_new_folder(wanted, fill)
