"""Take broken or oversized metadata out of a picture's bytes, for Pillow refuses the whole file.

Pixels are never touched, so a damaged picture stays damaged. A sound orientation or profile stays.
"""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import IO

Opens = Callable[[bytes], bool]  # whether Pillow can open these bytes as a picture

LARGEST_FILE = 2**30
MOST_PIECES = 2**17  # the largest file, in the usual chunks of 8 KiB
MOST_PIECES_KEPT = 260  # a JPEG's profile comes in up to 255
PNG_METADATA = re.compile(rb"(?!tRNS)[a-z][A-Za-z]{3}")
PNG_WANTED = (b"eXIf", b"iCCP")
PNG_WANTED_TEXTS = (b"exif\0", b"Raw profile type exif\0", b"XML:com.adobe.xmp\0")
# Besides orientation and profile, JFIF and Adobe say which colours the channels hold.
JPEG_WANTED = (b"JFIF", b"Adobe", b"Exif", b"ICC_PROFILE", b"http://ns.adobe.com/xap/")
JPEG_METADATA, JPEG_SCAN = {*range(0xE0, 0xF0), 0xFE}, 0xDA
WEBP_METADATA = (b"EXIF", b"XMP ")
HEIF_METADATA = re.compile(rb"(infe(?:\x02.{7}|\x03.{9}))(?:Exif|mime)", re.DOTALL)
# The tags that say how the pixels are stored, and which way up.
TIFF_WANTED = {
    *(*range(254, 260), 262, 266, 273, 274, 277, 278, 279, 284, 292, 293, 317, 320),
    *(*range(322, 326), 338, 339, 347, *range(512, 522), *range(529, 533)),
}
TIFF_PROFILE, TIFF_BYTES = 34675, 7


def without_bad_metadata(file: IO[bytes], opens: Opens) -> bytes | None:
    """The file's content. None if it is of no kind that can be mended."""
    size = file.seek(0, 2)
    file.seek(0)
    head = file.read(12)
    for start, mend in MENDERS.items():
        if size <= LARGEST_FILE and re.match(start, head, re.DOTALL):
            with suppress(struct.error):  # cut short
                return mend(head + file.read(), opens)
    return None


def _png(data: bytes, opens: Opens) -> bytes:
    def is_metadata(chunk: bytes) -> bool:
        return bool(PNG_METADATA.fullmatch(chunk[4:8]))

    chunks = list(_pieces(data, 8, lambda at: 12 + int.from_bytes(data[at : at + 4], "big")))
    pixels = [index for index, chunk in enumerate(chunks) if chunk[4:8] == b"IDAT"]
    if not pixels:
        return data
    # Whatever lies among the pixels is damage to them.
    needed = [c for i, c in enumerate(chunks) if pixels[0] < i < pixels[-1] or not is_metadata(c)]
    wanted = [c for c in chunks if c[4:8] in PNG_WANTED or c.startswith(PNG_WANTED_TEXTS, 8)]
    return _with_sound(data[:8] + needed[0], wanted, b"".join(needed[1:]), opens)


def _jpeg(data: bytes, opens: Opens) -> bytes:
    def length(at: int) -> int:
        ends_header = data[at] != 0xFF or data[at + 1 : at + 2] in (b"", bytes([JPEG_SCAN]))
        return len(data) if ends_header else 2 + int.from_bytes(data[at + 2 : at + 4], "big")

    *segments, scans = _pieces(data, 2, length)
    needed = [segment for segment in segments if segment[1] not in JPEG_METADATA]
    wanted = [s for s in segments if s[1] in JPEG_METADATA and s.startswith(JPEG_WANTED, 4)]
    return _with_sound(data[:2], wanted, b"".join([*needed, scans]), opens)


def _webp(data: bytes, _: Opens) -> bytes:
    """Metadata comes last, and only a wrong length keeps the file shut. It is cut off there."""

    def length(at: int) -> int:
        return 8 + (int.from_bytes(data[at + 4 : at + 8], "little") + 1) // 2 * 2

    chunks = list(_pieces(data, 12, length))
    found = [index for index, chunk in enumerate(chunks) if chunk.startswith(WEBP_METADATA)]
    if not found:
        return data
    body = b"".join([b"WEBP", *chunks[: found[-1]]])
    return b"RIFF" + struct.pack("<I", len(body)) + body


def _heif(data: bytes, _: Opens) -> bytes:
    """Also AVIF. An item of an unknown type is passed over, and the orientation is no item."""
    return HEIF_METADATA.sub(rb"\1none", data)


def _tiff(data: bytes, _: Opens) -> bytes:
    """The first page's directory is shortened where it lies, so that no offset changes."""
    order = "<" if data.startswith(b"II") else ">"
    entry = struct.Struct(f"{order}HHII")
    (start,) = struct.unpack_from(f"{order}I", data, 4)
    (count,) = struct.unpack_from(f"{order}H", data, start)
    entries = (entry.unpack_from(data, start + 2 + entry.size * index) for index in range(count))
    kept = [
        entry.pack(tag, kind, length, at)
        for tag, kind, length, at in entries
        if tag in TIFF_WANTED
        or ((tag, kind) == (TIFF_PROFILE, TIFF_BYTES) and at + length <= len(data))
    ]
    directory = b"".join([struct.pack(f"{order}H", len(kept)), *kept, bytes(4)])
    return data[:start] + directory + data[start + len(directory) :]


MENDERS: dict[bytes, Callable[[bytes, Opens], bytes]] = {
    rb"\x89PNG": _png,
    rb"\xff\xd8\xff": _jpeg,
    rb"RIFF....WEBP": _webp,
    rb"....ftyp": _heif,
    rb"II\*\x00|MM\x00\*": _tiff,
}


def _pieces(data: bytes, at: int, length: Callable[[int], int]) -> Iterator[bytes]:
    """`length` gives that of the piece which starts at an offset. The last holds all the rest."""
    for left in reversed(range(MOST_PIECES)):
        if at >= len(data):
            return
        end = at + length(at) if left else len(data)
        yield data[at:end]
        at = end


def _with_sound(before: bytes, pieces: Sequence[bytes], after: bytes, opens: Opens) -> bytes:
    """Between `before` and `after` go those pieces with which alone the picture opens."""
    sound = (each for each in islice(pieces, MOST_PIECES_KEPT) if opens(before + each + after))
    return b"".join([before, *sound, after])
