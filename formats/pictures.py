"""Read picture files, within the free memory, and say of each that fails why it does."""

import io
import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import IO, TypeVar

from PIL import Image, ImageFile, UnidentifiedImageError
from torch import Tensor

from ..kernels.errors import INSTALL, UserError
from ..kernels.limits import MOST_PIXELS, PICTURES
from ..kernels.progress import Observer, Progress, unobserved
from ..system_memory import free_memory
from .companions import SUFFIXES
from .files import as_text
from .picture_metadata import without_bad_metadata
from .pixels import decoded_size, shrunk, to_tensor

MAX_SIZE = 1536  # leaves a 3:2 photo the 1024 px that SDXL trains at
BYTES_A_PIXEL = 3 * 4  # of a tensor, and of the three copies that decoding can hold
PIXELS_AT_ONCE = 100_000_000  # shared among the threads that decode
THREADS = min(4, os.cpu_count() or 1)
SHARE_OF_MEMORY = 0.5  # the rest is for decoding, and for the models that the pictures go to

Size = tuple[int, int]
Result = TypeVar("Result")


def read_pictures(
    paths: Sequence[Path], max_size: int = MAX_SIZE, observe: Observer = unobserved
) -> list[Tensor]:
    """Upright sRGB pictures [3, H, W] in [0, 1], their longer side at most `max_size`.

    If any cannot be read, one error names them all.
    """
    PICTURES.check(len(paths), "The folder")
    return decode_pictures(
        paths, lambda _: max_size, observe, check=partial(_check_memory, max_size=max_size)
    )


