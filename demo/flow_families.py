"""The flow models with seeded random weights, tiny or at real size, from the host's classes."""

from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any, Literal

import comfy.ldm.wan.vae
import comfy.model_management
import comfy.model_patcher
import comfy.ops
import comfy.sd
import comfy.sd1_clip
import comfy.supported_models
import comfy.text_encoders.flux
import torch
from comfy.ldm.flux.model import FluxParams
from comfy.supported_models_base import ClipTarget

from ..backends.patching import replaced
from .families import randomise
from .model import AUTOENCODER, Checkpoint

WIDTH = 32  # of a tiny text encoder
TINY_LLM = {
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "vocab_size": 151936,
}
TINY_TEXT = {
    "clip_l": {
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
    },
    "t5xxl": {"d_model": WIDTH, "d_ff": WIDTH, "d_kv": 16, "num_heads": 2, "num_layers": 2},
}
TINY_WAN_VAE = {"dim": 4, "z_dim": 16, "num_res_blocks": 1, "temperal_downsample": [0, 1, 1]}


@dataclass(frozen=True)
class Build:
    config: str  # in `comfy.supported_models`
    denoiser: dict[str, Any]  # at real size, as the host detects it
    tiny: dict[str, Any]
    text: tuple[str, str, str]  # a module of `comfy.text_encoders`, its tokenizer and its encoder
    text_layers: dict[str, int] = field(default_factory=dict)  # as many as the denoiser taps


