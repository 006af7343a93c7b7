"""Refuse a long job at its start, if a later node is certain to fail.

The host checks each node alone, and runs whichever outputs pass. So it would train for an hour to
draw a sheet while the node that should save the result has no name to save it under.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..backends.comfy.jobs import JobGraph, running_node
from ..formats.files import name_to_save
from ..kernels.concepts.composition.parser import check_prompts
from ..kernels.concepts.concept import ConceptSet
from ..kernels.concepts.discovery.keeping import ResultStore
from ..kernels.concepts.discovery.result import Discovery
from ..kernels.concepts.editing import edit, listed_indices
from ..kernels.concepts.renaming import IDENTITY, new_names, parse_renames
from ..kernels.errors import UserError
from .gallery import stand_ins
from .showing import SAVERS, galleries, shown

EDIT = "ConceptEdit"
MASKS = 1  # the output of Concept Attention Maps
MASK_FILTERS = ("GrowMask", "FeatherMask", "InvertMask", "ThresholdMask")
INPAINTERS = ("VAEEncodeForInpaint", "InpaintModelConditioning")


def check_later_nodes(names: Sequence[str] = ()) -> None:
    """`names` are those of the concepts that the running node will put out, if they are known."""
    if (running := running_node()) is None:
        return
    job, source = running
    needed = job.needed()
    for node in job.after(source) & needed:
        with blaming(job, node):
            match job.kind(node), job.values(node):
                case kind, {"name": name} if kind in SAVERS:
                    name_to_save(str(name))
                case "ConceptEdit", {"rename": rename}:
                    parse_renames(str(rename))
    if names:
        _check_mentions(job, source, _named(names), needed)


@dataclass(frozen=True)
class CheckingCardNames:
    """A `ResultStore`. Without a kept result the set is new, and lacks the names on older cards."""

    results: ResultStore
    names: Sequence[str]

    def load(self, key: str) -> Discovery | None:
        found = self.results.load(key)
        if found is None and self.names and (running := running_node()):
            _check_card_names(*running, self.names)
        return found

    def save(self, key: str, found: Discovery) -> bool:
        return self.results.save(key, found)


def _check_card_names(job: JobGraph, source: str, names: Sequence[str]) -> None:
    """Only concepts of this server's other runs count as lost: any other might come out again."""
    needed = job.needed()
    edits = (job.values(node) for node in job.after(source) & needed if job.kind(node) == EDIT)
    lines = {old for values in edits for old in parse_renames(str(values.get("rename", "")))}
    own = {card["id"] for card in shown(job.key(source, with_files=True)).get("cards", ())}
    others = {line[1:] for line in lines if IDENTITY.fullmatch(line)} - own
    if lost := {f"#{identity}" for identity in galleries().mentioned(others)}:
        try:
            _check_mentions(job, source, _named(names), needed, lost)
        except UserError as error:
            hint = "These pictures or settings give a new set, and names on cards stay with theirs."
            raise UserError(f"{error} {hint}") from error


def check_one_mask_each(only: str, names: Sequence[str]) -> None:
    """For Concept Attention Maps, which is about to put out the masks of those concepts."""
    if running := running_node():
        _check_inpainting(*running, only, names)


def _check_inpainting(job: JobGraph, maps: str, only: str, names: Sequence[str]) -> None:
    """The host would stop on the tensors' shapes, with no word of the cause."""

    def takes_masks(node: str) -> bool:
        source, output = job.wires(node).get("mask", (node, None))
        if source == maps or output is None:
            return output == MASKS
        return job.kind(source) in MASK_FILTERS and takes_masks(source)

    pictures = job.wires(maps).get("images")
    painters = (node for node in job.after(maps) & job.needed() if job.kind(node) in INPAINTERS)
    if len(names) > 1 and any(
        job.wires(node).get("pixels") == pictures and takes_masks(node) for node in painters
    ):
        cause = f"names {len(names)}" if only.strip() else f"is empty, which means all {len(names)}"
        raise UserError(
            f"Inpainting takes one mask for each picture, but `only` {cause} concepts. "
            f"Put the one to replace there: {', '.join(f'<{name}>' for name in names)}."
        )


def _check_mentions(
    job: JobGraph, source: str, concepts: ConceptSet, needed: set[str], lost: Collection[str] = ()
) -> None:
    for node in needed:
        if job.wires(node).get("concepts") == (source, 0) and "more" not in job.wires(node):
            with blaming(job, node):
                passed_on = _rehearse(job.kind(node), job.values(node), concepts, lost)
            if passed_on:
                _check_mentions(job, node, passed_on, needed, lost)


def _rehearse(
    kind: str, values: dict[str, Any], concepts: ConceptSet, lost: Collection[str]
) -> ConceptSet | None:
    """Look up the names that a node mentions. Returns the concepts that it might put out."""
    match kind, values:
        case "ConceptEdit", {"keep": keep, "rename": rename}:
            renames = {old: new for old, new in parse_renames(rename).items() if old not in lost}
            if not any(map(IDENTITY.fullmatch, renames)):
                return edit(concepts, keep, rename)
            # Whether the concepts that were named on cards will be found again is not known yet.
            for old in new_names(concepts, renames):
                concepts.index(old)
            kept = edit(_named([*concepts.names, *renames.values()]), keep)
            return _named([*kept.names, *renames.values()])
        case "ConceptANDComposer", _:
            check_prompts(values.get("prompt", ""), values.get("negative", ""), concepts)
        case "ConceptAttentionMaps", {"only": only}:
            listed_indices(only, concepts)
        case "KMMConceptPictures", {"concept": name}:
            concepts.index(name.strip().strip("<>"))
    return None


def _named(names: Sequence[str]) -> ConceptSet:
    return stand_ins([{"name": name} for name in dict.fromkeys(names)])


@contextmanager
def blaming(job: JobGraph, node: str) -> Iterator[None]:
    """Around a check on behalf of a later node."""
    try:
        yield
    except UserError as error:
        title = job.nodes[node].get("_meta", {}).get("title", job.kind(node))
        raise UserError(f"Not started, because '{title}' (#{node}) would fail. {error}") from error
