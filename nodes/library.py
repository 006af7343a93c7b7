"""The saved concepts of this ComfyUI."""

from ..backends.comfy.folders import embedding_roots, kept_folder, lora_roots
from ..formats.library import LORA, find_saved, load_concepts, lora_concept
from ..formats.private_store import PrivateStore
from ..kernels.concepts.concept import ConceptSet
from ..kernels.concepts.strength import with_strength


def private_store() -> PrivateStore:
    """With ComfyUI's own data, which a portable copy or a container's volume takes along."""
    return PrivateStore(kept_folder("private"))


def load_saved(name: str, trigger: str = "", strength: float = 1.0) -> ConceptSet:
    """By its name in the list of Load Concepts."""
    path = find_saved(name, embedding_roots(), lora_roots())
    if name.startswith(LORA):  # so that a damaged one is not called an embedding
        return with_strength(lora_concept(path, trigger, embedding_roots()), strength)
    return load_concepts(path, trigger, strength, embedding_roots(), private_store())
