"""LoRAs with seeded random factors."""

import torch
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP

from ..backends.comfy.lora_layers import denoiser_layers, text_layers
from ..backends.lora_hooks import FusedPart, weight_shape
from ..kernels.diffusion.lora import Factors, Lora


def random_lora(
    model: ModelPatcher,
    clip: CLIP | None = None,
    seed: int = 0,
    rank: int = 2,
    size: float = 0.2,
    within: str = "",
) -> Lora:
    """On every layer that has `within` in its name. `size` is the change to unit inputs."""
    layers = denoiser_layers(model) | (text_layers(clip) if clip else {})
    whole = [(name, layer) for name, layer in layers.items() if not isinstance(layer, FusedPart)]
    names = {layer: name for name, layer in reversed(whole) if within in name}
    generator, factors = torch.Generator().manual_seed(seed), {}
    for layer, name in names.items():
        outputs, *inputs = weight_shape(layer)
        down = torch.randn(rank, *inputs, generator=generator)
        up = torch.randn(outputs, rank, generator=generator)
        factors[name] = Factors(down / down[0].numel() ** 0.5, size * up / rank**0.5)
    return Lora(factors)
