"""Folders of files that only save time, and so are kept within a size and an age."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from torch import Tensor

from .files import write_atomically
from .tensor_files import read_copies, write_tensors

T = TypeVar("T")


@dataclass(frozen=True)
class Store:
    """Files by key. Those unused for longest go first, and a failing disk costs only time."""

    folder: Path
    suffix: str
    most_bytes: int
    unused_for: timedelta = timedelta.max
    least_files: int = 1  # the latest stay, however large they are

    def read(self, key: str) -> bytes | None:
        return self._read(key, Path.read_bytes)

    def read_tensors(self, key: str) -> dict[str, Tensor] | None:
        return self._read(key, read_copies)

    def write(self, key: str, content: bytes) -> bool:
        """Whether it was kept. It stays until the next write, even if it alone is too large."""
        return self._write(key, lambda path: write_atomically({path: content}))

    def write_tensors(self, key: str, tensors: Mapping[str, Tensor]) -> bool:
        def write(path: Path) -> None:
            with TemporaryDirectory(".partial", ".", self.folder) as drafts:
                write_tensors(draft := Path(drafts, "draft"), tensors)
                draft.replace(path)

        return self._write(key, write)

    def remove(self, key: str) -> None:
        with suppress(OSError):
            self._path(key).unlink()

    def tidy(self, keep: str = "") -> None:
        """Also removes the drafts of writes that were killed."""
        size, kept = 0, self._path(keep)
        files = sorted(self._by_last_use(f"*{self.suffix}"), key=lambda file: file[2] != kept)
        for place, (unused, length, path) in enumerate(files):
            too_much = place >= self.least_files and size + length > self.most_bytes
            if path != kept and (too_much or unused > self.unused_for):
                self.remove(path.name.removesuffix(self.suffix))
            else:
                size += length
        for unused, _, draft in self._by_last_use(".*.partial"):
            if unused.days > 0:
                with suppress(OSError):
                    (shutil.rmtree if draft.is_dir() else os.remove)(draft)

    def _read(self, key: str, read: Callable[[Path], T]) -> T | None:
        try:
            content = read(self._path(key))
        except OSError:
            return None
        with suppress(OSError):
            os.utime(self._path(key))
        return content

    def _write(self, key: str, write: Callable[[Path], None]) -> bool:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            write(self._path(key))
        except OSError as error:
            logging.warning("Cannot keep a file in %s: %s", self.folder, error)
            return False
        self.tidy(keep=key)
        return True

    def _by_last_use(self, pattern: str) -> list[tuple[timedelta, int, Path]]:
        now, found = time.time(), []
        for path in self.folder.glob(pattern):
            with suppress(OSError):  # another server may share the folder
                stat = path.stat()
                found.append((timedelta(seconds=now - stat.st_mtime), stat.st_size, path))
        return sorted(found)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}{self.suffix}"
