"""Let gradients pass through models that ComfyUI built for inference only."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import comfy.ops
import torch
import torch.nn.functional as F
from comfy.clip_model import CLIPLayer
from comfy.ldm.modules.attention import attention_pytorch, get_attn_precision
from torch import Tensor

from ..patching import replaced, without_cudnn_attention, wrapped_forward


@contextmanager
def differentiable(*networks: torch.nn.Module) -> Iterator[None]:
    """Leave the host's inference mode, with the networks frozen and fit for autograd.

    The host must not load or unload them meanwhile. They are as they were afterwards.
    """
    modules = [module for network in networks for module in network.modules()]
    with torch.inference_mode(False), torch.enable_grad(), ExitStack() as undo:
        for module in modules:
            kinds: list[Any] = [module._parameters, module._buffers]
            for tensors in kinds:
                undo.callback(tensors.update, dict(tensors))
                tensors.update({name: alias(t) for name, t in tensors.items() if t is not None})
        layers = [module for module in modules if isinstance(module, CLIPLayer)]
        with (
            wrapped_forward(layers, lambda layer: partial(out_of_place, layer)),
            without_cudnn_attention(),
            # The host's wrapper would turn cuDNN's on again, and prefer it.
            replaced(comfy.ops, "scaled_dot_product_attention", F.scaled_dot_product_attention),
        ):
            yield


def training_attention(
    _default: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    """PyTorch's attention, as an override of the host's choice, which may have no backward pass.

    SD2.1's scores overflow fp16, so its layers ask for fp32, as the host does for all on a Mac or
    under --force-upcast-attention. Its PyTorch path ignores that.
    """
    wanted = get_attn_precision(kwargs.get("attn_precision"), q.dtype)
    if q.dtype == torch.float16 and wanted == torch.float32:
        return attention_pytorch(q.float(), k.float(), v.float(), *args, **kwargs).half()
    return attention_pytorch(q, k, v, *args, **kwargs)


def alias(tensor: Tensor) -> Tensor:
    """An ordinary tensor on the same memory. `detach` would keep the inference flag."""
    fresh = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    storage = tensor.untyped_storage()
    return fresh.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def out_of_place(layer: CLIPLayer, x: Tensor, *attention: Any, **named: Any) -> Tensor:
    """`CLIPLayer.forward` without its in-place sums."""
    x = x + layer.self_attn(layer.layer_norm1(x), *attention, **named)
    return x + layer.mlp(layer.layer_norm2(x))
