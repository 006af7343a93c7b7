"""Files on this computer, and where they go in the server's input folder."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from ...formats.files import as_text, name_or
from ...formats.picture_folders import every_file, list_files
from ...kernels.limits import PICTURES

ROOT = PurePosixPath("batches")


@dataclass(frozen=True)
class Upload:
    """A file, or a folder's pictures with their captions and masks. They are read when needed."""

    path: Path

    @property
    def name(self) -> str:
        return name_or(self.path.stem if self.path.is_file() else self.path.resolve().name, "input")

    @property
    def files(self) -> dict[PurePosixPath, Path]:
        """By their paths on the server."""
        return {self._folder / name: path for name, path in self._contents.items()}

    @property
    def on_server(self) -> str:
        """What a loader node calls it."""
        return str(self._folder / self.path.name if self.path.is_file() else self._folder)

    @cached_property
    def _contents(self) -> dict[str, Path]:
        if self.path.is_file():
            return {self.path.name: self.path}
        files = list_files(self.path)
        PICTURES.check(len(files), f"The folder '{self.path}'")
        return {as_text(path.relative_to(self.path)): path for path in every_file(files)}

    @cached_property
    def _folder(self) -> PurePosixPath:
        """Named by its contents, so that it never mixes with an earlier upload."""
        names = sorted(self._contents, key=lambda name: (name.casefold(), name))
        digests = [(n, hashlib.sha256(self._contents[n].read_bytes()).digest()) for n in names]
        return ROOT / hashlib.sha256(ascii(digests).encode()).hexdigest()[:16] / self.name
