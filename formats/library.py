"""Saved concepts: one folder for a set, and in it an embedding, a LoRA or both for each concept."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..kernels.concepts.concept import Concept, ConceptSet
from ..kernels.concepts.strength import with_strength
from ..kernels.errors import UserError
from . import concept_sets, embeddings, loras, set_loras
from .files import natural_key, one_word, relative_path, visible_files
from .model_metadata import EMBEDDING, stated_trigger
from .private_store import PrivateStore
from .set_folders import Places, Saved, SetFiles, find_again, save_anew

LORA = "lora:"  # before the path of a file in a loras folder


def save_concepts(
    concepts: ConceptSet,
    name: str,
    roots: Sequence[Path],
    other_roots: Sequence[Path] = (),
    lora_roots: Sequence[Path] = (),
    private: PrivateStore | None = None,
) -> Saved:
    """Save to a new folder in each of `roots`, under a name that no earlier work has.

    Hosts find an embedding by its file name alone, so that must be new in `other_roots` too. If the
    first root is a host's embeddings folder, give its `lora_roots`: the first gets the LoRAs.
    """
    places = Places(roots, other_roots, lora_roots)
    return save_anew(SetFiles(concepts, name, places, private or PrivateStore()))


def save_once(
    concepts: ConceptSet,
    name: str,
    roots: Sequence[Path],
    other_roots: Sequence[Path] = (),
    lora_roots: Sequence[Path] = (),
    private: PrivateStore | None = None,
) -> Saved:
    """As `save_concepts`, unless the very same set, names and all, is there under that name."""
    places = Places(roots, other_roots, lora_roots)
    files = SetFiles(concepts, name, places, private or PrivateStore())
    return find_again(files) or save_anew(files)


def list_saved(roots: Sequence[Path], lora_roots: Sequence[Path] = ()) -> dict[str, Path]:
    """Sets by the name that they were saved under, then single embeddings and LoRAs by path."""
    sets: dict[str, Path] = {}
    singles: dict[str, Path] = {}
    adapters: dict[str, Path] = {}
    for root in roots:
        for path in visible_files(root):
            relative = path.relative_to(root)
            if path.suffix == concept_sets.SUFFIX:
                label = relative.parent if relative.parent.name == path.stem else relative
                sets.setdefault(label.as_posix(), path)
            elif path.suffix.lower() in embeddings.SUFFIXES and not _is_sets_lora(path):
                singles.setdefault(relative.as_posix(), path)
    for root in lora_roots:
        for path in visible_files(root):
            if path.suffix.lower() in loras.SUFFIXES:
                adapters.setdefault(LORA + path.relative_to(root).as_posix(), path)
    kinds = sets, singles, adapters
    return {name: each[name] for each in kinds for name in sorted(each, key=natural_key)}


def find_saved(name: str, roots: Sequence[Path], lora_roots: Sequence[Path] = ()) -> Path:
    is_lora = name.startswith(LORA)
    saved = list_saved((), lora_roots) if is_lora else list_saved(roots)
    if (wanted := relative_path(name).as_posix()) not in saved:
        raise UserError(
            f"There is no LoRA '{name.removeprefix(LORA)}' in the loras folder."
            if is_lora
            else f"There is no concept set or embedding '{name}' in the embeddings folder."
        )
    return saved[wanted]


def load_concepts(
    path: Path,
    trigger: str = "",
    strength: float = 1.0,
    roots: Sequence[Path] = (),
    private: PrivateStore | None = None,
) -> ConceptSet:
    """A set's folder, its own file, one embedding or one LoRA. `strength` scales every LoRA.

    A single LoRA takes `trigger` in place of its own. One that reads `embedding:name` is looked
    for beside the LoRA, and then in `roots`.
    """
    if path.is_dir():
        sets = list(path.glob(f"[!.]*{concept_sets.SUFFIX}"))
        if len(sets) != 1:
            raise UserError(f"The folder '{path}' holds {len(sets)} concept sets. Name one file.")
        (path,) = sets
    if not path.is_file():
        raise UserError(f"There is no concept set, embedding or LoRA at '{path}'.")
    if path.suffix == concept_sets.SUFFIX:
        return with_strength(concept_sets.read_set(path, private or PrivateStore()), strength)
    if loras.is_lora(path):
        return with_strength(lora_concept(path, trigger, roots), strength)
    return embeddings.read_embedding(path)


def lora_concept(path: Path, typed: str, roots: Sequence[Path]) -> ConceptSet:
    """A set of one, named after the file."""
    file = loras.read_lora(path)
    trigger, vectors = typed.strip() or file.trigger, file.vectors
    if embedding := _embedding_for(path, trigger, roots):
        found = embeddings.read_embedding(embedding)
        if found.family != file.family:
            raise UserError(
                f"'{path.name}' is for {file.family}, and {trigger} for {found.family}."
            )
        vectors = found.concepts[0].vectors
    elif typed.strip():
        vectors = {}
    name, words = one_word(_stem(path)), "" if vectors else trigger
    concept = Concept(name, vectors, lora=file.lora, trigger=words)
    return ConceptSet.without_pictures(file.family, concept)


def files_read(
    path: Path, trigger: str, roots: Sequence[Path], private: PrivateStore
) -> list[Path]:
    """Those whose change would change what `load_concepts` gives."""
    with suppress(UserError):  # which loading will raise
        if path.suffix == concept_sets.SUFFIX:
            return [path, *concept_sets.private_files(path, private)]
        if loras.is_lora(path):
            embedding = _embedding_for(path, trigger.strip() or loras.read_trigger(path), roots)
            return [path, *filter(None, [embedding])]
    return [path]


def embedding_name(identity: str, roots: Sequence[Path], preferred: Sequence[str]) -> str | None:
    """What loads a concept after `embedding:`, from `preferred` or else from the newest set."""
    for label, file in _candidates(roots, preferred):
        for name, path in _embeddings_of(label, file).items():
            with suppress(UserError):
                if load_concepts(path).concepts[0].identity == identity:
                    return name
    return None


def saved_lora(
    identity: str, roots: Sequence[Path], preferred: Sequence[str]
) -> tuple[str, str] | None:
    """The stem of a concept's LoRA and its trigger, from where `embedding_name` would look."""
    for _, file in _candidates(roots, preferred):
        if file.suffix == concept_sets.SUFFIX:
            for path, metadata in set_loras.lora_files(file.parent, [identity]).items():
                return _stem(path), stated_trigger(metadata)
    return None


