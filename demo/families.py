"""SD1, SD2 and SDXL with seeded random weights, tiny or at real size, from the host's classes."""

from typing import Any, Literal

import comfy.model_base
import comfy.sd
import comfy.supported_models
import torch

from ..kernels.diffusion.backend import Family
from .model import TOKEN_NORM, Checkpoint, assemble, blank_vae

CONFIGS = {
    "SD1": comfy.supported_models.SD15,
    "SD2": comfy.supported_models.SD20,
    "SDXL": comfy.supported_models.SDXL,
}
COMMON = {
    "image_size": 32,
    "in_channels": 4,
    "out_channels": 4,
    "use_spatial_transformer": True,
    "legacy": False,
}
FOUR_LEVELS = {
    "channel_mult": [1, 2, 4, 4],
    "num_res_blocks": [2] * 4,
    "transformer_depth": [1] * 6 + [0] * 2,
    "transformer_depth_middle": 1,
    "transformer_depth_output": [1] * 9 + [0] * 3,
}
REAL: dict[Family, dict[str, Any]] = {
    "SD1": FOUR_LEVELS,
    "SD2": FOUR_LEVELS,
    "SDXL": {
        "channel_mult": [1, 2, 4],
        "num_res_blocks": [2] * 3,
        "transformer_depth_middle": 10,
        "transformer_depth_output": [0] * 3 + [2] * 3 + [10] * 3,
        "num_classes": "sequential",
    },
}
TINY = {
    "model_channels": 64,
    "channel_mult": [1, 1],
    "num_res_blocks": [1, 1],
    "transformer_depth": [1, 1],
    "transformer_depth_middle": 1,
    "transformer_depth_output": [1] * 4,
}
ONE_BLOCK = {
    "channel_mult": [1],
    "num_res_blocks": [1],
    "transformer_depth": [1],
    "transformer_depth_middle": -1,
    "transformer_depth_output": [0, 0],
}
TINY_WIDTHS: dict[Family, dict[str, int]] = {
    "SD1": {"l": 32},
    "SD2": {"h": 40},
    "SDXL": {"l": 32, "g": 48},
}
TINY_TEXT = {"intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 3}
REAL_VAE = {"ch": 128, "ch_mult": [1, 2, 4, 4], "num_res_blocks": 2}
TINY_VAE = {"ch_mult": [1] * 4, "num_res_blocks": 1}
SIZE_CONDITIONING = 6 * 256  # the width of what SDXL appends to the pooled vector


@torch.inference_mode()
def random_checkpoint(family: Family, **options: Any) -> Checkpoint:
    """Built in inference mode, as a loader node would. The options are `unfilled_checkpoint`'s."""
    model, clip, vae = checkpoint = unfilled_checkpoint(family, **options)
    networks = model.model.diffusion_model, clip.cond_stage_model, vae.first_stage_model
    for seed, network in enumerate(networks):
        randomise(network, seed)
    return checkpoint


def unfilled_checkpoint(
    family: Family,
    *,
    size: Literal["tiny", "loadable", "real"] = "tiny",
    v_prediction: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Checkpoint:
    """Its weights are never written, so even at real size it takes next to no memory.

    `loadable` has the smallest UNet that the stock Load Checkpoint takes for SD1.
    """
    unet = COMMON | CONFIGS[family].unet_config | REAL[family]
    text: dict[str, Any] = {"dtype": dtype}
    if size == "loadable":
        unet |= ONE_BLOCK
    elif size == "tiny":
        widths = TINY_WIDTHS[family]
        unet |= TINY | {"context_dim": sum(widths.values())}
        if family == "SDXL":
            unet["adm_in_channels"] = widths["g"] + SIZE_CONDITIONING
        for key, width in widths.items():
            text[f"clip_{key}_model_config"] = TINY_TEXT | {"hidden_size": width}
    config = CONFIGS[family](unet)
    if v_prediction:
        config.model_type = lambda *_: comfy.model_base.ModelType.V_PREDICTION
    model, clip = assemble(config, dtype, text)
    return Checkpoint(model, clip, blank_vae(**(TINY_VAE if size == "tiny" else REAL_VAE)))


def randomise(network: torch.nn.Module, seed: int) -> None:
    """Weights that keep activations near unit scale, and token vectors of the usual norm."""
    generator = torch.Generator().manual_seed(seed)
    for name, weight in network.named_parameters():
        values = torch.randn(weight.shape, generator=generator)
        if weight.ndim > 1:
            values *= (TOKEN_NORM if "embedding" in name else 0.7) / weight[0].numel() ** 0.5
        else:
            values = 0.05 * values + name.endswith("weight")
        weight.copy_(values)
