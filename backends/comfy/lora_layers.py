"""The host's layers, by the names that LoRA files give them."""

import comfy.model_base
import comfy.utils
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP
from torch import nn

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
    layers = weighted_layers(model.model.diffusion_model)
    return unet_names(
        ((in_diffusers.get(path, path), path, layer) for path, layer in layers),
        sdxl=isinstance(model.model, comfy.model_base.SDXL),
    )


def text_layers(clip: CLIP) -> dict[str, nn.Module]:
    return text_names({key: each.transformer for key, each in text_encoders(clip).items()})
