"""The names of ImageNet's classes, from the tables that come with timm."""

import difflib
from functools import cache

from ...kernels.errors import UnknownClassError, needs


@cache
def synsets(subset: str = "imagenet-1k") -> dict[str, list[str]]:
    """The synonyms of each class by its WordNet id, in the order of a classifier's outputs."""
    with needs("timm", "The list of ImageNet's classes"):
        from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    return {id: info.label_name_to_description(id).split(", ") for id in info.label_names()}


def imagenet_index(name: str) -> int:
    """Which of the 1,000 classes a name or a WordNet id means."""
    wanted, ids = _plain(name), list(synsets())
    names = {id: [_plain(synonym) for synonym in synonyms] for id, synonyms in synsets().items()}
    found = [id for id in ids if wanted in (id, names[id][0])]
    found = found or [id for id in ids if wanted in names[id]]
    if len(found) > 1:
        meanings = " or ".join(f"{id} ({', '.join(synsets()[id])})" for id in found)
        raise UnknownClassError(
            f"'{name}' is more than one ImageNet class. Give its id: {meanings}."
        )
    if not found:
        close = difflib.get_close_matches(wanted, {n for each in names.values() for n in each})
        raise UnknownClassError(
            f"'{name}' is not one of ImageNet's 1,000 classes"
            + (f" (the closest: {', '.join(close)})" if close else "")
            + ". Give an ImageNet name or id, or use an open_clip extractor, which reads any name."
        )
    return ids.index(found[0])


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").replace("-", " ").casefold().split())
