"""Train through quantised weights by unpacking each for its own product.

The host's kernels for them round their inputs too, and most have no backward pass.
"""

import comfy.ops
import torch
import torch.nn.functional as F
from comfy.quant_ops import QuantizedTensor
from torch import Tensor, nn

from ..weights import is_quantised

# What a layer multiplies by, beside its weight: older hosts' scaled fp8, and AWQ's smoothing.
SCALES = ("scale_weight", "pre_quant_scale")


def is_quantised_linear(layer: nn.Module) -> bool:
    """Of the host's own kinds. Another pack's layer has to bring its gradient with it."""
    own = type(layer).__module__ == comfy.ops.__name__ and hasattr(layer, "in_features")
    return own and isinstance(layer.weight, Tensor) and is_quantised(layer.weight)


def dequantised(layer: nn.Module, x: Tensor) -> Tensor:
    """`layer(x)`, in the precision of `x`."""
    comfy.ops.run_every_op()
    return F.linear(x, *plain_weights(layer, x.dtype, x.device))


@torch.no_grad()
def plain_weights(
    layer: nn.Module, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor | None]:
    """Its weight and bias with their patches, however and wherever they are kept."""
    own_way = getattr(type(layer), "cast_bias_weight", comfy.ops.cast_bias_weight)  # as GGUF's has
    # Older hosts log a warning whenever a packed weight is asked for in another type.
    packed = isinstance(layer.weight, QuantizedTensor) and not layer.weight_function
    asked = layer.weight.dtype if packed else dtype
    weight, bias = own_way(layer, dtype=asked, device=device, bias_dtype=dtype)
    weight = unpacked(weight).to(device, dtype)
    for name in SCALES:
        if (scale := getattr(layer, name, None)) is not None:
            weight = weight * scale.to(weight)
    return weight, bias


def unpacked(weight: Tensor) -> Tensor:
    return weight.dequantize() if isinstance(weight, QuantizedTensor) else weight
