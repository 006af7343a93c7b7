"""Likeness at the end of a run. It is worth neither a download nor a finished training."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from ...features import Extractor, Loadable
from ...grouping import FeatureStore
from ...workers import Workers
from ..analysis.likeness import measure_likeness
from ..concept import ConceptSet
from ..likeness import Likeness
from .origins import Origin

# The extractor of that name, or for "" the usual one, if it can be had without a download.
AtHand = Callable[[str], Loadable[Extractor] | None]


@dataclass(frozen=True)
class LikenessMeter:
    origin: Origin
    at_hand: AtHand | None
    store: FeatureStore
    workers: Workers

    def would_add_to(self, kept: ConceptSet) -> bool:
        """True of a result that was kept when it could not be measured, if now it can."""
        if not self.origin.settings.samples or any(each.likeness for each in kept.concepts):
            return False
        return self.workers.on_first(lambda: self._features is not None)

    def measure(
        self, concepts: ConceptSet, samples: Sequence[Sequence[Tensor]]
    ) -> Sequence[Likeness | None]:
        """Empty if it cannot be measured."""
        return self.workers.on_first(lambda: self._measure(concepts, samples))

    def _measure(
        self, concepts: ConceptSet, samples: Sequence[Sequence[Tensor]]
    ) -> Sequence[Likeness | None]:
        if self._features is None:
            return []
        grey = (self.origin.groups or self.origin).settings.ignore_colour
        try:
            pictures = self.origin.pictures
            return measure_likeness(concepts, samples, pictures, self._features, self.store, grey)
        except Exception as error:  # memory may be short, or a picture gone since it was trained on
            logging.warning("Likeness is not measured: %r", error)
            return []

    @cached_property
    def _features(self) -> Loadable[Extractor] | None:
        """What grouped the pictures, or else what measured these concepts before."""
        origin, groups = self.origin, self.origin.groups
        earlier = origin.start.concepts if origin.start else ()
        before = next((each.likeness.extractor for each in earlier if each.likeness), "")
        try:
            if origin.must_group:
                return origin.features()
            if groups and groups.features:
                return groups.features
            return self.at_hand((groups and groups.extractor) or before) if self.at_hand else None
        except Exception as error:  # whatever a damaged file of weights makes its reader raise
            logging.warning("Likeness is not measured: %r", error)
            return None
