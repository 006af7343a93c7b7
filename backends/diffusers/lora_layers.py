"""A pipeline's layers, by the names that LoRA files give them."""

from typing import Any

from torch import nn


def pipeline_layers(pipeline: Any) -> dict[str, nn.Module]:
    """Under every name that they are known by. A layer's first is the one to save it by."""
    paths = pipeline.unet.named_modules()
    return {f"lora_unet_{path.replace('.', '_')}": layer for path, layer in paths}
