"""Go through pictures that need not fit in memory together."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from torch import Tensor

from .errors import UserError
from .pictures import Pictures


def in_batches(
    pictures: Pictures, indices: Sequence[int], size: int, chunk: int = 8
) -> Iterator[tuple[Sequence[int], list[Tensor]]]:
    """Indices and their pictures. The next batch is read while the caller works on this one.

    Batches that fail are put off to the end and read together, so that one error names every
    damaged picture, and the caller has kept what it made of the others.
    """
    batches = [indices[start : start + chunk] for start in range(0, len(indices), chunk)]
    failed: list[int] = []
    with ThreadPoolExecutor(1) as pool:
        reads = (pool.submit(pictures.read, batch, size) for batch in batches)
        ahead = next(reads, None)
        for batch in batches:
            current, ahead = ahead, next(reads, None)
            assert current is not None
            try:
                tensors = current.result()
            except UserError:
                failed += batch
            else:
                yield batch, tensors
    if failed:
        tensors = pictures.read(failed, size)
        for start in range(0, len(failed), chunk):
            yield failed[start : start + chunk], tensors[start : start + chunk]
