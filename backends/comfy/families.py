"""Which base model a MODEL or a CLIP is, and what is special about each flow model."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP

from ...kernels.concepts.concept import ConceptSet
from ...kernels.diffusion.backend import Family, Sampling
from ...kernels.errors import UserError
from .text import text_widths

# The host's class for each, and the text encoders that its CLIP holds.
STABLE_DIFFUSIONS = {
    "SD1": ("SD15", {"clip_l"}),
    "SD2": ("SD20", {"clip_h"}),
    "SDXL": ("SDXL", {"clip_l", "clip_g"}),
}
UNDISTILLED_FILES = re.compile(r"(?<![a-z])(de|un)[-_ ]?(turbo|distill)")
SUPPORTED = (
    "Use an SD1.x, SD2.x or SDXL checkpoint, or a text-to-image flow model such as Z-Image, "
    "Krea 2, Qwen-Image, Flux or Anima."
)


@dataclass(frozen=True)
class FlowFamily:
    """The defaults serve a model that is not listed."""

    name: Family
    config: str = ""  # the host's class for it
    clip_class: str = ""
    encoder: str = ""  # the one that such a CLIP holds
    clip_type: str = ""  # in Load CLIP
    sampling: Sampling = Sampling(20, 4.0)  # noqa: RUF009, as it is frozen
    few_steps: int = 8  # of its distilled version, which only a file's name tells apart
    distilled_files: str = "turbo|schnell|lightning|distill"
    adds_in_place: bool = True  # its blocks may do `x += ...`
    matches: Callable[[Mapping[str, Any]], bool] = lambda _config: True

    def sampling_for(self, model: ModelPatcher) -> Sampling:
        if model.model.model_config.unet_config.get("guidance_embed"):
            return replace(self.sampling, embedded=True)
        name = file_name(model)
        distilled = re.search(self.distilled_files, name) and not UNDISTILLED_FILES.search(name)
        return Sampling(self.few_steps, 1.0) if distilled else self.sampling


_FLUX_1 = FlowFamily("Flux.1", "Flux", "FluxClipModel", "t5xxl", "flux", Sampling(20, 3.5))
_FLUX_2 = FlowFamily("Flux.2", "Flux2", "Flux2TEModel", "mistral3_24b", "flux2")
_KLEIN = replace(_FLUX_2, sampling=Sampling(20, 5.0), few_steps=4, distilled_files="^(?!.*base).+")
FLOW_FAMILIES = (
    FlowFamily(
        "Z-Image",
        "ZImage",
        "ZImageTEModel",
        "qwen3_4b",
        "lumina2",
        Sampling(25, 4.0),
        adds_in_place=False,
    ),
    FlowFamily(
        "Krea 2",
        "Krea2",
        "Krea2TEModel",
        "qwen3vl_4b",
        "krea2",
        Sampling(28, 4.5),
        adds_in_place=False,
    ),
    FlowFamily(
        "Qwen-Image",
        "QwenImage",
        "QwenImageTEModel",
        "qwen25_7b",
        "qwen_image",
        adds_in_place=False,
    ),
    FlowFamily(
        "Anima",
        "Anima",
        "AnimaTEModel",
        "qwen3_06b",
        "stable_diffusion",
        Sampling(30, 4.0),
        adds_in_place=False,
    ),
    replace(_FLUX_2, matches=lambda config: config["guidance_embed"]),
    replace(
        _KLEIN,
        name="Flux.2 Klein 9B",
        encoder="qwen3_8b",
        matches=lambda config: config["hidden_size"] == 4096,
    ),
    replace(_KLEIN, name="Flux.2 Klein 4B", encoder="qwen3_4b"),
    replace(_FLUX_1, config="FluxSchnell", sampling=Sampling(4, 1.0), few_steps=4),
    _FLUX_1,
)


def flow_family(model: ModelPatcher) -> FlowFamily:
    config = model.model.model_config
    for family in FLOW_FAMILIES:
        if family.config in _classes(config) and family.matches(config.unet_config):
            return family
    return FlowFamily(type(config).__name__)


def family_of(model: ModelPatcher) -> Family:
    """Of any model. One that is not listed goes by the host's name for it."""
    classes = _classes(model.model.model_config)
    stable = (name for name, (config, _) in STABLE_DIFFUSIONS.items() if config in classes)
    return next(stable, flow_family(model).name)


def text_family(clip: CLIP) -> Family:
    """Of any CLIP: the family that it was loaded for, or else the name of its class."""
    classes, held = _classes(clip.cond_stage_model), dict(clip.cond_stage_model.named_children())
    names = [name for name, (_, encoders) in STABLE_DIFFUSIONS.items() if encoders == held.keys()]
    names += [f.name for f in FLOW_FAMILIES if f.clip_class in classes and f.encoder in held]
    return next(iter(names), classes[0].rstrip("_"))


def is_listed(family: Family) -> bool:
    return family in STABLE_DIFFUSIONS or any(each.name == family for each in FLOW_FAMILIES)


def check_concepts(concepts: ConceptSet, clip: CLIP) -> None:
    """Refuse another base model, as far as its CLIP tells."""
    names = {concepts.family, family := text_family(clip)}
    if all(map(is_listed, names)) or names & STABLE_DIFFUSIONS.keys():
        concepts.check_fits(family, text_widths(clip))


def file_name(model: ModelPatcher) -> str:
    """In lower case, or empty where the host does not keep it."""
    _, arguments, *_ = getattr(model, "cached_patcher_init", None) or (None, ())
    return next(
        (PurePath(each).name.lower() for each in arguments[:1] if isinstance(each, str)), ""
    )


def unsupported(model: ModelPatcher, use: str = "") -> UserError:
    kind = type(model.model.model_config).__name__
    return UserError(f"This model ({kind}{use}) is not supported. {SUPPORTED}")


def _classes(instance: object) -> list[str]:
    return [each.__name__ for each in type(instance).__mro__]
