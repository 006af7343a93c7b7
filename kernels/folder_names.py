"""People's own sorting, as the folders in their pictures' names tell it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from .concepts.renaming import ARROW, NAME

# `10_sks dog`. Not a date, a place in a list such as `01_beach`, or a camera's `100_FUJI`.
KOHYA = re.compile(r"(0|[1-9][0-9]{0,2})_(?!(?:FUJI|PANA)$|[\d\s_.-]+$)(.*)")
REGULARISATION = re.compile(r"reg(ulari[sz]ation)?([ _-]?(img|image|data)s?)?", re.IGNORECASE)
OUTPUTS = ("model", "log", "logs", "output", "sample", "samples")  # beside kohya's `img`

Steps = tuple[str, ...]  # the folders on the way to a picture


@dataclass(frozen=True)
class Folder:
    words: str
    repeats: int = 1
    kohya: bool = False  # named in that way, so that its words are a trigger
    use: Literal["group", "regularisation", "none"] = "group"


def folders_of(names: Sequence[str], only_kohya: bool) -> list[Folder | None]:
    """Each picture's folder, or None for a loose one."""
    paths = [tuple(name.split("/")[:-1]) for name in names]
    is_reg = {path: any(map(REGULARISATION.fullmatch, path)) for path in paths}
    own = [path for path in is_reg if not is_reg[path]] or list(is_reg)
    found = {path: folder for path in own if (folder := _kohya(path))}
    if found:
        outputs = (path for path in own if path not in found and set(OUTPUTS) & set(path))
        found |= dict.fromkeys(outputs, Folder("", use="none"))
    others = [path for path in own if path and path not in found]
    if not only_kohya:
        depth = _depth([path for path in own if path])
        above = {path[: depth + 1] for path, folder in found.items() if folder.kohya}
        for path in others:
            level = depth + (path[: depth + 1] in above)  # `img/cats` beside `img/10_dog`
            if level < len(path):
                found[path] = Folder(path[level].strip())
    elif len(found) < len(others) and _count(paths, list(found)) < _count(paths, others):
        found = {}  # one `3_days in Rome` among the albums
    for path in is_reg.keys() - set(own):
        like = _kohya(path) or Folder("")
        use: Literal["regularisation", "none"] = "regularisation" if like.repeats else "none"
        found[path] = Folder(like.words, like.repeats, like.kohya, use)
    return [found.get(path) for path in paths]


def name_for(words: str) -> str:
    """As near to them as a <name> can be. Empty if they have no letter or digit."""
    name = " ".join(re.sub(rf"{ARROW.pattern}|[<>]|^#", " ", words).split()).strip(",; ")
    return name if NAME.fullmatch(name) else ""


def _kohya(path: Steps) -> Folder | None:
    """The innermost counts. With no repeats, kohya passes a folder over."""
    if not (match := next(filter(None, map(KOHYA.fullmatch, reversed(path))), None)):
        return None
    return Folder(match[2].strip(), int(match[1]), True, "group" if int(match[1]) else "none")


def _depth(paths: Sequence[Steps]) -> int:
    """The level of the groups: the first at which the folders differ, or else the last."""
    if not paths:
        return 0
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))))
    return shared if len({path[shared] for path in paths if path[shared:]}) > 1 else shared - 1


def _count(paths: Sequence[Steps], among: Sequence[Steps]) -> int:
    return sum(map(set(among).__contains__, paths))
