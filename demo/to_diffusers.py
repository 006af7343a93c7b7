"""The same weights as a diffusers pipeline, so that each library can check the other."""

from pathlib import Path
from typing import Any

import comfy.model_sampling
import comfy.utils
import diffusers
import torch
import transformers
from accelerate import init_empty_weights
from comfy.ldm.modules.attention import BasicTransformerBlock
from diffusers.loaders.single_file_utils import convert_ldm_vae_checkpoint

from ..backends.comfy.families import text_family
from ..backends.comfy.gradients import alias
from ..backends.comfy.text import text_encoders
from .model import Checkpoint


@torch.inference_mode(False)
def to_diffusers(checkpoint: Checkpoint, resolution: int = 64) -> Any:
    """It shares memory with the checkpoint.

    No config of diffusers' describes the trained demo model, so that one cannot be saved.
    """
    family = text_family(checkpoint.clip)
    sampling = checkpoint.model.get_model_object("model_sampling")
    v = isinstance(sampling, comfy.model_sampling.V_PREDICTION)
    parts = {
        "unet": _unet(checkpoint, resolution),
        "vae": _vae(checkpoint),
        "scheduler": diffusers.DDIMScheduler(
            beta_start=0.00085,
            beta_end=0.012,
            beta_schedule="scaled_linear",
            clip_sample=False,
            steps_offset=1,
            prediction_type="v_prediction" if v else "epsilon",
        ),
    }
    for suffix, (key, encoder) in zip(
        ("", "_2"), text_encoders(checkpoint.clip).items(), strict=False
    ):
        folder = getattr(checkpoint.clip.tokenizer, f"clip_{key}").tokenizer.name_or_path
        padding = "<|endoftext|>" if key == "l" else "!"
        parts[f"text_encoder{suffix}"] = _text_encoder(key, encoder.transformer)
        parts[f"tokenizer{suffix}"] = transformers.CLIPTokenizer.from_pretrained(
            folder, pad_token=padding, model_max_length=77
        )
    if family == "SDXL":
        return diffusers.StableDiffusionXLPipeline(**parts)
    return diffusers.StableDiffusionPipeline(
        **parts, safety_checker=None, feature_extractor=None, requires_safety_checker=False
    )


def save_layout(pipeline: Any, folder: Path) -> None:
    """All but the weights, which is what diffusers needs beside a checkpoint file."""
    pipeline.save_config(folder)
    for name, part in pipeline.components.items():
        if isinstance(part, diffusers.ConfigMixin):
            part.save_config(folder / name)
        elif isinstance(part, transformers.PreTrainedModel):
            part.config.save_pretrained(folder / name)
        elif part is not None:
            part.save_pretrained(folder / name)


class _NoAttention(torch.nn.Module):
    """Stands where diffusers' blocks have a transformer and the source has none."""

    def forward(self, hidden: torch.Tensor, **_: Any) -> tuple[torch.Tensor]:
        return (hidden,)


def _adopt(network: Any, weights: dict[str, torch.Tensor]) -> Any:
    network.load_state_dict({k: alias(weights[k]) for k in network.state_dict()}, assign=True)
    return network.eval().requires_grad_(False)


def _unet(checkpoint: Checkpoint, resolution: int) -> Any:
    source = checkpoint.model.model.diffusion_model
    config = checkpoint.model.model.model_config.unet_config
    widths = [config["model_channels"] * factor for factor in config["channel_mult"]]
    layers = config["num_res_blocks"][0]
    depths = config["transformer_depth"][::layers]
    heads, head_width = config["num_heads"], config["num_head_channels"]
    attends_in_middle = config["transformer_depth_middle"] >= 0
    block = next(m for m in source.modules() if isinstance(m, BasicTransformerBlock))
    sizes = {
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 256,
        "projection_class_embeddings_input_dim": config.get("adm_in_channels"),
    }
    with init_empty_weights():
        unet = diffusers.UNet2DConditionModel(
            sample_size=resolution // 8,
            block_out_channels=widths,
            layers_per_block=layers,
            down_block_types=["CrossAttnDownBlock2D" if d else "DownBlock2D" for d in depths],
            up_block_types=["CrossAttnUpBlock2D" if d else "UpBlock2D" for d in depths[::-1]],
            transformer_layers_per_block=[max(1, depth) for depth in depths],
            attention_head_dim=[heads if heads > 0 else width // head_width for width in widths],
            cross_attention_dim=config["context_dim"],
            use_linear_projection=config.get("use_linear_in_transformer", False),
            mid_block_type="UNetMidBlock2DCrossAttn" if attends_in_middle else "UNetMidBlock2D",
            upcast_attention=block.attn1.attn_precision == torch.float32,
            **(sizes if config.get("adm_in_channels") else {}),
        )
    weights, names = source.state_dict(), comfy.utils.unet_to_diffusers(config)
    for level, up in enumerate(unet.up_blocks):
        for place in range(len(getattr(up, "attentions", ()))):
            if f"up_blocks.{level}.attentions.{place}.proj_in.weight" not in names:
                up.attentions[place] = _NoAttention()
    return _adopt(unet, {name: weights[names[name]] for name in unet.state_dict()})


def _vae(checkpoint: Checkpoint) -> Any:
    source = checkpoint.vae.first_stage_model
    widths = [level.block[-1].out_channels for level in source.decoder.up]
    config = {
        "block_out_channels": widths,
        "down_block_types": ["DownEncoderBlock2D"] * len(widths),
        "up_block_types": ["UpDecoderBlock2D"] * len(widths),
        "layers_per_block": source.decoder.num_res_blocks,
        "scaling_factor": checkpoint.model.model.latent_format.scale_factor,
    }
    with init_empty_weights():
        vae = diffusers.AutoencoderKL(**config)
        if not source.encoder.num_res_blocks:  # then nothing widens it, as diffusers would expect
            unwidened = config | {"block_out_channels": widths[:1] * len(widths)}
            vae.encoder = diffusers.AutoencoderKL(**unwidened).encoder
    return _adopt(vae, convert_ldm_vae_checkpoint(source.state_dict(), config))


def _text_encoder(key: str, source: Any) -> Any:
    layers = source.text_model.encoder.layers
    inner, width = layers[0].mlp.fc1.weight.shape
    config = transformers.CLIPTextConfig(
        hidden_size=width,
        projection_dim=width,
        intermediate_size=inner,
        num_attention_heads=layers[0].self_attn.heads,
        num_hidden_layers=len(layers) - (key == "h"),  # diffusers drops SD2's unused last layer
        hidden_act="quick_gelu" if key == "l" else "gelu",
    )
    kind = transformers.CLIPTextModelWithProjection if key == "g" else transformers.CLIPTextModel
    with init_empty_weights():
        encoder = kind(config)
    return _adopt(encoder, source.state_dict() | source.text_model.state_dict())