def _candidates(roots: Sequence[Path], preferred: Sequence[str]) -> list[tuple[str, Path]]:
    saved = list_saved(roots)
    sets = [label for label, path in saved.items() if path.suffix == concept_sets.SUFFIX]
    sets.sort(key=lambda label: saved[label].parent.stat().st_mtime_ns, reverse=True)
    return [(label, saved[label]) for label in (*preferred, *sets) if label in saved]


def _embeddings_of(label: str, path: Path) -> dict[str, Path]:
    if path.suffix != concept_sets.SUFFIX:
        return {label.rpartition(".")[0]: path}
    beside = (each for each in sorted(path.parent.glob("*.safetensors")) if not _is_sets_lora(each))
    return {each.stem: each for each in beside if each.name.startswith(f"{path.stem}_")}


def _is_sets_lora(path: Path) -> bool:
    return path.name.endswith(set_loras.ENDINGS)


def _stem(lora: Path) -> str:
    return lora.stem.removesuffix(set_loras.MARK)


def _embedding_for(lora: Path, trigger: str, roots: Sequence[Path]) -> Path | None:
    """The file that a trigger names, if it names one."""
    if EMBEDDING not in trigger:
        return None
    name = trigger.removeprefix(EMBEDDING)
    beside = ((path.name, path) for path in sorted(lora.parent.iterdir()))
    for label, path in (*beside, *list_saved(roots).items()):
        named = name in (label, label.rpartition(".")[0], path.name, path.stem)
        if named and path.suffix.lower() in embeddings.SUFFIXES and not loras.is_lora(path):
            return path
    raise UserError(
        f"The trigger of '{lora.name}' is '{trigger}', but there is no embedding '{name}'. Put the "
        "one that came with it in the embeddings folder, or type plain words as the trigger."
    )
