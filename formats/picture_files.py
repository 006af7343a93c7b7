"""A folder's pictures, of which only a few are ever in memory."""

import hashlib
import json
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ..kernels.errors import UserError
from ..kernels.grouping import NO_STORE, FeatureStore
from ..kernels.hashing import digest
from ..kernels.limits import PICTURES
from ..kernels.pictures import Pictures
from ..kernels.progress import Observer, Progress, unobserved
from .captions import read_captions
from .changes import signs_of_change
from .picture_folders import list_pictures
from .pictures import THREADS, decode_pictures, stored_size

BLOCK = 2**20  # bytes
UNREADABLE = "0" * 32  # the digest of a file that cannot be opened. Reading it says why


class PictureFiles(Pictures):
    """`store` remembers the files' digests, so that one which has not changed is not read."""

    def __init__(
        self, folder: Path, store: FeatureStore = NO_STORE, observe: Observer = unobserved
    ) -> None:
        found = list_pictures(folder)
        PICTURES.check(len(found), "The folder")
        self.names, self.paths = list(found), list(found.values())
        beside = [path.with_suffix(".txt") for path in self.paths]
        self.captions = read_captions([p if p.is_file() else None for p in beside], folder)
        self._stamps = list(map(self._stamp, self.paths))
        key = digest("digests", folder.resolve())
        known = _unpacked(store.load(key))
        self._digests = self._hashed(known, observe)
        now = zip(self._stamps, self._digests, strict=True)
        if (readable := {stamp: each for stamp, each in now if each != UNREADABLE}) != known:
            store.save(key, _packed(readable))

    def __len__(self) -> int:
        return len(self.paths)

    def digests(self) -> Sequence[str]:
        return self._digests

    def sizes(self, indices: Sequence[int]) -> list[tuple[int, int]]:
        return [stored_size(self.paths[index]) for index in indices]

    def read(self, indices: Sequence[int], size: int) -> list[Tensor]:
        """Shrunk to `size` on the shorter side. If any cannot be read, one error names them all."""
        pictures = decode_pictures(
            [self.paths[index] for index in indices],
            lambda stored: math.ceil(size * max(stored) / min(stored)),
            among=self.paths,
        )
        if changed := [f"'{self.names[index]}'" for index in indices if self._changed(index)]:
            raise UserError(f"{', '.join(changed)} changed since the folder was read. Run again.")
        return pictures

    def _changed(self, index: int) -> bool:
        """What was made of it would be kept under the digest of another picture."""
        path = self.paths[index]
        return self._stamp(path) != self._stamps[index] and _content(path) != self._digests[index]

    def _stamp(self, path: Path) -> str:
        """The count is rounded up, so that one more file seldom changes the others' signs."""
        with suppress(OSError):
            return digest(path, signs_of_change(path, among=2 ** len(self).bit_length()))
        return UNREADABLE

    def _hashed(self, known: dict[str, str], observe: Observer) -> list[str]:
        new = {s: path for s, path in zip(self._stamps, self.paths, strict=True) if s not in known}
        digests, pool = dict(known), ThreadPoolExecutor(THREADS)
        try:
            hashed = zip(new, pool.map(_content, new.values()), strict=True)
            for done, (stamp, content) in enumerate(hashed, 1):
                digests[stamp] = content
                observe(Progress("Checking the files", done, len(new)))
        finally:
            pool.shutdown(cancel_futures=True)
        return [digests[stamp] for stamp in self._stamps]


def _content(path: Path) -> str:
    hashed = hashlib.sha256()
    with suppress(OSError), path.open("rb", buffering=0) as file:
        for block in iter(partial(file.read, BLOCK), b""):
            hashed.update(block)
        return hashed.hexdigest()[: len(UNREADABLE)]
    return UNREADABLE


def _packed(digests: dict[str, str]) -> dict[str, Tensor]:
    return {"json": torch.frombuffer(bytearray(json.dumps(digests).encode()), dtype=torch.uint8)}


def _unpacked(kept: dict[str, Tensor] | None) -> dict[str, str]:
    with suppress(ValueError):
        return json.loads(kept["json"].numpy().tobytes()) if kept else {}
    return {}
