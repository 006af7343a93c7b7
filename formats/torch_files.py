"""Read what `torch.save` wrote. Only its tensors are built, and nothing that it names is run."""

import io
import pickle
import pickletools
import zipfile
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import serialization

from ..kernels.errors import UserError
from ..kernels.pickles import check_torch_reads_safely

LONGEST_LISTING = 2**24  # bytes
MOST_NAMES = 100
# How `torch.save` began its files before version 1.6. Two more short pickles precede the content.
LEGACY_MAGIC, LEGACY_PICKLES = pickle.dumps(serialization.MAGIC_NUMBER, protocol=2), 4


def is_safetensors(path: Path) -> bool:
    """Its header, which is JSON, follows eight bytes of length."""
    return head(path)[8:9] == b"{"


def is_torch_file(path: Path) -> bool:
    return head(path).startswith((b"PK", LEGACY_MAGIC))


def head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(LEGACY_MAGIC))


def unpacked_size(path: Path) -> int:
    """Or the file's own size, if that is larger."""
    size = path.stat().st_size
    if not head(path).startswith(b"PK") or is_safetensors(path):
        return size
    with zipfile.ZipFile(path) as archive:
        return max(size, sum(entry.file_size for entry in archive.infolist()))


def listing(path: Path) -> bytes:
    """The pickle that describes the tensors, which both layouts keep apart from their numbers."""
    if not head(path).startswith(b"PK"):
        with path.open("rb") as file:
            return file.read(LONGEST_LISTING)
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith("/data.pkl"):
                with archive.open(name) as entry:
                    return entry.read(LONGEST_LISTING)
    raise UserError("it is a zip archive, so unpack it first")


def read_torch_file(path: Path, data_classes: Sequence[type] = ()) -> Any:
    """Trainers save losses, paths and settings beside their weights, as objects of any class.

    Torch's `weights_only` reader refuses a file for any name that it does not know. So each of
    those, except the `data_classes`, is made to mean something that does nothing.
    """
    check_torch_reads_safely()
    names = _names(listing(path)) - {f"{c.__module__}.{c.__qualname__}" for c in data_classes}
    stand_ins = [(_stand_in(name), name) for name in names]
    with _allowing_only([*data_classes, *stand_ins]), path.open("rb") as file:
        return torch.load(file, map_location="cpu", weights_only=True)


class _Nothing:
    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _Table:
    """For a `defaultdict` and its like: torch puts items only into the plain kinds."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def _stand_in(name: str) -> Any:
    if name == "collections.deque":
        return lambda *_: []
    return _Table if name.lower().endswith("dict") else _Nothing


def _names(pickles: bytes) -> set[str]:
    """Of the classes and functions. A pickle has them as Python 2 did, and torch translates."""
    stream, names = io.BytesIO(pickles), set()
    with suppress(ValueError):  # torch will say that it is damaged
        for _ in range(LEGACY_PICKLES):
            for opcode, argument, _ in pickletools.genops(stream):
                if opcode.name == "GLOBAL":
                    module, name = str(argument).split(" ")
                    moved = IMPORT_MAPPING.get(module, module), name
                    names.add(".".join(NAME_MAPPING.get((module, name), moved)))
    return set(islice(sorted(names), MOST_NAMES))


@contextmanager
def _allowing_only(allowed: list[Any]) -> Iterator[None]:
    """The list is the whole process's, and the host and other packs put real classes on it."""
    before = serialization.get_safe_globals()
    serialization.clear_safe_globals()
    try:
        serialization.add_safe_globals(allowed)
        yield
    finally:
        serialization.clear_safe_globals()
        serialization.add_safe_globals(before)
