"""Let gradients pass through models that ComfyUI built for inference only."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import comfy.model_management as memory
import comfy.ops
import comfy.quant_ops
import torch
import torch.nn.functional as F
from comfy.clip_model import CLIPLayer
from comfy.ldm.modules.attention import attention_pytorch, get_attn_precision
from torch import Tensor

from ..patching import replaced, without_cudnn_attention, wrapped_forward
from .quantised import dequantised, is_quantised_linear

FUSED = re.compile(r"(apply_rope|rms_rope|rms_adaln|adaln)\w*(?<!_)")  # kernels without a backward


@contextmanager
def differentiable(*networks: torch.nn.Module) -> Iterator[None]:
    """Leave the host's inference mode, with the networks frozen and fit for autograd."""
    with torch.inference_mode(False), torch.enable_grad(), fit_for_autograd(*networks):
        yield


@contextmanager
def fit_for_autograd(*networks: torch.nn.Module) -> Iterator[None]:
    """The host must not load or unload them meanwhile. They are as they were afterwards."""
    modules = [module for network in networks for module in network.modules()]
    layers = [module for module in modules if isinstance(module, CLIPLayer)]
    with (
        wrapped_forward(layers, lambda layer: partial(out_of_place, layer)),
        wrapped_forward(filter(is_quantised_linear, modules), lambda m: partial(dequantised, m)),
        without_cudnn_attention(),
        _without_inference_kernels(),
        ExitStack() as undo,
    ):
        for module in modules:
            kinds: list[Any] = [module._parameters, module._buffers]
            for tensors in kinds:
                undo.callback(tensors.update, dict(tensors))
                tensors.update({name: alias(t) for name, t in tensors.items() if t is not None})
        yield


@contextmanager
def _without_inference_kernels() -> Iterator[None]:
    # The host's wrapper would turn cuDNN's attention on again, and prefer it.
    changes: list[tuple[Any, str, Any]] = [
        (comfy.ops, "scaled_dot_product_attention", F.scaled_dot_product_attention),
        (memory, "in_training", True),
        # A streamed weight would arrive in a buffer that is used again before the backward pass.
        (memory, "NUM_STREAMS", 0),
    ]
    if fused := getattr(comfy.quant_ops, "ck", None):  # not every model asks for `in_training`
        plain = vars(fused.backends.eager).items()
        changes += [(fused, name, each) for name, each in plain if FUSED.fullmatch(name)]
    with ExitStack() as undo:
        for owner, name, value in changes:
            if hasattr(owner, name):
                undo.enter_context(replaced(owner, name, value))
        yield


@contextmanager
def sums_in_place_allowed(blocks: Sequence[torch.nn.Module]) -> Iterator[None]:
    """For blocks that do `x += f(norm(x))`: they and their norms get copies of what they keep."""

    def on_copies(module: torch.nn.Module) -> Callable[..., Any]:
        def copied(value: Any) -> Any:
            return value.clone() if isinstance(value, Tensor) else value

        def run(*args: Any, **named: Any) -> Any:
            if not torch.is_grad_enabled():
                return forward(*args, **named)
            return forward(*map(copied, args), **{k: copied(v) for k, v in named.items()})

        forward = module.forward
        return run

    norms = [part for block in blocks for name, part in block.named_children() if "norm" in name]
    with wrapped_forward([*blocks, *norms], on_copies):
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
    if hasattr(tensor, "__tensor_flatten__"):  # a packed weight, of which autograd sees only copies
        return tensor
    fresh = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    fresh.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.size(), tensor.stride())
    if type(tensor) not in (Tensor, torch.nn.Parameter) and not tensor.is_floating_point():
        # The class of such bytes, as GGUF's are, says how they are packed.
        vars(fresh := fresh.as_subclass(type(tensor))).update(vars(tensor))
    return fresh


def out_of_place(layer: CLIPLayer, x: Tensor, *attention: Any, **named: Any) -> Tensor:
    """`CLIPLayer.forward` without its in-place sums."""
    x = x + layer.self_attn(layer.layer_norm1(x), *attention, **named)
    return x + layer.mlp(layer.layer_norm2(x))
