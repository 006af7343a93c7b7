"""The host's layers, by the names that LoRA files give them."""

import comfy.lora
import comfy.model_base
import comfy.utils
import torch
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP
from torch import nn

from ..lora_hooks import FusedPart, Layers
from ..lora_names import text_names, unet_names, weighted_layers
from .text import text_encoders


def denoiser_layers(model: ModelPatcher) -> dict[str, nn.Module]:
    """A layer's first name is the one to save it by."""
    weights = comfy.utils.unet_to_diffusers(model.model.model_config.unet_config)
    in_diffusers = {
        original.removesuffix(".weight"): theirs.removesuffix(".weight")
        for theirs, original in weights.items()
        if not theirs.startswith("class_embedding")  # a second name for SDXL's `add_embedding`
    }
    layers = dict(weighted_layers(model.model.diffusion_model))
    own = unet_names(
        ((in_diffusers.get(path, path), path, layer) for path, layer in layers.items()),
        sdxl=isinstance(model.model, comfy.model_base.SDXL),
    )
    return own if weights else own | _as_load_lora_names(model, layers)


@torch.inference_mode()  # in which the weights were made, whose state the host lists
def _as_load_lora_names(model: ModelPatcher, layers: Layers) -> dict[str, nn.Module]:
    """Other trainers spell a transformer's layers in many ways, all of which the host lists."""
    weights = {f"diffusion_model.{path}.weight": layer for path, layer in layers.items()}
    names: dict[str, nn.Module] = {}
    for name, target in comfy.lora.model_lora_keys_unet(model.model, {}).items():
        match target:
            case str(key) if key in weights:
                names[name] = weights[key]
            case (key, (0, start, length)) if key in weights:
                names[name] = FusedPart(weights[key], start, length)
    return names


def text_layers(clip: CLIP) -> dict[str, nn.Module]:
    return text_names({key: each.transformer for key, each in text_encoders(clip).items()})
