"""Find the files of pictures that were classified, and make sure that they are those pictures."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from ..kernels.concepts.classification.predictions import Sorting, Verdict
from ..kernels.errors import UserError
from ..kernels.identity import recognise, same_picture, signatures
from ..kernels.pictures import thumbnail
from ..kernels.progress import Observer, Progress
from .picture_folders import list_pictures
from .pictures import read_pictures


def find_originals(verdicts: Sequence[Verdict], folder: Path) -> list[Path]:
    """Each picture's file. Names are looked up and never joined, so none can lead elsewhere."""
    files = list_pictures(folder)
    if lost := [verdict.name for verdict in verdicts if verdict.name not in files]:
        raise UserError(
            f"The folder '{folder.name}' has no picture '{lost[0]}'. Give the folder that was "
            "loaded, and wire the loader's names into the classifier."
        )
    return [files[verdict.name] for verdict in verdicts]


def check_originals(
    sorting: Sorting, files: Sequence[Path], folder: Path, observe: Observer
) -> None:
    """Another folder may have the same names for other pictures, or for near-duplicates."""

    def read(index: int) -> Tensor:
        observe(Progress("Comparing with the originals", index, len(files)))
        (picture,) = read_pictures([files[index]], max(sorting.pictures[index].shape[1:]))
        return thumbnail(picture)

    found = signatures(map(read, range(len(files))))
    known = signatures(map(thumbnail, sorting.pictures))
    for index, nearest in enumerate(recognise(found, known)):
        verdict = sorting.verdicts[index]
        fits = nearest is not None and sorting.verdicts[nearest].label == verdict.label
        if not fits or (nearest != index and not same_picture(found[index], known[index])):
            raise UserError(
                f"'{verdict.name}' in the folder '{folder.name}' is not the picture that was "
                "classified under that name. Set `originals` to the folder that was loaded, or "
                "leave it empty to save the pictures as the classifier got them."
            )
