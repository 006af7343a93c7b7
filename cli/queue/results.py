"""A folder for each finished job. The folders are also the only record of what is done."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from ...formats.files import fill_new_folder, relative_path, saving
from ..output import prepare_out
from .client import File, Outcome
from .jobs import Job
from .uploads import Upload
from .workflow import Graph

RECORD = "job.json"


class Results:
    def __init__(self, root: Path) -> None:
        prepare_out(root)
        self._root = root
        self._done: dict[str, Path] = {}
        for record in root.glob(f"[!.]*/{RECORD}"):
            with suppress(ValueError, LookupError, TypeError):  # not one of ours
                self._done[_key(json.loads(record.read_bytes())["workflow"])] = record.parent

    def find(self, graph: Graph) -> Path | None:
        return self._done.get(_key(graph))

    def add(
        self, job: Job, graph: Graph, outcome: Outcome, download: Callable[[File], bytes]
    ) -> Path:
        outputs = outcome.outputs
        record = {
            "values": {
                str(at): str(value.path) if isinstance(value, Upload) else value
                for at, value in job.changes.items()
            },
            "text": {node: output["text"] for node, output in outputs.items() if "text" in output},
            "workflow": graph,
        }

        def fill(folder: Path) -> None:
            for file in dict.fromkeys(chain(*map(outcome.files, outputs))):
                path = folder / relative_path(f"./{file.subfolder}/{file.filename}")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(download(file))
            (folder / RECORD).write_text(json.dumps(record, indent=1), "utf-8")

        with saving("its results"):
            folder = fill_new_folder(self._root / job.name, fill)
        self._done[_key(graph)] = folder
        return folder


def _key(graph: Graph) -> str:
    """Titles, and the order of the file, make no difference to a result."""
    work = {node: (entry["class_type"], entry["inputs"]) for node, entry in graph.items()}
    return hashlib.sha256(json.dumps(work, sort_keys=True).encode()).hexdigest()
