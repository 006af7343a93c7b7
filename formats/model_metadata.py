"""What other programs show of an embedding or a LoRA: its metadata and its preview.

The `modelspec` keys are those of Stability AI's model specification, and the `ss` keys kohya's.
"""

import io
import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from PIL import Image
from torch import Tensor

from ..kernels.concepts.concept import Concept
from ..kernels.concepts.prompts import PLACE, templates_of
from ..kernels.diffusion.backend import Family
from ..kernels.diffusion.lora import Lora
from .embeddings import KEYS

PREVIEW_SUFFIX = ".preview.png"  # A1111 would read any other PNG as an embedding
EMBEDDING = "embedding:"
TRIGGER, ARCHITECTURE = "modelspec.trigger_phrase", "modelspec.architecture"
BASE_MODEL, TAGS = "ss_base_model_version", "ss_tag_frequency"
IDENTITY, OWN_FAMILY = "concept_discovery_identity", "concept_discovery_base_model"
FAMILY = re.compile(r"\w[\w .-]{0,63}")
# In the specification, by kohya, and the side of its pictures. Others go by their own names.
MODELS: Mapping[Family, tuple[str, str, int]] = {
    "SD1": ("stable-diffusion-v1", "sd_v1", 512),
    "SD2": ("stable-diffusion-v2-512", "sd_v2", 512),
    "SDXL": ("stable-diffusion-xl-v1-base", "sdxl_base_v1-0", 1024),
    "Flux.1": ("flux-1-dev", "flux1", 1024),
}
SD2_LARGE, SD2_LARGE_SIDE = "stable-diffusion-v2-768-v", 768

Metadata = Mapping[str, str]


def trigger_of(concept: Concept, stem: str) -> str:
    """What stands for it in a plain prompt, once it is saved under that stem."""
    return EMBEDDING + stem if concept.vectors else concept.trigger


def embedding_metadata(family: Family, concept: Concept, stem: str) -> Metadata:
    needs = f"Load the LoRA {stem} with it. " if concept.lora else ""
    return _common(family, concept, stem, "textual-inversion", stem, needs)


def lora_metadata(family: Family, concept: Concept, lora: Lora, stem: str) -> Metadata:
    """A LoRA that needs no embedding holds no name, so that it is the same file under any."""
    trigger = trigger_of(concept, stem)
    title = stem if concept.vectors else f"{trigger} {concept.identity}".strip()
    needs = f"It needs the embedding {stem}. " if concept.vectors else ""
    rank = str(max(len(factors.down) for factors in lora.layers.values()))
    return {
        **_common(family, concept, stem, "lora", title, needs),
        "ss_network_module": "networks.lora",
        "ss_network_dim": rank,
        "ss_network_alpha": rank,
        # Managers offer these tags as trigger words. The captions' own words are private.
        TAGS: json.dumps({concept.role: {trigger: 1} if trigger else {}}),
    }


def preview_bytes(sample: Tensor) -> bytes:
    Image.fromarray(sample.movedim(0, -1).numpy()).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def stated_flow_family(metadata: Metadata) -> Family | None:
    """Of a LoRA that was saved here. Its layers are named as ComfyUI has them."""
    return family if FAMILY.fullmatch(family := metadata.get(OWN_FAMILY, "")) else None


def stated_family(metadata: Metadata) -> Family | None:
    for family, (architecture, base_model, _) in MODELS.items():
        if family not in KEYS:
            continue
        by_spec = metadata.get(ARCHITECTURE, "").startswith(architecture.removesuffix("-512"))
        if by_spec or metadata.get(BASE_MODEL, "").startswith(base_model.partition("_base")[0]):
            return family
    return "SD2" if metadata.get("ss_v2") == "True" else None


def stated_trigger(metadata: Metadata) -> str:
    """Its trigger phrase, or else the first tag that every training picture had."""
    if TRIGGER in metadata:
        return metadata[TRIGGER].strip()
    with suppress(LookupError, ValueError, TypeError, AttributeError, RecursionError):
        counts: Counter[str] = Counter()
        for tags in json.loads(metadata[TAGS]).values():
            for tag, times in tags.items():
                counts[tag.strip()] += times
        folders = json.loads(metadata["ss_dataset_dirs"]).values()
        pictures = sum(folder["img_count"] for folder in folders)
        return next((tag for tag, times in counts.items() if tag and times >= pictures), "")
    return ""


def _common(
    family: Family, concept: Concept, stem: str, kind: str, title: str, needs: str
) -> Metadata:
    architecture, base_model, side = MODELS.get(family, (family, family, 1024))
    side, trigger = concept.resolution or side, trigger_of(concept, stem)
    prompt = templates_of(concept)[0].replace(PLACE, trigger)
    if family == "SD2" and side >= SD2_LARGE_SIDE:
        architecture = SD2_LARGE
    return {
        "modelspec.sai_model_spec": "1.0.1",
        ARCHITECTURE: f"{architecture}/{kind}",
        "modelspec.implementation": "sgm",
        "modelspec.title": title,
        "modelspec.resolution": f"{side}x{side}",
        TRIGGER: trigger,
        "modelspec.usage_hint": f"{needs}Prompt: {prompt}",
        BASE_MODEL: base_model,
        "ss_v2": str(family == "SD2"),
        IDENTITY: concept.identity,
        **({} if family in KEYS else {"modelspec.implementation": "ComfyUI", OWN_FAMILY: family}),
    }
