"""Captions: the text of `x.txt` beside the picture `x.png`."""

import json
from collections.abc import Sequence
from pathlib import Path

from ..kernels.errors import UserError
from ..kernels.pictures import tidy_caption
from .files import as_text


def read_captions(paths: Sequence[Path | None], folder: Path) -> list[str]:
    """Empty where there is no file. If any cannot be read, one error names them all."""
    captions: dict[Path | None, str] = {None: ""}
    faults: dict[str, list[str]] = {}
    for path in filter(None, dict.fromkeys(paths)):
        try:
            data = path.read_bytes()
            captions[path] = tidy_caption(data.decode(json.detect_encoding(data)))
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "not Unicode text. Save it as UTF-8")
            faults.setdefault(cause, []).append(f"'{as_text(path.relative_to(folder))}'")
    if faults:
        lines = (f"Cannot read the caption {', '.join(names)}: {c}." for c, names in faults.items())
        raise UserError("\n".join(lines))
    return [captions[path] for path in paths]
