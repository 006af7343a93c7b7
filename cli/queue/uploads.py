"""Files on this computer, and where they go in the server's input folder."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from ...formats.files import name_or
from ...formats.picture_folders import list_pictures
from ...kernels.limits import PICTURES

ROOT = PurePosixPath("batches")


@dataclass(frozen=True)
class Upload:
    """A file, or the pictures in a folder. Nothing is read until a job needs it."""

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
        contents = {self.path.name: self.path} if self.path.is_file() else list_pictures(self.path)
        PICTURES.check(len(contents), f"The folder '{self.path}'")
        return contents

    @cached_property
    def _folder(self) -> PurePosixPath:
        """Named by its contents, so that it never mixes with an earlier upload."""
        names = sorted(self._contents, key=lambda name: (name.casefold(), name))
        digests = [(n, hashlib.sha256(self._contents[n].read_bytes()).digest()) for n in names]
        return ROOT / hashlib.sha256(ascii(digests).encode()).hexdigest()[:16] / self.name