FLUX = {
    "image_model": "flux",
    "in_channels": 16,
    "out_channels": 16,
    "vec_in_dim": 768,
    "context_in_dim": 4096,
    "hidden_size": 3072,
    "mlp_ratio": 4.0,
    "num_heads": 24,
    "depth": 19,
    "depth_single_blocks": 38,
    "axes_dim": [16, 56, 56],
    "theta": 10000,
    "patch_size": 2,
    "qkv_bias": True,
    "guidance_embed": True,
    "txt_ids_dims": [],
}
FLUX_2 = FLUX | {
    "image_model": "flux2",
    "in_channels": 128,
    "out_channels": 128,
    "vec_in_dim": None,
    "context_in_dim": 15360,
    "hidden_size": 6144,
    "mlp_ratio": 3.0,
    "num_heads": 48,
    "depth": 8,
    "depth_single_blocks": 48,
    "axes_dim": [32] * 4,
    "theta": 2000,
    "patch_size": 1,
    "qkv_bias": False,
    "ops_bias": False,
    "global_modulation": True,
    "mlp_silu_act": True,
    "txt_ids_dims": [3],
}
KLEIN = FLUX_2 | {
    "context_in_dim": 7680,
    "hidden_size": 3072,
    "num_heads": 24,
    "depth": 5,
    "depth_single_blocks": 20,
    "guidance_embed": False,
}
TINY_FLUX = {"hidden_size": 64, "num_heads": 2, "depth": 1, "depth_single_blocks": 1}
TINY_FLUX_2 = TINY_FLUX | {"context_in_dim": 3 * WIDTH, "axes_dim": [8] * 4}
BUILDS = {
    "Z-Image": Build(
        "ZImage",
        {
            "image_model": "lumina2",
            "patch_size": 2,
            "in_channels": 16,
            "dim": 3840,
            "cap_feat_dim": 2560,
            "n_layers": 30,
            "n_refiner_layers": 2,
            "n_heads": 30,
            "n_kv_heads": 30,
            "qk_norm": True,
            "axes_dims": [32, 48, 48],
            "axes_lens": [1536, 512, 512],
            "rope_theta": 256.0,
            "ffn_dim_multiplier": 8 / 3,
            "z_image_modulation": True,
            "time_scale": 1000.0,
            "pad_tokens_multiple": 32,
        },
        {
            "dim": 256,
            "cap_feat_dim": WIDTH,
            "n_layers": 1,
            "n_refiner_layers": 1,
            "n_heads": 8,
            "n_kv_heads": 8,
            "axes_dims": [8, 12, 12],
            "ffn_dim_multiplier": 1.0,
        },
        ("z_image", "ZImageTokenizer", "te"),
        {"qwen3_4b": 3},
    ),
    "Krea 2": Build(
        "Krea2",
        {"image_model": "krea2", "txtlayers": 12, "txtdim": 2560},
        {
            "features": 64,
            "tdim": 32,
            "txtdim": WIDTH,
            "heads": 2,
            "kvheads": 1,
            "layers": 2,
            "txtheads": 2,
            "txtkvheads": 2,
        },
        ("krea2", "Krea2Tokenizer", "te"),
        {"qwen3vl_4b": 36},
    ),
    "Qwen-Image": Build(
        "QwenImage",
        {"image_model": "qwen_image"},
        {
            "num_layers": 2,
            "attention_head_dim": 32,
            "num_attention_heads": 2,
            "joint_attention_dim": WIDTH,
            "axes_dims_rope": (8, 12, 12),
        },
        ("qwen_image", "QwenImageTokenizer", "te"),
        {"qwen25_7b": 2},
    ),
    "Flux.2": Build(
        "Flux2", FLUX_2, TINY_FLUX_2, ("flux", "Flux2Tokenizer", "flux2_te"), {"mistral3_24b": 31}
    ),
    "Flux.2 Klein": Build(
        "Flux2", KLEIN, TINY_FLUX_2, ("flux", "KleinTokenizer", "klein_te"), {"qwen3_4b": 28}
    ),
    "Flux.1": Build(
        "Flux",
        FLUX,
        TINY_FLUX | {"vec_in_dim": WIDTH, "context_in_dim": WIDTH, "axes_dim": [8, 12, 12]},
        ("flux", "FluxTokenizer", "flux_clip"),
    ),
    "Anima": Build(
        "Anima",
        {
            "image_model": "anima",
            "max_img_h": 240,
            "max_img_w": 240,
            "max_frames": 128,
            "in_channels": 16,
            "out_channels": 16,
            "patch_spatial": 2,
            "patch_temporal": 1,
            "model_channels": 2048,
            "num_blocks": 28,
            "num_heads": 16,
            "crossattn_emb_channels": 1024,
            "pos_emb_cls": "rope3d",
            "use_adaln_lora": True,
            "adaln_lora_dim": 256,
            "rope_h_extrapolation_ratio": 4.0,
            "rope_w_extrapolation_ratio": 4.0,
            "rope_enable_fps_modulation": False,
        },
        {
            "model_channels": 64,
            "num_blocks": 2,
            "num_heads": 2,
            "crossattn_emb_channels": WIDTH,
            "adaln_lora_dim": 16,
        },
        ("anima", "AnimaTokenizer", "te"),
        {"qwen3_06b": 2},
    ),
}
FLOW_FAMILIES = list(BUILDS)


def in_host(family: str) -> bool:
    """Older hosts lack some."""
    config, (module, tokenizer, _) = BUILDS[family].config, BUILDS[family].text
    return hasattr(comfy.supported_models, config) and hasattr(_text_module(module), tokenizer)


@torch.inference_mode()
def random_flow_checkpoint(family: str, **options: Any) -> Checkpoint:
    """Built in inference mode, as a loader node would. The options are `unfilled_flow_model`'s."""
    model = unfilled_flow_model(family, **options)
    randomise(model.model.diffusion_model, seed=0)
    return Checkpoint(
        model, *_random_clip_and_vae(family, comfy.model_management.get_torch_device())
    )


