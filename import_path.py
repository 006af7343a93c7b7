"""Keep the pack's folders from standing in for other packages of the same name.

ComfyUI's database set-up puts the working directory first on `sys.path`, as `python -m` and
notebooks do. Started in this folder, transformers would then get our `kernels` instead of its own.
"""

import sys
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parent


class RootFinder(FileFinder):
    """Finds `concept_discovery.kernels`, and a script that a user keeps here, but not `kernels`."""

    def __init__(self, entry: str) -> None:
        if not is_root(entry):
            raise ImportError  # which passes the entry on to Python's own finders
        super().__init__(entry, (SourceFileLoader, SOURCE_SUFFIXES))

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        is_our_folder = "." not in fullname and (ROOT / fullname / "__init__.py").is_file()
        return None if is_our_folder or fullname == "api" else super().find_spec(fullname, target)


def is_root(entry: str) -> bool:
    try:
        return ROOT.samefile(entry)
    except OSError:
        return False


def keep_folders_private() -> None:
    """It holds for entries that reach `sys.path` later too, as the host's does."""
    sys.path_hooks.insert(0, RootFinder)
    for entry in filter(is_root, list(sys.path_importer_cache)):
        del sys.path_importer_cache[entry]
