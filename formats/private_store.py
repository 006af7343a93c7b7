"""Where sets keep what tells of their pictures, so that a saved folder can be shared.

It is no cache: nothing is ever taken out. A file is named by its digest, which is all that a set
holds of it.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from .files import holds, saving, write_atomically

VARIABLE = "CONCEPT_DISCOVERY_PRIVATE"
SUFFIX, OTHERS = ".private", "other_stores"
NAME = re.compile(rf"[0-9a-f]{{32}}{re.escape(SUFFIX)}")


def users_folder() -> Path:
    usual = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "concept-discovery/private")
    return Path(os.environ.get(VARIABLE) or usual).expanduser()


def private_name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32] + SUFFIX


@dataclass(frozen=True)
class PrivateStore:
    """It writes to `folder`, and reads from every store that this user has written to."""

    folder: Path = field(default_factory=users_folder)

    def keep(self, contents: Mapping[str, bytes]) -> list[Path]:
        """By their paths in the store."""
        files = {self.folder / name: content for name, content in contents.items()}
        if not files:
            return []
        with saving(f"the pictures in the private store '{self.folder}'"):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for path in files:
                path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically({path: data for path, data in files.items() if not holds(path, data)})
        self._make_known()
        return list(files)

    def find(self, name: str) -> list[Path]:
        if not NAME.fullmatch(name):
            raise ValueError("a private file's name is not valid")
        found: list[Path] = []
        for folder in dict.fromkeys(self._folders()):
            with suppress(OSError):  # another account's store
                found += filter(Path.is_file, [folder / name])
        return found

    def read(self, name: str) -> bytes | None:
        for path in self.find(name):
            with suppress(OSError):
                if private_name(content := path.read_bytes()) == name:
                    return content
        return None

    def _folders(self) -> Iterator[Path]:
        yield self.folder
        with suppress(OSError, RuntimeError):  # a service may have no home
            yield users_folder()
            for note in sorted((users_folder() / OTHERS).glob("*.txt")):
                yield Path(os.fsdecode(note.read_bytes()))

    def _make_known(self) -> None:
        """Leave its path in the user's own store, for the command and for Python."""
        with suppress(OSError, RuntimeError):
            path = os.fsencode(self.folder.resolve())
            note = (users_folder() / OTHERS / private_name(path)).with_suffix(".txt")
            if self.folder != users_folder() and not holds(note, path):
                users_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
                note.parent.mkdir(exist_ok=True)
                write_atomically({note: path})