def decode_pictures(
    paths: Sequence[Path],
    max_size: Callable[[Size], int],
    observe: Observer = unobserved,
    check: Callable[[Sequence[Size], int], None] | None = None,
    among: Sequence[Path] = (),
) -> list[Tensor]:
    """`max_size` gives each one's longer side from its stored size.

    `check` sees the stored sizes and the free memory first. An error counts them `among` others.
    """
    free, pictures = free_memory(), []
    room = int(free * (1 - SHARE_OF_MEMORY)) // BYTES_A_PIXEL  # in pixels, for decoding
    with _strict_pillow():
        headers = [_attempt(partial(_sizes, max_size, room), path) for path in paths]
        faults = {p: h for p, h in zip(paths, headers, strict=True) if isinstance(h, str)}
        sizes = [header for header in headers if not isinstance(header, str)]
        if check:
            check([stored for stored, _ in sizes], free)
        largest = max((math.prod(decoded) for _, decoded in sizes), default=1)
        threads = min(THREADS, min(PIXELS_AT_ONCE, room) // largest)
        sound = [path for path in paths if path not in faults]
        pool = ThreadPoolExecutor(max(1, threads))
        try:
            results = pool.map(partial(_attempt, lambda f: to_tensor(f, max_size(f.size))), sound)
            for done, (path, result) in enumerate(zip(sound, results, strict=True), 1):
                if isinstance(result, str):
                    faults[path] = result
                elif not faults:
                    pictures.append(result)
                observe(Progress("Reading the pictures", done, len(sound)))
        finally:
            pool.shutdown(cancel_futures=True)
    if faults:
        raise UserError(_report(faults, among or paths))
    return pictures


def stored_size(path: Path) -> Size:
    """Its width and height before it is shrunk or turned upright. Only its header is read."""
    return read_file(path, lambda file: file.size)


def read_file(path: Path, read: Callable[[ImageFile.ImageFile], Result]) -> Result:
    """What `read` makes of one opened picture, which is anything but a text."""
    with _strict_pillow():
        result = _attempt(read, path)
    if isinstance(result, str):
        raise UserError(_report({path: result}, [path]))
    return result


@contextmanager
def _strict_pillow() -> Iterator[None]:
    """Other packs have Pillow fill missing rows with grey and take any size, in the whole process.

    Pillow refuses at twice its limit, and between once and twice it only warns.
    """
    before = ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS
    ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = False, MOST_PIXELS // 2
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            yield
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = before


@cache
def _decoders() -> list[str]:
    """No others see a file: EPS, for one, runs a program."""
    Image.init()
    with suppress(ImportError):
        try:
            import pillow_heif as heif
        except ImportError:  # the same library without its encoder, for an older Pillow
            import pi_heif as heif  # type: ignore[no-redef]
        heif.register_heif_opener()
    if "AVIF" not in Image.OPEN:  # Pillow's own came with 11.3
        with suppress(ImportError):
            import pillow_avif  # noqa: F401
    return [name for name in SUFFIXES if name in Image.OPEN]


def _attempt(read: Callable[[ImageFile.ImageFile], Result], path: Path) -> Result | str:
    """What `read` makes of the opened picture, or else the reason that it cannot."""
    try:
        with path.open("rb") as stream:
            try:
                return _opened(read, stream)
            except (MemoryError, Image.DecompressionBombError):
                raise
            except Exception:
                if (mended := without_bad_metadata(stream, _opens)) is None:
                    raise
        return _opened(read, io.BytesIO(mended))
    except Exception as error:  # damaged data can make a decoder raise anything
        return _explanation(error)


def _opened(read: Callable[[ImageFile.ImageFile], Result], stream: IO[bytes]) -> Result:
    with Image.open(stream, formats=_decoders()) as file:
        return read(file)


def _opens(content: bytes) -> bool:
    with suppress(Exception):
        return _opened(lambda _: True, io.BytesIO(content))
    return False


def _sizes(
    max_size: Callable[[Size], int], room: int, file: ImageFile.ImageFile
) -> tuple[Size, Size]:
    """As it is stored, and as it will be decoded, for which there is `room` in pixels."""
    stored, decoded = file.size, decoded_size(file, max_size(file.size))
    if math.prod(decoded) > room:
        raise MemoryError
    return stored, decoded


def _check_memory(sizes: Sequence[Size], free: int, max_size: int) -> None:
    """Linux would not refuse the memory: it would hand it out, and later kill ComfyUI."""

    def needed(max_size: int) -> int:
        return BYTES_A_PIXEL * sum(math.prod(shrunk(size, max_size)) for size in sizes)

    fitting = max_size
    while fitting > 1 and needed(fitting) > SHARE_OF_MEMORY * free:
        fitting = fitting * 3 // 4
    if fitting < max_size:
        raise UserError(
            f"These {len(sizes):,} pictures would take {needed(max_size) / 2**30:.1f} GiB, and "
            f"{free / 2**30:.1f} GiB is free. Lower max_size to {fitting}, or use fewer pictures: "
            f"they may take {SHARE_OF_MEMORY:.0%} of the free memory."
        )


def _explanation(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than {MOST_PIXELS:,} pixels, which is the limit. Shrink it."
    if isinstance(error, MemoryError):
        return "the memory ran out. Shrink it, lower max_size, or use fewer pictures."
    # Without the file's path or a count of bytes, so that like faults are told once.
    cause = getattr(error, "strerror", None) or " ".join(str(error).split()).partition(" (")[0]
    if isinstance(error, UnidentifiedImageError):
        cause = f"it is damaged, or is none of {', '.join(_decoders())}"
        if {"AVIF", "HEIF"} - set(_decoders()):
            cause += f" (for HEIC and AVIF: {INSTALL})"
    return f"{cause.rstrip('. ') or 'it is damaged'}. Replace it, or take it out of the folder."


def _report(faults: Mapping[Path, str], paths: Sequence[Path]) -> str:
    """A line for each cause. Names begin with the folder that holds all the pictures."""
    above = set.intersection(*({*path.absolute().parents} for path in paths))
    top = max(above, key=lambda folder: len(folder.parts), default=None)
    by_cause: dict[str, list[str]] = {}
    for path in filter(faults.__contains__, dict.fromkeys(paths)):
        name = path.absolute().relative_to(top.parent) if top else path
        by_cause.setdefault(faults[path], []).append(f"'{as_text(name)}'")
    lines = [f"{', '.join(names)}: {cause}" for cause, names in by_cause.items()]
    if len(faults) == 1:
        return f"Cannot read the picture {lines[0]}"
    return "\n".join([f"Cannot read {len(faults):,} of the {len(paths):,} pictures.", *lines])
