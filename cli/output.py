"""The folder that a command writes to."""

from pathlib import Path
from tempfile import TemporaryFile

from ..formats.files import saving


def prepare_out(folder: Path) -> None:
    """Make it, so that one which cannot be written to fails now and not after the work."""
    with saving("results"):
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
