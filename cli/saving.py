"""What the discover command writes: a folder that can be shared, and a private sheet and report."""

import io
import json
from dataclasses import replace
from pathlib import Path

from ..formats.files import saving, write_atomically
from ..formats.library import save_concepts
from ..formats.private_store import PrivateStore
from ..kernels.concepts.analysis.likeness import blurred_if_copy
from ..kernels.concepts.discovery.result import Discovery
from ..kernels.hashing import digest
from ..sheets.discovery import discovery_sheet


def save_discovery(discovery: Discovery, name: str, out: Path) -> list[Path]:
    saved = save_concepts(discovery.concepts, name, [out])
    shared = _sheet_and_report(_without_pictures(discovery))
    with saving("the sheet and the report"):
        write_atomically(beside := {out / saved.name / file: data for file, data in shared.items()})
    whole = _sheet_and_report(discovery)
    folder = f"reports/{saved.name}_{digest(whole['report.json'])[:8]}"
    private = PrivateStore().keep({f"{folder}/{file}": data for file, data in whole.items()})
    return [*saved.files, *beside, *private]


def _without_pictures(discovery: Discovery) -> Discovery:
    concepts, samples = discovery.concepts, discovery.samples.clone()
    for index, own in enumerate(samples):
        for sample in own:
            sample.copy_(blurred_if_copy(sample, concepts, index))
    shareable = replace(concepts, pictures=(), weights=concepts.weights[:0], masks=None)
    return replace(discovery, concepts=shareable, samples=samples)


def _sheet_and_report(discovery: Discovery) -> dict[str, bytes]:
    discovery_sheet(discovery).save(sheet := io.BytesIO(), "PNG")
    report = json.dumps(discovery.report, ensure_ascii=False).encode(errors="replace")
    return {"sheet.png": sheet.getvalue(), "report.json": report}
