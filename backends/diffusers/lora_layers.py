"""A pipeline's layers, by the names that LoRA files give them."""

import re
from itertools import count
from typing import Any

from torch import nn

from ..lora_names import text_names, unet_names, weighted_layers

# From diffusers' paths to the original UNet's.
FIXED = {
    "conv_in": "input_blocks.0.0",
    "conv_out": "out.2",
    "time_embedding.linear_1": "time_embed.0",
    "time_embedding.linear_2": "time_embed.2",
    "add_embedding.linear_1": "label_emb.0.0",
    "add_embedding.linear_2": "label_emb.0.2",
    "mid_block.resnets.0": "middle_block.0",
    "mid_block.attentions.0": "middle_block.1",
    "mid_block.resnets.1": "middle_block.2",
}
IN_RESNET = {
    "conv1": "in_layers.2",
    "conv2": "out_layers.3",
    "time_emb_proj": "emb_layers.1",
    "conv_shortcut": "skip_connection",
}
IN_BLOCK = re.compile(r"(.+?\.(?:resnets|attentions)\.\d+)\.(.+)")


def pipeline_layers(pipeline: Any) -> dict[str, nn.Module]:
    """A layer's first name is the one to save it by."""
    encoders = {"l": pipeline.text_encoder}
    if sdxl := hasattr(pipeline, "text_encoder_2"):
        encoders["g"] = pipeline.text_encoder_2
    blocks = _original_blocks(pipeline.unet)
    layers = (
        (path, _original(path, blocks), each) for path, each in weighted_layers(pipeline.unet)
    )
    return unet_names(layers, sdxl) | text_names(encoders)


def _original(path: str, blocks: dict[str, str]) -> str:
    if not (found := IN_BLOCK.fullmatch(path)):
        return blocks.get(path, path)
    block, inside = found.groups()
    return f"{blocks.get(block, block)}.{IN_RESNET.get(inside, inside)}"


def _original_blocks(unet: Any) -> dict[str, str]:
    """The original numbers its blocks straight through, where diffusers has levels."""
    paths, inputs, outputs = dict(FIXED), count(1), count()
    for level, down in enumerate(unet.down_blocks):
        for n in range(len(down.resnets)):
            block = f"input_blocks.{next(inputs)}"
            paths[f"down_blocks.{level}.resnets.{n}"] = f"{block}.0"
            paths[f"down_blocks.{level}.attentions.{n}"] = f"{block}.1"
        paths[f"down_blocks.{level}.downsamplers.0.conv"] = f"input_blocks.{next(inputs)}.0.op"
    for level, up in enumerate(unet.up_blocks):
        for n in range(len(up.resnets)):
            block = f"output_blocks.{next(outputs)}"
            paths[f"up_blocks.{level}.resnets.{n}"] = f"{block}.0"
            paths[f"up_blocks.{level}.attentions.{n}"] = f"{block}.1"
        last = 2 if hasattr(up, "attentions") else 1
        paths[f"up_blocks.{level}.upsamplers.0.conv"] = f"{block}.{last}.conv"
    return paths
