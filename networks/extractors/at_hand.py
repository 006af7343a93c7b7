"""Extractors for work that is not worth a download."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from ...kernels.features import Extractor, Loadable
from . import DEFAULT, PLAIN, dinov2, load_extractor, open_clip_models
from .source import Source, cached


def extractor_at_hand(
    name: str, hold: Callable[[Extractor], Loadable[Extractor]], roots: Sequence[Path] = ()
) -> Loadable[Extractor] | None:
    """That extractor, or for "" the default one, in `hold`. None unless its weights are here."""
    source = Source(name or DEFAULT, roots)
    if _needs_download(source):
        logging.info("%s is not on this machine, and is not downloaded for this.", source.name)
        return None
    return hold(load_extractor(source.name, roots=roots))


def _needs_download(source: Source) -> bool:
    if source.name in PLAIN or source.by_hand():
        return False
    if source.name.startswith(open_clip_models.PREFIX):
        return open_clip_models.needs_download(source)
    # A timm model's name is that of its repository.
    repository = dinov2.REPOSITORY if source.name == dinov2.Dinov2.name else source.name
    return cached(repository, "model.safetensors") is None
