"""A tiny Z-Image, built from ComfyUI's own transformer, Qwen3 and VAE classes."""

from pathlib import Path
from typing import Any

import comfy.model_patcher
import comfy.ops
import comfy.sd
import comfy.supported_models
import torch
from comfy.ldm.models.autoencoder import AutoencoderKL
from comfy.ldm.modules.diffusionmodules.mmdit import TimestepEmbedder
from safetensors.torch import load_file

from .garments import RESOLUTION
from .model import AUTOENCODER, Checkpoint, assemble

WEIGHTS = Path(__file__).parent / "weights" / "flow.safetensors"
CHANNELS, WIDTH, TEXT_WIDTH = 16, 128, 64
TEXT = {
    "hidden_size": TEXT_WIDTH,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
}
TRANSFORMER: dict[str, Any] = {
    "image_model": "lumina2",
    "z_image_modulation": True,
    "patch_size": 2,
    "in_channels": CHANNELS,
    "dim": WIDTH,
    "cap_feat_dim": TEXT_WIDTH,
    "n_layers": 3,
    "n_refiner_layers": 1,
    "n_heads": 4,
    "n_kv_heads": 4,
    "qk_norm": True,
    "ffn_dim_multiplier": 2,
    "axes_dims": [8, 12, 12],
    "rope_theta": 64.0,
    "time_scale": 20.0,
    "pad_tokens_multiple": 8,
}
TOKEN_TABLE = "text.embed_tokens.weight"


def blank_vae() -> comfy.sd.VAE:
    params = {"embed_dim": CHANNELS, "ddconfig": AUTOENCODER | {"z_channels": CHANNELS}}
    vae = comfy.sd.VAE(
        AutoencoderKL(**params).state_dict(), config={"params": params}, dtype=torch.float32
    )
    vae.latent_channels = CHANNELS  # the host reads it only from files that it detects
    return vae


def blank_checkpoint(dtype: torch.dtype = torch.float32) -> Checkpoint:
    """The flow demo model before training. `dtype` is the transformer's."""
    config = comfy.supported_models.ZImage(TRANSFORMER)
    text = {"qwen3_4b_model_config": TEXT, "dtype": torch.float32}
    model, clip = assemble(config, dtype, text)
    transformer = model.model.diffusion_model
    # The host's time embedding is always 256 wide, which fits no narrower transformer.
    transformer.t_embedder = TimestepEmbedder(
        WIDTH, dtype=dtype, operations=comfy.ops.disable_weight_init
    )
    transformer.norm_final = None  # unused, and only older hosts have it
    model.set_attachments("resolution", RESOLUTION)
    return Checkpoint(model, clip, blank_vae())


def networks(checkpoint: Checkpoint) -> torch.nn.ModuleDict:
    """The checkpoint's torch modules, under the prefixes that the weights file uses."""
    return torch.nn.ModuleDict(
        {
            "transformer": checkpoint.model.model.diffusion_model,
            "text": checkpoint.clip.cond_stage_model.qwen3_4b.transformer.model,
            "vae": checkpoint.vae.first_stage_model,
        }
    )


def token_table(modules: torch.nn.ModuleDict) -> torch.Tensor:
    """Seeded signs. They are too many to store, and integers come out the same everywhere."""
    shape = modules.get_parameter(TOKEN_TABLE).shape
    return torch.randint(2, shape, generator=torch.Generator().manual_seed(0)).float() * 2 - 1


def load_checkpoint(dtype: torch.dtype = torch.float32) -> Checkpoint:
    """The trained flow demo model."""
    checkpoint = blank_checkpoint(dtype)
    modules = networks(checkpoint)
    modules.load_state_dict(load_file(WEIGHTS) | {TOKEN_TABLE: token_table(modules)})
    checkpoint.model.cached_patcher_init = _load_model, (dtype,)
    return checkpoint


def _load_model(dtype: torch.dtype, **_: Any) -> comfy.model_patcher.ModelPatcher:
    """Newer hosts call this for a copy of the weights, as their Train LoRA does."""
    return load_checkpoint(dtype).model
