"""Build a network on the memory that its file is mapped to."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

RANDOM_STARTS = ("uniform_", "normal_", "kaiming_uniform_")


class WeightsInPlace(TorchFunctionMode):
    """Around a library's call that builds a network and loads every weight of it.

    No random start is drawn, and each parameter becomes the loaded tensor, as with
    `load_state_dict(assign=True)`, which open_clip does not offer. That halves the peak of memory.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if isinstance(target, nn.Parameter):
            if func.__name__ in RANDOM_STARTS:
                return target
            if func is Tensor.copy_ and _layout(target) == _layout(args[1]):
                return target.set_(args[1])
        return func(*args, **kwargs)


def _layout(tensor: Tensor) -> object:
    return tensor.shape, tensor.dtype, tensor.device
