"""Save a set in a folder of its own. A file that was saved never changes."""

import re
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ..kernels.concepts.concept import ConceptSet
from ..kernels.errors import UserError
from .concept_sets import SUFFIX, set_files
from .embeddings import embedding_bytes
from .files import (
    holds,
    numbered,
    relative_path,
    safe_name,
    saving,
    visible_files,
    write_atomically,
)


@dataclass(frozen=True)
class Saved:
    name: str  # as it was saved, which may have gained a number
    embeddings: dict[str, str]  # each concept's name after `embedding:`
    files: list[Path]  # in the last of the folders that were saved to


class SetFiles:
    """What a set's folder holds, whichever name it gets."""

    def __init__(self, concepts: ConceptSet, name: str) -> None:
        relative_path(name)
        vectors = (values for concept in concepts.concepts for values in concept.vectors.values())
        if not all(values.isfinite().all() for values in (*vectors, concepts.weights)):
            raise UserError("These concepts hold NaN or infinite values, so they were not saved.")
        self.name, self._stems = safe_name(name), _file_stems(concepts.names)
        self._endings = {
            f"_{stem}.safetensors": embedding_bytes(concepts.family, concept.vectors)
            for stem, concept in zip(self._stems.values(), concepts.concepts, strict=True)
        } | set_files(concepts)

    def contents(self, *folders: Path) -> dict[Path, bytes]:
        return {f / f"{f.name}{end}": data for f in folders for end, data in self._endings.items()}

    def saved(self, folder: Path) -> Saved:
        embeddings = {name: f"{folder.name}_{stem}" for name, stem in self._stems.items()}
        return Saved(folder.name, embeddings, list(self.contents(folder)))

    def namesakes(self, root: Path) -> list[Path]:
        """The folders that were saved under this name, with or without a number."""
        pattern = re.compile(rf"{re.escape(self.name)}(_\d+)?")
        return sorted(folder for folder in root.glob("*/") if pattern.fullmatch(folder.name))


def save_anew(files: SetFiles, roots: Sequence[Path], other_roots: Sequence[Path]) -> Saved:
    taken = _stems_in([*roots, *other_roots])
    earlier = [p for root in roots for each in files.namesakes(root) for p in visible_files(each)]
    free = (name for name in numbered(files.name) if not _is_taken(files, name, taken))
    name = next(n for n in free if _fill_new_folders([r / n for r in roots], files, earlier))
    return files.saved(roots[-1] / name)


def find_again(files: SetFiles, roots: Sequence[Path], other_roots: Sequence[Path]) -> Saved | None:
    """The very same set from an earlier save, with any files that it has lost written again."""
    for name in dict.fromkeys(each.name for root in roots for each in files.namesakes(root)):
        folders = [root / name for root in roots]
        contents = files.contents(*folders)
        present = [path for path in contents if path.exists()]
        has_set = any(path.suffix == SUFFIX for path in present)
        if not has_set or not all(holds(path, contents[path]) for path in present):
            continue
        if lost := {path: data for path, data in contents.items() if path not in present}:
            if _is_taken(files, name, _stems_in([*roots, *other_roots], but=folders)):
                continue
            with saving("the concepts"):
                for folder in folders:
                    folder.mkdir(parents=True, exist_ok=True)
                write_atomically(lost, sharing=present)
        return files.saved(folders[-1])
    return None


def _file_stems(names: Sequence[str]) -> dict[str, str]:
    """By name. They differ even where names differ only in case or punctuation."""
    stems: dict[str, str] = {}
    for name in names:
        used = {stem.casefold() for stem in stems.values()}
        stems[name] = next(s for s in numbered(safe_name(name)) if s.casefold() not in used)
    return stems


def _stems_in(roots: Sequence[Path], but: Sequence[Path] = ()) -> set[str]:
    files = (file for root in roots for file in visible_files(root))
    return {file.stem.casefold() for file in files if file.parent not in but}


def _is_taken(files: SetFiles, name: str, stems: set[str]) -> bool:
    return any(path.stem.casefold() in stems for path in files.contents(Path(name)))


def _fill_new_folders(folders: Sequence[Path], files: SetFiles, earlier: Sequence[Path]) -> bool:
    """All or nothing. False if a folder exists: `mkdir` lets only one of two savers have a name."""
    with saving("the concepts"), ExitStack() as undo:
        for folder in folders:
            folder.parent.mkdir(parents=True, exist_ok=True)
            try:
                folder.mkdir()
            except FileExistsError:
                return False
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
        write_atomically(files.contents(*folders), sharing=earlier)
        undo.pop_all()
    return True