def unfilled_flow_model(
    family: str,
    *,
    size: Literal["tiny", "real"] = "tiny",
    dtype: torch.dtype = torch.float32,
    compute_dtype: torch.dtype | None = None,
    operations: type | None = None,
) -> comfy.model_patcher.ModelPatcher:
    """Its weights are never written, so even at real size it takes next to no memory."""
    build = BUILDS[family]
    sizes = build.denoiser | (build.tiny if size == "tiny" else {})
    if "txt_ids_dims" not in FluxParams.__annotations__:  # older hosts work it out
        sizes.pop("txt_ids_dims", None)
    config = getattr(comfy.supported_models, build.config)(sizes)
    config.set_inference_dtype(dtype, compute_dtype)
    config.custom_operations = operations
    model = config.get_model({})
    if adapter := size == "tiny" and getattr(model.diffusion_model, "llm_adapter", None):
        operations = operations or comfy.ops.pick_operations(dtype, compute_dtype)
        smaller = type(adapter)(WIDTH, WIDTH, WIDTH, 1, 2, dtype=dtype, operations=operations)
        model.diffusion_model.llm_adapter = smaller  # Anima's, whose size no config sets
    return comfy.model_patcher.ModelPatcher(
        model,
        load_device=comfy.model_management.get_torch_device(),
        offload_device=comfy.model_management.unet_offload_device(),
    )


def unfilled_flow_clip(
    family: str, size: Literal["tiny", "wide", "real"] = "tiny"
) -> comfy.sd.CLIP:
    """`wide` is tiny in all but its width, so that a denoiser of real size reads it."""
    build = BUILDS[family]
    module, tokenizer, encoder = build.text
    options: dict[str, Any] = {"dtype": torch.float32 if size == "tiny" else torch.bfloat16}
    llms = {name: TINY_LLM | {"num_hidden_layers": n} for name, n in build.text_layers.items()}
    for name, own in (llms or TINY_TEXT).items() if size != "real" else ():
        kept = {
            k: v for k, v in own.items() if size == "tiny" or k not in ("hidden_size", "d_model")
        }
        options[f"{name}_model_config"] = kept
    target = ClipTarget(
        lambda **_: _tokenizer(module, tokenizer), getattr(_text_module(module), encoder)()
    )
    clip = comfy.sd.CLIP(target, model_options=options)
    for layer in list(clip.cond_stage_model.modules()):
        if size != "real" and hasattr(layer, "visual"):  # it reads only pictures, and is large
            del layer.visual
    clip.patcher.size = 0  # has the host measure it again
    return clip


def tiny_vae(family: str) -> comfy.sd.VAE:
    """The host takes it for the real one, whose layout it has."""
    latents = getattr(comfy.supported_models, BUILDS[family].config).latent_format
    sizes: dict[str, Any]
    if latents.latent_dimensions == 3:
        owner, name, sizes = comfy.ldm.wan.vae, "WanVAE", TINY_WAN_VAE
    else:
        packed = latents.latent_channels > 16  # Flux.2's has four places of 32 channels in one
        channels = {"z_channels": 32 if packed else 16, "batch_norm_latent": packed}
        owner, name = comfy.sd, "AutoencoderKL"
        sizes = {"embed_dim": channels["z_channels"], "ddconfig": AUTOENCODER | channels}
    network = getattr(owner, name)(**sizes)
    with replaced(owner, name, lambda **_: network):
        return comfy.sd.VAE(network.state_dict(), dtype=torch.float32)


@cache
def _random_clip_and_vae(family: str, _device: torch.device) -> tuple[comfy.sd.CLIP, comfy.sd.VAE]:
    clip, vae = unfilled_flow_clip(family), tiny_vae(family)
    randomise(clip.cond_stage_model, seed=1)
    randomise(vae.first_stage_model, seed=2)
    return clip, vae


@cache
def _tokenizer(module: str, name: str) -> Any:
    """Mistral's vocabulary comes only inside its weights file, so Qwen's stands in for it."""
    qwens = _text_module("z_image").Qwen3Tokenizer
    with replaced(comfy.text_encoders.flux, "Mistral3Tokenizer", qwens):
        return getattr(_text_module(module), name)()


def _text_module(name: str) -> Any:
    return import_module(f"comfy.text_encoders.{name}")
