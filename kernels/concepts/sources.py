"""What a set keeps of its pictures."""

from collections.abc import Sequence

from ..identity import recognise, signatures
from ..pictures import THUMBNAIL_SIZE, Pictures
from ..progress import Observer, Progress, unobserved
from ..reading import in_batches
from .concept import Source


def read_sources(pictures: Pictures, observe: Observer = unobserved) -> tuple[Source, ...]:
    sources: dict[int, Source] = {}
    for indices, batch in in_batches(pictures, range(len(pictures)), THUMBNAIL_SIZE):
        observe(Progress("Reading the pictures", len(sources), len(pictures)))
        for index, picture in zip(indices, batch, strict=True):
            sources[index] = Source.of(pictures.names[index], picture)
    return tuple(sources[index] for index in range(len(pictures)))


def find_among(sources: Sequence[Source], known: Sequence[Source]) -> list[int | None]:
    """Which of the `known` pictures each source is. A square one may be another's centre."""
    found = recognise(*(signatures(each.thumbnail for each in some) for some in (sources, known)))
    if None not in found or {each.aspect == 1 for each in (*sources, *known)} != {True, False}:
        return found
    centres = (signatures(255 * each.picture for each in some) for some in (sources, known))
    for number, index in enumerate(recognise(*centres)):
        cropped = index is not None and 1 in (sources[number].aspect, known[index].aspect)
        if cropped and found[number] is None:
            found[number] = index
    return found
