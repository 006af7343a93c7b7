"""Long runs, stored under the version of the code that made them. No other code finds them."""

import json
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..demo.host import PACK
from ..formats.files import write_atomically
from ..kernels.hashing import digest

Row = dict[str, Any]

SOURCES = ("backends", "benchmarks", "demo", "formats", "kernels", "networks")
LIBRARIES = ("scikit-learn", "torch", "transformers")


@cache
def code_version(pack: Path = PACK) -> str:
    """Of the source and the demo's weights as they are on disk, committed or not."""
    from comfyui_version import __version__ as host

    files = [path for name in SOURCES for path in (pack / name).rglob("*.py")]
    files += (pack / "demo" / "weights").glob("*.safetensors")
    contents = {path.relative_to(pack).as_posix(): path.read_bytes() for path in files}
    return digest(contents, host, *map(version, LIBRARIES))[:12]


class StoredRuns:
    def __init__(self, root: Path, code: str) -> None:
        self.code, self.folder = code, root / code
        self.folder.mkdir(parents=True, exist_ok=True)

    def row(self, name: str, run: Callable[[], Row]) -> Row:
        """The stored figures of that run, which is made first if there are none."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            write_atomically({path: json.dumps({"code": self.code, **run()}).encode()})
        return dict(json.loads(path.read_bytes()))
