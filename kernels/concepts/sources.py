"""What a set keeps of its pictures."""

from ..pictures import THUMBNAIL_SIZE, Pictures, thumbnail
from ..progress import Observer, Progress, unobserved
from ..reading import in_batches
from .concept import Source


def read_sources(pictures: Pictures, observe: Observer = unobserved) -> tuple[Source, ...]:
    """For masks, if there are any, that cover the whole of each picture."""
    sources: dict[int, Source] = {}
    for indices, batch in in_batches(pictures, range(len(pictures)), THUMBNAIL_SIZE):
        observe(Progress("Reading the pictures", len(sources), len(pictures)))
        for index, picture in zip(indices, batch, strict=True):
            height, width = picture.shape[1:]
            sources[index] = Source(pictures.names[index], thumbnail(picture), width / height)
    return tuple(sources[index] for index in range(len(pictures)))
