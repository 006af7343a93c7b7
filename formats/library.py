"""Saved concepts in an embeddings folder: one folder for a set, one file for each concept."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..kernels.concepts.concept import ConceptSet
from ..kernels.errors import UserError
from . import concept_sets, embeddings
from .files import natural_key, relative_path, visible_files
from .set_folders import Saved, SetFiles, find_again, save_anew


def save_concepts(
    concepts: ConceptSet, name: str, roots: Sequence[Path], other_roots: Sequence[Path] = ()
) -> Saved:
    """Save to a new folder in each of `roots`, under a name that no earlier work has.

    Hosts find an embedding by its file name alone, so that must be new in `other_roots` too.
    """
    return save_anew(SetFiles(concepts, name), roots, other_roots)


def save_once(
    concepts: ConceptSet, name: str, roots: Sequence[Path], other_roots: Sequence[Path] = ()
) -> Saved:
    """As `save_concepts`, unless the very same set, names and all, is there under that name."""
    files = SetFiles(concepts, name)
    return find_again(files, roots, other_roots) or save_anew(files, roots, other_roots)


def list_saved(roots: Sequence[Path]) -> dict[str, Path]:
    """Sets by the name that they were saved under, and then single embeddings by their path."""
    sets: dict[str, Path] = {}
    singles: dict[str, Path] = {}
    for root in roots:
        for path in visible_files(root):
            relative = path.relative_to(root)
            if path.suffix == concept_sets.SUFFIX:
                label = relative.parent if relative.parent.name == path.stem else relative
                sets.setdefault(label.as_posix(), path)
            elif path.suffix.lower() in embeddings.SUFFIXES:
                singles.setdefault(relative.as_posix(), path)
    return {name: each[name] for each in (sets, singles) for name in sorted(each, key=natural_key)}


def find_saved(name: str, roots: Sequence[Path]) -> Path:
    saved = list_saved(roots)
    if (wanted := relative_path(name).as_posix()) not in saved:
        raise UserError(f"There is no concept set or embedding '{name}' in the embeddings folder.")
    return saved[wanted]


def load_concepts(path: Path) -> ConceptSet:
    """A set's folder, its own file, or one embedding."""
    if path.is_dir():
        sets = list(path.glob(f"[!.]*{concept_sets.SUFFIX}"))
        if len(sets) != 1:
            raise UserError(f"The folder '{path}' holds {len(sets)} concept sets. Name one file.")
        (path,) = sets
    if not path.is_file():
        raise UserError(f"There is no concept set or embedding at '{path}'.")
    if path.suffix == concept_sets.SUFFIX:
        return concept_sets.read_set(path)
    return embeddings.read_embedding(path)


def embedding_name(identity: str, roots: Sequence[Path], preferred: Sequence[str]) -> str | None:
    """What loads a concept after `embedding:`, from `preferred` or else from the newest set."""
    saved = list_saved(roots)
    sets = [label for label, path in saved.items() if path.suffix == concept_sets.SUFFIX]
    sets.sort(key=lambda label: saved[label].parent.stat().st_mtime_ns, reverse=True)
    for label in (each for each in (*preferred, *sets) if each in saved):
        for name, path in _embeddings_of(label, saved[label]).items():
            with suppress(UserError):
                if load_concepts(path).concepts[0].identity == identity:
                    return name
    return None


def _embeddings_of(label: str, path: Path) -> dict[str, Path]:
    if path.suffix != concept_sets.SUFFIX:
        return {label.rpartition(".")[0]: path}
    beside = sorted(path.parent.glob("*.safetensors"))
    return {each.stem: each for each in beside if each.name.startswith(f"{path.stem}_")}
