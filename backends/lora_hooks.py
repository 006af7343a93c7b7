"""Give each row of a batch LoRAs of its own, as forward hooks. No weight changes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..kernels.diffusion.lora import Factors, Lora
from ..kernels.errors import UserError
from .patching import replaced

Layers = Mapping[str, nn.Module]  # under every name that a LoRA may call them by


class FusedPart(nn.Module):
    """Some outputs of a linear layer, such as the q of a fused qkv, which a LoRA adapts alone."""

    def __init__(self, whole: nn.Module, start: int, length: int) -> None:
        super().__init__()
        self.whole, self.outputs = whole, slice(start, start + length)
        self.out_features, self.in_features = length, weight_shape(whole)[1]

    def widened(self, factors: Factors) -> Factors:
        """The same change, as factors of the whole layer."""
        after = weight_shape(self.whole)[0] - self.outputs.stop
        return Factors(factors.down, F.pad(factors.up, (0, 0, self.outputs.start, after)))


class LoraBatch:
    """The LoRAs of each row, sorted by layer."""

    def __init__(self, layers: Callable[[], Layers], rows: Sequence[Sequence[Lora]] = ()) -> None:
        distinct = list(dict.fromkeys(map(tuple, rows)))
        self._rows = torch.tensor([distinct.index(tuple(row)) for row in rows])
        self.layers: dict[nn.Module, list[list[Factors]]] = {}
        for place, loras in enumerate(distinct):
            for name, own in (item for lora in loras for item in lora.layers.items()):
                layer, factors = _placed(layers(), name, own)
                self.layers.setdefault(layer, [[] for _ in distinct])[place].append(factors)

    def adapted(self, layer: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        """`y = layer(x)`, with each row's `up @ down @ x` added in one batched product."""
        down, up = self._stacked(layer, x)
        if isinstance(layer, nn.Conv2d):
            window = {name: getattr(layer, name) for name in ("stride", "padding", "dilation")}
            low = F.conv2d(x.flatten(0, 1)[None], down.flatten(0, 1), groups=len(x), **window)
            return y + (up @ low.view(*down.shape[:2], -1)).view_as(y).to(y.dtype)
        low = x.reshape(len(x), -1, x.shape[-1]) @ down.mT
        flat = y.reshape(len(y), -1, y.shape[-1])
        return flat.baddbmm(low.to(y.dtype), up.mT.to(y.dtype)).view_as(y)

    def _stacked(self, layer: nn.Module, x: Tensor) -> Factors:
        """One pair for each row of `x`. A row's LoRAs are joined, and filled up with zeros."""
        each = self.layers[layer]
        rank = max(sum(len(factors.down) for factors in own) for own in each)
        downs, ups = zip(*(_joined(own, rank, layer, x) for own in each), strict=True)
        # A patch may have cut every row into tiles.
        self._rows = self._rows.to(x.device)
        rows = self._rows.repeat_interleave(len(x) // len(self._rows))
        return Factors(
            *(torch.stack(own).index_select(0, rows).to(x.dtype) for own in (downs, ups))
        )


class LoraHooks(ExitStack):
    """A layer is hooked when a LoRA first needs it, and stays so until the context ends."""

    def __init__(self, layers: Callable[[], Layers]) -> None:
        super().__init__()
        self.layers, self.batch = cache(layers), LoraBatch(layers)
        self._hooked: set[nn.Module] = set()
        self.callback(self._hooked.clear)

    @contextmanager
    def applying(self, rows: Sequence[Sequence[Lora]]) -> Iterator[None]:
        batch = LoraBatch(self.layers, rows)
        for layer in batch.layers.keys() - self._hooked:
            self.enter_context(layer.register_forward_hook(self._hook, prepend=True))
            self._hooked.add(layer)
        with replaced(self, "batch", batch):
            yield

    def _hook(self, layer: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> Tensor:
        if layer not in self.batch.layers:
            return output
        return self.batch.adapted(layer, inputs[0], output)


def weight_shape(layer: nn.Module) -> tuple[int, ...]:
    """From what the layer says of itself, as a paged or quantised weight may not be at hand."""
    if isinstance(layer, nn.Conv2d):
        return layer.out_channels, layer.in_channels, *layer.kernel_size
    return getattr(layer, "out_features", 0), getattr(layer, "in_features", 0)


def named_layer(layers: Layers, name: str) -> nn.Module:
    if name not in layers:
        raise UserError(f"The model has no layer {name}. Load the one that the LoRA was made for.")
    return layers[name]


def _placed(layers: Layers, name: str, factors: Factors) -> tuple[nn.Module, Factors]:
    """The layer to hook, and the factors for all of its outputs."""
    outputs, *inputs = weight_shape(layer := named_layer(layers, name))
    if (len(factors.up), factors.down[0].numel()) != (outputs, torch.Size(inputs).numel()):
        raise UserError(f"The model's {name} has another size. Load the one that the LoRA is for.")
    if isinstance(layer, FusedPart):
        return layer.whole, layer.widened(factors)
    return layer, factors


def _joined(own: Sequence[Factors], rank: int, layer: nn.Module, x: Tensor) -> Factors:
    outputs, *inputs = weight_shape(layer)
    downs = [each.down.view(-1, *inputs).to(x.device) for each in own]
    ups = [each.up.to(x.device) for each in own]
    if missing := rank - sum(map(len, downs)):
        downs.append(x.new_zeros(missing, *inputs))
        ups.append(x.new_zeros(outputs, missing))
    return (
        Factors(downs[0], ups[0]) if len(ups) == 1 else Factors(torch.cat(downs), torch.cat(ups, 1))
    )
