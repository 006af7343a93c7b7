"""What a node shows in the page: its cards, its summary, or where it saved.

That is kept under the key of the node's inputs, which a page asks for when it queues a job. So it
needs no event that a page could miss, and no node that the host has to run again.
"""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

from ..backends.comfy.folders import kept_folder, shortened
from ..backends.comfy.jobs import JobGraph, find_job, running_node
from ..backends.comfy.page import announce
from ..formats.changes import FileStates, still_there
from ..formats.galleries import GalleryFolder, Shown
from ..kernels.concepts.concept import ConceptSet
from ..kernels.progress import Observer, Progress
from ..sheets.cards import cards
from ..sheets.summaries import Summary

SAVERS = ("ConceptSave", "ConceptSaveDataset", "ConceptSaveLabels", "KMMSaveLatents")
SUMMARISED = (  # as in js/summary.js
    *("ConceptEvaluate", "ConceptName", "KMMLoadGAN", "KMMLatentMatch", "KMMWeightSweep"),
    *("ConceptClassifier", "ConceptSortByGroups", "ConceptPickLabel"),
)
SHOWING = ("ConceptGroups", "DiscoverConcepts", "ConceptANDComposer", *SUMMARISED, *SAVERS)
KEYS_FIELD = "conceptDiscovery"  # of a workflow's `extra`, as in js/keys.js

_jobs_of_pages: deque[str] = deque(maxlen=10_000)
_in_training: dict[str, Shown] = {}


@cache
def galleries() -> GalleryFolder:
    return GalleryFolder(kept_folder("galleries"))


def show_cards(concepts: ConceptSet, warning: str = "") -> None:
    _show({"cards": cards(concepts)} | _warning(warning))


def show_found(found: Shown) -> None:
    """What the board on Find Groups is drawn from."""
    _show(found)


def show_summary(summary: Summary, concepts: ConceptSet | None = None) -> dict[str, list[str]]:
    """With the cards of any `concepts`. Returns the node's `ui`, which other clients can read."""
    _show({"summary": asdict(summary)} | ({"cards": cards(concepts)} if concepts else {}))
    return {"summary": [str(summary)]}


class Warnings:
    """The running node's. A sampler that gets its output may add one, also in a later job."""

    def __init__(self, own: str) -> None:
        self._own, self._running = own, running_node()

    def show(self, added: str = "") -> dict[str, list[str]] | None:
        """Returns the node's `ui`. An empty warning is kept only to replace an earlier one."""
        if added:
            logging.warning(added)
        summary = Summary("", problem="\n\n".join(filter(None, (self._own, added))))
        if self._running and (summary.problem or shown(_key(*self._running))):
            _show_on(*self._running, {"summary": asdict(summary)})
        return {"summary": [str(summary)]} if summary.problem else None


def show_saved(place: Path, files: FileStates, entry: str, loras: list[str]) -> None:
    _show({"place": str(place), "files": files, "entry": entry}, entry=entry, loras=loras)


@contextmanager
def showing_training(observe: Observer, warning: str = "") -> Iterator[Observer]:
    """In a page, rough cards take the place of the preview. Other clients get the host's own."""
    if (running := running_node()) is None:
        yield observe
        return
    job, node = running
    key = job.key(node)
    if warning:
        _in_training[key] = shown(key) | _warning(warning)
        announce("shown", key=key)

    def observe_and_show(progress: Progress) -> None:
        if progress.concepts is not None and job.id in _jobs_of_pages:
            rough = {"cards": cards(progress.concepts), "training": True}
            _in_training[key] = rough | _warning(warning)
            announce("shown", key=key)
            progress = replace(progress, preview=None)
        observe(progress)

    try:
        yield observe_and_show
    finally:
        if _in_training.pop(key, None):
            announce("shown", key=key)


def shown(key: str) -> Shown:
    return _in_training.get(key) or galleries().load(key)


def shown_summary(key: str) -> dict[str, Any]:
    return {"summary": shown(key).get("summary")}


def saved_place(key: str) -> dict[str, Any]:
    """Where that node saved, and whether it is still there."""
    if "place" not in (saved := shown(key)):
        return {}
    return {"place": shortened(Path(saved["place"])), "exists": still_there(saved["files"])}


def stamp_workflow(job: JobGraph, workflow: dict[str, Any]) -> None:
    """The page sent the keys of its last run. A picture's workflow needs those of its own."""
    if keys := _keys(job):
        extra = workflow.setdefault("extra", {})
        extra[KEYS_FIELD] = extra.get(KEYS_FIELD, {}) | keys


def keys_of_job(job_id: str) -> dict[str, str]:
    """A page's call when it has queued a job, and again when that has ended."""
    if (job := find_job(job_id)) is None:
        return {}
    _jobs_of_pages.append(job_id)
    for node, key in (keys := _keys(job)).items():
        # With a folder back as it once was, the host's cache may answer with that time's result.
        if (exact := shown(_key(job, node, with_files=True))) and exact != galleries().load(key):
            galleries().save(key, exact)
    return keys


def _warning(text: str) -> Shown:
    return {"summary": asdict(Summary("", problem=text))} if text else {}


def _keys(job: JobGraph) -> dict[str, str]:
    return {node: _key(job, node) for node in job.needed() if job.kind(node) in SHOWING}


def _key(job: JobGraph, node: str, with_files: bool = False) -> str:
    """The page lays `edits` over a board itself, so the board stays while a new job waits."""
    if job.kind(node) == "ConceptGroups" and "edits" not in job.wires(node):
        unedited = job.nodes[node] | {"inputs": job.nodes[node]["inputs"] | {"edits": ""}}
        job = JobGraph(job.id, job.nodes | {node: unedited})
    return job.key(node, with_files)


def _show(content: Shown, **news: object) -> None:
    if running := running_node():
        job, node = running
        _show_on(job, node, content, **news)


def _show_on(job: JobGraph, node: str, content: Shown, **news: object) -> None:
    galleries().save(_key(job, node, with_files=True), content)
    galleries().save(_key(job, node), content)
    announce("shown", key=_key(job, node), kind=job.kind(node), **news)
