"""The folder that Save Labels copies from, and what the job's wires say about it."""

from pathlib import Path

from ...backends.comfy.folders import picture_roots
from ...backends.comfy.jobs import JobGraph, running_node
from ...formats.originals import check_originals, find_originals
from ...formats.picture_folders import find_folder
from ...kernels.concepts.classification.predictions import Results
from ...kernels.progress import Observer


def originals_folder(copies: bool | None, originals: str | None) -> Path | None:
    """None if no files are to be copied, or if that depends on a wire."""
    typed = str(originals or "").strip()
    return find_folder(typed, picture_roots()) if copies and typed else None


def check_later_originals(
    job: JobGraph, classifier: str, saver: str, unlabelled: Results, observe: Observer
) -> None:
    """Raise what that Save Labels would, once the classifier has labelled these pictures."""
    values = job.values(saver)
    folder = originals_folder(values.get("copies"), values.get("originals"))
    if folder and not _loaded_from(job, classifier, saver, folder):
        check_originals(unlabelled, find_originals(unlabelled.predictions, folder), folder, observe)


def retouched_from(folder: Path) -> bool:
    """For the running Save Labels: whether other nodes changed that folder's pictures on their way.

    Scaled, padded or cut out, they no longer look like their files, but their names still hold.
    """
    if (running := running_node()) is None:
        return False
    job, node = running
    if (classifier := _source(job, node, "results")) is None:
        return False
    direct = _source(job, classifier, "images") == _source(job, classifier, "names")
    return not direct and _loaded_from(job, classifier, node, folder)


def _loaded_from(job: JobGraph, classifier: str, saver: str, folder: Path) -> bool:
    """Whether the names come straight from a loader of that folder, and the pictures somehow."""
    loader = _source(job, classifier, "names")
    if loader is None or job.kind(loader) != "ConceptLoadImages":
        return False
    if wire := job.wires(loader).get("folder"):
        same = wire == job.wires(saver).get("originals")
    else:
        same = find_folder(job.values(loader)["folder"], picture_roots()) == folder
    return same and _source(job, classifier, "images") in {loader, *job.after(loader)}


def _source(job: JobGraph, node: str, name: str) -> str | None:
    wire = job.wires(node).get(name)
    return None if wire is None else wire[0]
