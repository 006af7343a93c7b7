"""Temporary changes to the modules of a model that belongs to someone else."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Its backward pass can give NaN. The flag is global, so it holds for recomputation too."""
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)


def name_of(patch: object) -> str:
    """The class or function in which a patch was written, which is usually its node."""
    while isinstance(patch, partial):
        patch = patch.func
    return getattr(patch, "__qualname__", type(patch).__qualname__).split(".")[0]


@contextmanager
def wrapped_forward(
    modules: Iterable[torch.nn.Module], wrap: Callable[[Any], Callable[..., Any]]
) -> Iterator[None]:
    """Give each module the forward method `wrap(module)`, on that instance only."""
    own_methods = {module: vars(module).get("forward") for module in modules}
    try:
        for module in own_methods:
            vars(module)["forward"] = wrap(module)
        yield
    finally:
        for module, forward in own_methods.items():
            vars(module).pop("forward", None)
            if forward is not None:
                vars(module)["forward"] = forward


def recomputed(module: torch.nn.Module) -> Callable[..., Any]:
    """The module's forward method, which drops its activations and recomputes them for backward."""
    forward = module.forward

    def run(*args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return forward(*args, **kwargs)
        # ComfyUI passes one options dict from block to block, and changes it on the way.
        named = {key: dict(arg) if isinstance(arg, dict) else arg for key, arg in kwargs.items()}
        return checkpoint(partial(forward, **named), *args, use_reentrant=False)

    return run
