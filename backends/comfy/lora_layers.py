"""The host's layers, by the names that LoRA files give them."""

import comfy.lora
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP
from torch import nn


def denoiser_layers(model: ModelPatcher) -> dict[str, nn.Module]:
    """Under every name that the stock Load LoRA takes. A layer's first is the one to save it by."""
    return _layers(model.model, comfy.lora.model_lora_keys_unet(model.model, {}))


def text_layers(clip: CLIP) -> dict[str, nn.Module]:
    encoders = clip.cond_stage_model
    return _layers(encoders, comfy.lora.model_lora_keys_clip(encoders, {}))


def _layers(network: nn.Module, keys: dict[str, object]) -> dict[str, nn.Module]:
    by_key = {f"{path}.weight": layer for path, layer in network.named_modules()}
    return {name: by_key[key] for name, key in keys.items() if key in by_key}
