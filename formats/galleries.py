"""What nodes show, kept under a key so that a workflow need not carry anyone's pictures."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

from .stores import Store

MOST_BYTES, ABANDONED_AFTER = 2**28, timedelta(days=180)
IN_MEMORY = 64

Shown = dict[str, Any]


@dataclass(frozen=True)
class GalleryFolder:
    """The latest are held in memory too. The host may never run their nodes again."""

    folder: Path
    _latest: dict[str, Shown] = field(default_factory=dict)

    @property
    def store(self) -> Store:
        return Store(self.folder, ".json", MOST_BYTES, ABANDONED_AFTER)

    def save(self, key: str, shown: Shown) -> None:
        self._latest.pop(key, None)
        self._latest[key] = shown
        for old in list(self._latest)[:-IN_MEMORY]:
            self._latest.pop(old, None)
        self.store.write(key, json.dumps(shown).encode())

    def mentioned(self, words: Collection[str]) -> set[str]:
        """Those of the words that stand in anything that is kept, such as concepts' identities."""
        found: set[str] = set()
        for path in self.folder.glob("*.json") if words else ():
            with suppress(OSError):
                kept = path.read_bytes()
                found |= {word for word in words if word.encode() in kept}
        return found

    def load(self, key: str) -> Shown:
        """Empty if there is none. The key is from a workflow, which may be another machine's."""
        if shown := self._latest.get(key):
            return shown
        if re.fullmatch("[0-9a-f]+", key):
            with suppress(ValueError):
                return json.loads(self.store.read(key) or "{}")
        return {}
