"""Label pictures by their weights over frozen concepts (section 5.6)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from ...diffusion.backend import Backend, Conditioning
from ...diffusion.denoiser import Denoiser
from ...pictures import picture_names, squares
from ...progress import Observer, Progress, unobserved
from ..as_trained import prompts_for, rival_groups
from ..concept import ConceptSet
from .predictions import JOINT, NO_MATCH, NOT_SURE, Sorting, Verdict
from .probe import Probe, check_probe, subfolder
from .sequential_test import NO_ROLE, Contest, settle
from .settings import ClassifierSettings

CHUNK = 64  # latents held at once; the VAE and the denoiser take turns on the device this often
ENCODED_AT_ONCE = 4


class Named(NamedTuple):
    name: str
    picture: Tensor


def classify(
    backend: Backend,
    concepts: ConceptSet,
    pictures: Sequence[Tensor],
    settings: ClassifierSettings,
    names: Sequence[str] | None = None,
    observe: Observer = unobserved,
) -> Sorting:
    """The verdicts on pictures that are all at hand."""
    names = picture_names(len(pictures), names)
    classifier = Classifier(backend, concepts, settings, names, observe)
    verdicts = list(classifier.verdicts(map(Named, names, pictures)))
    return Sorting(concepts.names, classifier.labels, verdicts, pictures, classifier.probe_accuracy)


@dataclass
class Classifier:
    """Works through a stream of pictures, of which it needs only the names beforehand."""

    backend: Backend
    concepts: ConceptSet
    settings: ClassifierSettings
    names: Sequence[str]
    observe: Observer = unobserved

    def __post_init__(self) -> None:
        self.concepts.check_fits(self.backend.family, self.backend.widths)
        self.backend.check_memory(gradients=False)
        known = check_probe(self.names) if self.settings.probe else self.concepts.names
        self.labels = [*known, NO_MATCH, NOT_SURE]
        self.probe_accuracy: float | None = None
        self._done = 0

    def verdicts(self, pictures: Iterable[Named]) -> Iterator[Verdict]:
        """One for each picture, in order. With a probe, none comes until it has its examples."""
        verdicts = self._by_concept(iter(pictures))
        for verdict in self._by_class(verdicts) if self.settings.probe else verdicts:
            unsure = verdict.label != NO_MATCH and verdict.confidence < self.settings.min_confidence
            yield verdict.relabelled(NOT_SURE, verdict.confidence) if unsure else verdict

    def _by_concept(self, pictures: Iterator[Named]) -> Iterator[Verdict]:
        while True:
            names, latents = self._encode(islice(pictures, CHUNK))
            if not names:
                return
            contests = self._weigh(torch.cat(latents))
            self._done += len(names)
            self._report()
            yield from map(self._verdict, names, contests)

    def _by_class(self, verdicts: Iterator[Verdict]) -> Iterator[Verdict]:
        verdicts = (replace(verdict, given=subfolder(verdict.name)) for verdict in verdicts)
        last_example = max(n for n, name in enumerate(self.names, 1) if subfolder(name))
        waiting = list(islice(verdicts, last_example))
        probe = Probe(waiting)
        self.probe_accuracy = probe.held_out_accuracy()
        yield from map(probe.relabel, waiting)
        yield from map(probe.relabel, verdicts)

    def _encode(self, pictures: Iterator[Named]) -> tuple[list[str], list[Tensor]]:
        names, latents = [], []
        while few := list(islice(pictures, ENCODED_AT_ONCE)):
            self._report()
            batch = squares((each.picture for each in few), self.backend.resolution)
            latents.append(self.backend.encode_pictures(batch))
            names += [each.name for each in few]
        return names, latents

    def _weigh(self, latents: Tensor) -> list[Contest]:
        contests = [Contest(*self._entrants) for _ in latents]
        with self.backend.loaded(gradients=False):
            denoiser = Denoiser(self.backend)
            settle(denoiser, latents, self._conditioning, contests, self.settings, self._report)
        return contests

    def _verdict(self, name: str, contest: Contest) -> Verdict:
        weights, names = contest.weights(), self.concepts.names
        leaders = contest.leaders(weights)
        joined = tuple(names[index] for index in contest.prompts[leaders])
        share, unexplained = len(leaders) * weights[leaders].min(), contest.unexplained(leaders)
        confidence = min(float(share), 1 - unexplained)
        of_all = torch.zeros(len(names) + 1).index_put((contest.prompts,), weights)[:-1]
        signed = tuple(contest.signed_weights().tolist()) if self.settings.probe else ()
        verdict = Verdict(
            name,
            tuple(of_all.tolist()),
            JOINT.join(joined),
            confidence,
            contest.passes,
            signed=signed,
            joined=joined,
        )
        if unexplained > 0.5 and (self.settings.allow_no_match or not self.settings.probe):
            return verdict.relabelled(NO_MATCH, unexplained)
        return verdict

    @cached_property
    def _entrants(self) -> tuple[Tensor, Tensor]:
        """The prompts that every contest begins with, and their roles.

        A copy of an earlier concept is left out, or rounding would choose between the two.
        """
        concepts, distinct = self.concepts.concepts, {}
        for role, rivals in enumerate(rival_groups(self.concepts)):
            for index in reversed(rivals):
                vectors = sorted(concepts[index].vectors.items())
                values = b"".join(rows.numpy().tobytes() for _, rows in vectors)
                distinct[role, values] = (index, role)
        entrants = sorted(distinct.values())
        if self.settings.allow_no_match or len(entrants) == 1:
            entrants.append((len(concepts), NO_ROLE))
        prompts, roles = torch.tensor(entrants).T
        return prompts, roles

    @cached_property
    def _conditioning(self) -> Conditioning:
        """A row for each concept, and then the empty prompt's."""
        return self.backend.encode_prompts([*prompts_for(self.concepts), [""]])

    def _report(self) -> None:
        self.observe(Progress("Classifying", self._done, len(self.names)))
