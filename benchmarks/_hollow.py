"""Run a model of real size without a GPU, and without doing the arithmetic."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode


@contextmanager
def hollow(*networks: torch.nn.Module) -> Iterator[None]:
    """Leave only the weights' shapes and types. Whatever is computed from them has no values."""
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    with ExitStack() as undo, ReadAsOne():
        for module in (module for network in networks for module in network.modules()):
            weights = module.named_parameters(recurse=False)
            fakes = {name: mode.from_tensor(weight.detach()) for name, weight in weights}
            undo.enter_context(patch.dict(module._parameters, fakes))
        yield


class ReadAsOne(TorchDispatchMode):
    """A tensor without values reads as 1, so a hollow step passes its checks for NaN."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten._local_scalar_dense.default and isinstance(args[0], FakeTensor):
            return torch.ones((), dtype=args[0].dtype).item()
        return func(*args, **(kwargs or {}))
