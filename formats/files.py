"""Names and paths that come from a workflow, and writes that cannot be seen half done."""

import hashlib
import json
import os
import re
import shutil
import unicodedata
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath

from ..kernels.errors import UserError
from ..kernels.numbering import numbered
from .changes import signs_of_change

# Both in UTF-16 units, as Windows counts. Under a ComfyUI root of 100, there is room for
# models/embeddings/<set>/<set>_<concept>.safetensors with a number of four digits on each name.
LONGEST_PATH, LONGEST_NAME = 259, 36
LONGEST_NUMBER = len("_9999")
LONGEST_FILE_NAME = 255  # bytes
LARGE = 2**20  # bytes. A smaller file is not worth a link, through which an edit reaches its twins.
HIDDEN_FOLDERS = (".", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
WINDOWS_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)[\d¹²³]", re.IGNORECASE)
# ComfyUI sends no file that has two dots in a row, or a control character, in its name.
NOT_SERVED = re.compile(r"\.(?=\.|$)|[\x00-\x1f\x7f]")


def relative_path(text: str) -> PurePosixPath:
    """A typed path that stays below whichever folder it is joined to."""
    path = PureWindowsPath(text.strip().strip('"'))  # splits at both kinds of slash
    # Windows ignores the dots and spaces that end a name.
    if path.anchor or not all(part.strip(". ") for part in path.parts):
        raise UserError(
            f"'{text}' leads outside ComfyUI's folders. Give a relative name without '..'."
        )
    return PurePosixPath(*path.parts)


def as_text(path: PurePath) -> str:
    """macOS stores accents apart from their letters, and old archives hold names in no Unicode."""
    text = path.as_posix().encode(errors="backslashreplace").decode()
    return unicodedata.normalize("NFC", text)


def one_word(text: str) -> str:
    """Letters with their marks, digits, `-` and `_`. Any run of other characters becomes a `_`."""
    word, on_a_letter = "", False
    for character in unicodedata.normalize("NFC", text):
        on_a_letter = character.isalnum() or (on_a_letter and _is_mark(character))
        word += character if on_a_letter or character in "-_" else " "
    if not (word := "_".join(word.split()).strip("_")):
        raise UserError(f"The name '{text}' needs at least one letter or digit.")
    return word


def safe_name(text: str) -> str:
    """A file name that every system accepts and that `embedding:` reads as one word."""
    name = _shortened(one_word(text), lambda name: _length(name) <= LONGEST_NAME)
    return f"{name}_" if WINDOWS_DEVICES.fullmatch(name) else name


def name_to_save(text: str) -> str:
    """The safe form of a typed name. One that tries to lead elsewhere is refused, not mended."""
    relative_path(text)
    return safe_name(text)


def portable(name: str) -> str:
    """A user's file or folder name, less what Windows refuses and what ComfyUI would not send."""
    name = NOT_SERVED.sub("_", re.sub(r'[<>:"/\\|?*]|^\.', "_", name.strip())) or "_"
    return f"{name}_" if WINDOWS_DEVICES.fullmatch(name) else name


def fitting_stem(folder: Path, stem: str, suffix: str) -> str:
    """For the copy of a user's file: its own stem, cut only where the path would be too long."""
    room = max(LONGEST_NAME, LONGEST_PATH - LONGEST_NUMBER - _length(f"{folder}/{suffix}"))
    most_bytes = LONGEST_FILE_NAME - LONGEST_NUMBER - len(os.fsencode(suffix))
    return _shortened(
        stem, lambda stem: _length(stem) <= room and len(os.fsencode(stem)) <= most_bytes
    )


def name_or(text: str, otherwise: str) -> str:
    """As `safe_name`, for a text that nobody chose as a name and that may have no letter."""
    try:
        return safe_name(text)
    except UserError:
        return otherwise


def natural_key(name: str) -> tuple[str, str]:
    """Sorts as file managers do, and alike on every system: 2 before 10, and é or E with e."""
    letters = unicodedata.normalize("NFKD", name).casefold()
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))

    def by_value(digits: re.Match[str]) -> str:
        number = str(int(digits[0]))
        return f"{len(number):03}{number}"

    return re.sub(r"\d{1,999}", by_value, plain), name


