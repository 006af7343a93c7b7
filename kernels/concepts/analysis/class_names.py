"""Class names as people have them: from prompts, folders and files."""

import re
from collections.abc import Sequence


def bare(name: str) -> str:
    """Without the brackets that a prompt puts around a concept's name."""
    return re.sub(r"^<\s*([^<>]*[^<>\s])\s*>$", r"\1", name)


def classes_in_names(names: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    """The class that each picture's name mentions, as `golf_ball/1.jpg` or `c2_00001_.png` do.

    The outermost folder that mentions any counts. There `hot dog` outranks `dog`, and two
    classes that are mentioned apart leave the picture without one.
    """
    wanted = [_words(name) for name in classes]

    def mentioned(name: str) -> int | None:
        for part in map(_words, re.sub(r"\.[^./]*$", "", name).split("/")):
            found = [index for index, words in enumerate(wanted) if words.strip() and words in part]
            whole = [i for i in found if not any(i != j and wanted[i] in wanted[j] for j in found)]
            if found:
                return whole[0] if len(whole) == 1 else None
        return None

    return list(map(mentioned, names))


def _words(text: str) -> str:
    """With a space on both sides of each, so that only whole words are found in it."""
    return " ".join(["", *filter(None, re.split(r"[\s_\-.,()\[\]]+", text.casefold())), ""])
