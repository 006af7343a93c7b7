"""Save a set in a folder of its own. A file that was saved never changes."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from torch import Tensor

from ..kernels.concepts.analysis.likeness import with_copies_blurred
from ..kernels.concepts.concept import Concept, ConceptSet
from ..kernels.errors import UserError
from .concept_sets import SUFFIX, set_files
from .embeddings import embedding_bytes
from .files import holds, name_to_save, numbered, safe_name, saving, visible_files, write_atomically
from .loras import lora_tensors
from .model_metadata import (
    PREVIEW_SUFFIX,
    embedding_metadata,
    lora_metadata,
    preview_bytes,
    trigger_of,
)
from .private_store import PrivateStore
from .set_loras import MARK, lora_files
from .tensor_files import tensor_bytes

TENSORS = ".safetensors"


@dataclass(frozen=True)
class Places:
    """Hosts find a model by its file name alone, so that has to be new in all of these."""

    roots: Sequence[Path]  # each gets the set's folder
    other_roots: Sequence[Path] = ()
    # A host's, whose embeddings are then the first of `roots`. The first gets the LoRAs.
    lora_roots: Sequence[Path] = ()


@dataclass(frozen=True)
class Saved:
    name: str  # as it was saved, which may have gained a number
    embeddings: dict[str, str]  # each concept's name after `embedding:`, if it has one
    files: list[Path]  # in the last of the roots: the embeddings and LoRAs, and then the set
    loras: dict[str, Path]  # each concept's, where a LoRA loader finds it
    triggers: dict[str, str]  # what stands for each concept in a plain prompt
    all_files: list[Path]  # in every place, with the previews and the private ones


class SetFiles:
    """What saving a set writes in those places, whichever name it gets."""

    def __init__(
        self, concepts: ConceptSet, name: str, places: Places, store: PrivateStore
    ) -> None:
        self.name, self.places = name_to_save(name), places
        if not all(values.isfinite().all() for values in _numbers(concepts)):
            raise UserError("These concepts hold NaN or infinite values, so they were not saved.")
        concepts = with_copies_blurred(concepts)
        self._family, self._store, self._private = concepts.family, store, set_files(concepts)
        self._own = self._private.pop(SUFFIX)
        self._concepts = dict(zip(_file_stems(concepts.names), concepts.concepts, strict=True))
        self._with_loras = {concept.identity for concept in concepts.concepts if concept.lora}
        self._lora_roots = places.lora_roots if self._with_loras else ()

    def folders(self, name: str) -> list[Path]:
        return [root / name for root in (*self._lora_roots[:1], *self.places.roots)]

    def contents(self, name: str) -> dict[Path, bytes]:
        """The set's own file comes last, so that it is never there without the others."""
        contents: dict[Path, bytes] = {}
        for stem, concept in self._stems(name).items():
            if concept.vectors:
                metadata = embedding_metadata(self._family, concept, stem)
                data = embedding_bytes(self._family, concept.vectors, metadata)
                contents |= {root / name / (stem + TENSORS): data for root in self.places.roots}
            if concept.lora:
                metadata = lora_metadata(self._family, concept, concept.lora, stem)
                data = tensor_bytes(lora_tensors(concept.lora), metadata)
                contents |= dict.fromkeys(self._lora_paths(name, stem), data)
        return contents | {root / name / (name + SUFFIX): self._own for root in self.places.roots}

    def previews(self, name: str, models: Sequence[Path]) -> dict[Path, bytes]:
        """A generated sample beside each of the files that other programs list."""
        samples = {
            stem: preview_bytes(concept.thumbnail)
            for stem, concept in self._stems(name).items()
            if concept.thumbnail is not None
        }
        stems = {path: path.stem.removesuffix(MARK) for path in models if path.suffix == TENSORS}
        return {p.with_suffix(PREVIEW_SUFFIX): samples[s] for p, s in stems.items() if s in samples}

    def is_in(self, name: str) -> bool:
        return any(holds(root / name / (name + SUFFIX), self._own) for root in self.places.roots)

    def namesakes(self) -> list[str]:
        """The folders that were saved under this name, with or without a number."""
        pattern = re.compile(rf"{re.escape(self.name)}(_\d+)?")
        folders = (folder.name for root in self.places.roots for folder in sorted(root.glob("*/")))
        return list(dict.fromkeys(filter(pattern.fullmatch, folders)))

    def earlier_loras(self) -> list[Path]:
        """Files that may be the same as one of these LoRAs, from a save under any name."""
        folders = (folder for root in self.places.roots for folder in root.glob("*/"))
        wanted = self._with_loras
        return [path for folder in folders for path in lora_files(folder, wanted)] if wanted else []

    def taken_stems(self, but: Sequence[Path] = ()) -> set[str]:
        roots = *self.places.roots, *self.places.other_roots, *self._lora_roots
        files = (file for root in roots for file in visible_files(root))
        return {file.stem.casefold() for file in files if file.parent not in but}

    def is_taken(self, name: str, stems: set[str]) -> bool:
        return any(stem.casefold() in stems for stem in (name, *self._stems(name)))

    def keep_pictures(self) -> list[Path]:
        return self._store.keep(self._private)

    def saved(self, name: str, models: Sequence[Path], others: Sequence[Path]) -> Saved:
        stems = self._stems(name).items()
        return Saved(
            name,
            embeddings={c.name: stem for stem, c in stems if c.vectors},
            files=[path for path in models if path.parent == self.folders(name)[-1]],
            loras={c.name: self._lora_paths(name, stem)[0] for stem, c in stems if c.lora},
            triggers={c.name: trigger_of(c, stem) for stem, c in stems},
            all_files=[*models, *others],
        )

    def _stems(self, name: str) -> dict[str, Concept]:
        return {f"{name}_{stem}": concept for stem, concept in self._concepts.items()}

    def _lora_paths(self, name: str, stem: str) -> list[Path]:
        endings = [TENSORS, MARK] if self._lora_roots else []
        folders = zip_longest(self.folders(name), endings)
        return [folder / (stem + (ending or MARK + TENSORS)) for folder, ending in folders]