def visible_files(folder: Path, strict: bool = False) -> Iterator[Path]:
    """Every file below a folder, except hidden ones. Each linked folder is entered once.

    A folder that cannot be opened is passed over, or with `strict` is an error.
    """

    def unreadable(error: OSError) -> None:
        if strict:
            raise UserError(f"Cannot look into a folder: {error}. Make it readable.") from error

    entered = set()
    for parent, folders, files in os.walk(folder, onerror=unreadable, followlinks=True):
        if (real := os.path.realpath(parent)) in entered:
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(HIDDEN_FOLDERS))
        yield from (Path(parent, name) for name in files if not name.startswith("."))


def file_stamp(*paths: Path) -> str:
    """Changes when any of the files is replaced, edited or renamed, whatever its dates say."""
    signs = [(path, signs_of_change(path, among=len(paths))) for path in paths]
    return hashlib.sha256(repr(signs).encode()).hexdigest()


def read_text(path: Path) -> str:
    """A text that someone has saved, in the encoding that its byte order mark says, or UTF-8."""
    try:
        return (data := path.read_bytes()).decode(json.detect_encoding(data))
    except OSError as error:
        raise UserError(f"{error.strerror}.") from error
    except UnicodeError as error:
        raise UserError("not Unicode text. Save it as UTF-8.") from error


def check_version(found: int, known: int, path: Path) -> None:
    if found > known:
        raise UserError(
            f"'{path.name}' has format version {found}, and this release reads up to {known}. "
            "Update Concept Discovery."
        )


@contextmanager
def saving(what: str) -> Iterator[None]:
    """Say what a full disk or a read-only folder has cost."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot save {what}: {error}. Nothing was written. Make room, or make the folder "
            "writable, and try again."
        ) from error


def fill_new_folder(
    wanted: Path,
    fill: Callable[[Path], object],
    finish: Callable[[Path, Path], object] = lambda draft, folder: None,
) -> Path:
    """Fill a hidden folder, and only then give it that name, or `name_2` and so on if taken.

    `finish` writes what has to know that name. It runs again if someone else takes it first.
    """
    draft = _draft(wanted)
    draft.mkdir(parents=True)
    try:
        fill(draft)
        names = numbered(wanted.name)
        while True:
            if not os.path.lexists(folder := wanted.with_name(next(names))):
                finish(draft, folder)
                if _moved(draft, folder):
                    return folder
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_atomically(contents: Mapping[Path, bytes], sharing: Sequence[Path] | None = None) -> None:
    """Write all the files under hidden names, and only then give them their own.

    With `sharing`, a large file with the content of one of those, or of another new one, is a hard
    link to it, where the file system allows.
    """
    drafts = {path: _draft(path) for path in contents}
    written: dict[bytes, Path] = {}
    try:
        for path, draft in drafts.items():
            data = contents[path]
            if sharing is not None and len(data) >= LARGE:
                twin = written.get(data) or next((p for p in sharing if holds(p, data)), None)
                written[data] = draft
                if twin and _linked(twin, draft):
                    continue
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def holds(path: Path, data: bytes) -> bool:
    with suppress(OSError):
        return path.stat().st_size == len(data) and path.read_bytes() == data
    return False


def _linked(original: Path, link: Path) -> bool:
    try:
        os.link(original, link)
    except OSError:
        return False
    return True


def _is_mark(character: str) -> bool:
    """Such as the vowels of Hindi and Thai, which are no letters to `isalnum` or to `re`."""
    return unicodedata.category(character).startswith("M")


def _length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def _shortened(name: str, fits: Callable[[str], bool]) -> str:
    """A name that is cut ends in a digest of the whole, so that it stays unlike any other."""
    if fits(name):
        return name
    ending = f"-{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"
    cuts = (at for at in range(min(len(name), LONGEST_PATH))[::-1] if not _is_mark(name[at]))
    return next((name[:at] + ending for at in cuts if fits(name[:at] + ending)), ending)


def _draft(path: Path) -> Path:
    """As long as a safe name can be with its number: what fits in a draft fits afterwards too."""
    return path.with_name(f".{uuid.uuid4().hex}.partial")


def _moved(draft: Path, folder: Path) -> bool:
    """False if the name is taken, also by someone who was a moment quicker."""
    if os.path.lexists(folder):
        return False
    try:
        draft.rename(folder)
    except OSError:
        if os.path.lexists(folder):
            return False
        raise
    return True
