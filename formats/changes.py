"""Tell that a file has changed without reading it, also when its size and its date were kept."""

import os
import sys
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

COARSE_CLOCK = 10_000_000  # ns, the finest step of a time on FAT and exFAT
BYTES_TO_COMPARE = 128 * 2**20  # of all the files together, where they have no change time
SAMPLES = 8

FileStates = dict[str, list[int]]  # sizes and dates, by path


def signs_of_change(path: Path, among: int = 1) -> tuple[int, ...]:
    """Numbers that differ once the file does. It is one `among` so many that are checked at once.

    Programs can set the time of modification, but the time of change is the file system's own.
    One that keeps none, such as a memory card's, gives 0 or a round number in its place.
    """
    stat = path.stat()
    changed = _change_time(path, stat)
    if changed % COARSE_CLOCK:
        return stat.st_size, stat.st_mtime_ns, changed, stat.st_ino
    return stat.st_size, stat.st_mtime_ns, _checksum(path, stat.st_size, BYTES_TO_COMPARE // among)


def _checksum(path: Path, size: int, most: int) -> int:
    """Of the whole file, or if it is larger than `most`, of even samples from end to end."""
    length, checksum = min(size, most) // SAMPLES + 1, 0
    with path.open("rb", buffering=0) as file:
        for sample in range(SAMPLES):
            file.seek(max(0, size - length) * sample // (SAMPLES - 1))
            checksum = zlib.crc32(file.read(length), checksum)
    return checksum


if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    KERNEL32, FILE_BASIC_INFO = ctypes.WinDLL("kernel32"), 0

    def _change_time(path: Path, stat: os.stat_result) -> int:
        """In ns. Here `st_ctime` is the time of creation, so Windows has to be asked."""
        # The times of creation, access, writing and change, in 100 ns, and then the attributes.
        info = (ctypes.c_int64 * 5)()
        with path.open("rb", buffering=0) as file:
            handle = wintypes.HANDLE(msvcrt.get_osfhandle(file.fileno()))
            answered = KERNEL32.GetFileInformationByHandleEx(
                handle, FILE_BASIC_INFO, info, ctypes.sizeof(info)
            )
        return 100 * info[3] if answered else 0

else:

    def _change_time(path: Path, stat: os.stat_result) -> int:
        return stat.st_ctime_ns


def file_states(paths: Iterable[Path]) -> FileStates:
    """For files that we saved. Their time of change would move with each new hard link."""
    states = {}
    for path in paths:
        with suppress(OSError):
            states[str(path)] = [(stat := path.stat()).st_size, stat.st_mtime_ns]
    return states


def still_there(states: FileStates) -> bool:
    return file_states(map(Path, states)) == states
