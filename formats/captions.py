"""Captions: the text of `x.txt` beside the picture `x.png`."""

from collections.abc import Sequence
from pathlib import Path

from ..kernels.errors import UserError
from ..kernels.pictures import tidy_caption
from .files import as_text, read_text


def read_captions(paths: Sequence[Path | None], folder: Path) -> list[str]:
    """Empty where there is no file. If any cannot be read, one error names them all."""
    captions: dict[Path | None, str] = {None: ""}
    faults: dict[str, list[str]] = {}
    for path in filter(None, dict.fromkeys(paths)):
        try:
            captions[path] = tidy_caption(read_text(path))
        except UserError as error:
            faults.setdefault(str(error), []).append(f"'{as_text(path.relative_to(folder))}'")
    if faults:
        lines = (f"Cannot read the caption {', '.join(names)}: {c}" for c, names in faults.items())
        raise UserError("\n".join(lines))
    return [captions[path] for path in paths]
