"""What the discover command writes: a folder that can be shared, and a private sheet and report."""

import io
import json
from dataclasses import replace
from pathlib import Path

from ..formats.files import saving, write_atomically
from ..formats.library import save_concepts
from ..formats.private_store import PrivateStore
from ..kernels.concepts.discovery.result import Discovery
from ..kernels.hashing import digest
from ..sheets.discovery import discovery_sheet


def save_discovery(discovery: Discovery, name: str, out: Path) -> list[Path]:
    concepts = discovery.concepts
    saved = save_concepts(concepts, name, [out])
    shareable = replace(concepts, pictures=(), weights=concepts.weights[:0], masks=None)
    shared = _sheet_and_report(replace(discovery, concepts=shareable))
    with saving("the sheet and the report"):
        write_atomically(beside := {out / saved.name / file: data for file, data in shared.items()})
    whole = _sheet_and_report(discovery)
    folder = f"reports/{saved.name}_{digest(whole['report.json'])[:8]}"
    private = PrivateStore().keep({f"{folder}/{file}": data for file, data in whole.items()})
    return [*saved.files, *beside, *private]


def _sheet_and_report(discovery: Discovery) -> dict[str, bytes]:
    discovery_sheet(discovery).save(sheet := io.BytesIO(), "PNG")
    report = json.dumps(discovery.report, ensure_ascii=False).encode(errors="replace")
    return {"sheet.png": sheet.getvalue(), "report.json": report}
