"""Find the files of pictures that were classified, and make sure that they are those pictures."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from ..kernels.concepts.classification.predictions import Prediction, Results
from ..kernels.errors import UserError
from ..kernels.identity import recognise, same_picture, signatures
from ..kernels.pictures import thumbnail
from ..kernels.progress import Observer, Progress
from .picture_folders import list_pictures
from .pictures import read_pictures


def find_originals(predictions: Sequence[Prediction], folder: Path) -> list[Path]:
    """Each picture's file. Names are looked up and never joined, so none can lead elsewhere."""
    files = list_pictures(folder)
    if lost := [prediction.name for prediction in predictions if prediction.name not in files]:
        raise UserError(
            f"The folder '{folder.name}' has no picture '{lost[0]}'. Give the folder that was "
            "loaded, and wire the loader's names into the classifier."
        )
    return [files[prediction.name] for prediction in predictions]


def check_originals(
    results: Results, files: Sequence[Path], folder: Path, observe: Observer
) -> None:
    """Another folder may have the same names for other pictures, or for near-duplicates."""

    def read(index: int) -> Tensor:
        observe(Progress("Comparing with the originals", index, len(files)))
        (picture,) = read_pictures([files[index]], max(results.pictures[index].shape[1:]))
        return thumbnail(picture)

    found = signatures(map(read, range(len(files))))
    known = signatures(map(thumbnail, results.pictures))
    for index, nearest in enumerate(recognise(found, known)):
        prediction = results.predictions[index]
        fits = nearest is not None and results.predictions[nearest].label == prediction.label
        if not fits or (nearest != index and not same_picture(found[index], known[index])):
            raise UserError(
                f"'{prediction.name}' in the folder '{folder.name}' is not the picture that was "
                "classified under that name. Set `originals` to the folder that was loaded, or "
                "leave it empty to save the pictures as the classifier got them."
            )