def save_anew(files: SetFiles) -> Saved:
    private, taken = files.keep_pictures(), files.taken_stems()
    for name in (name for name in numbered(files.name) if not files.is_taken(name, taken)):
        with saving("the concepts"), ExitStack() as undo:  # all or nothing
            if _made_folders(files.folders(name), undo):
                previews = files.previews(name, list(models := files.contents(name)))
                write_atomically(previews | models, sharing=files.earlier_loras())
                undo.pop_all()
                break
    return files.saved(name, list(models), [*private, *previews])


def find_again(files: SetFiles) -> Saved | None:
    """The very same set from an earlier save, with any files that it has lost written again.

    A preview that has changed stays, as model managers let people choose their own.
    """
    for name in filter(files.is_in, files.namesakes()):
        models, folders = files.contents(name), files.folders(name)
        present = [path for path in models if path.exists()]
        if not all(holds(path, models[path]) for path in present):
            continue
        if len(present) < len(models) and files.is_taken(name, files.taken_stems(but=folders)):
            continue
        private, previews = files.keep_pictures(), files.previews(name, list(models))
        if lost := {path: data for path, data in (previews | models).items() if not path.exists()}:
            with saving("the concepts"):
                for folder in folders:
                    folder.mkdir(parents=True, exist_ok=True)
                write_atomically(lost, sharing=present)
        return files.saved(name, list(models), [*private, *previews])
    return None


def _numbers(concepts: ConceptSet) -> Iterator[Tensor]:
    yield concepts.weights
    for concept in concepts.concepts:
        yield from concept.vectors.values()
        if concept.lora:
            yield from chain.from_iterable(concept.lora.layers.values())


def _file_stems(names: Sequence[str]) -> list[str]:
    """They differ even where names differ only in case or punctuation."""
    stems: dict[str, str] = {}
    for name in names:
        stem = next(each for each in numbered(safe_name(name)) if each.casefold() not in stems)
        stems[stem.casefold()] = stem
    return list(stems.values())


def _made_folders(folders: Sequence[Path], undo: ExitStack) -> bool:
    """False if one exists: `mkdir` lets only one of two savers have a name."""
    for folder in folders:
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            folder.mkdir()
        except FileExistsError:
            return False
        undo.callback(shutil.rmtree, folder, ignore_errors=True)
    return True
