"""Temporary changes to the modules of a model that belongs to someone else."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint, noop_context_fn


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


def recomputed(forward: Callable[..., Any]) -> Callable[..., Any]:
    """A forward method that drops its activations, and recomputes them for backward."""

    def run(*args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return forward(*args, **kwargs)
        # ComfyUI passes one options dict from block to block, and changes it on the way.
        named = {key: dict(arg) if isinstance(arg, dict) else arg for key, arg in kwargs.items()}
        tensors = (arg for arg in args if isinstance(arg, torch.Tensor))
        draws = _same_draws_on_mps if any(a.is_mps for a in tensors) else noop_context_fn
        return checkpoint(partial(forward, **named), *args, use_reentrant=False, context_fn=draws)

    return run


def _same_draws_on_mps() -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
    """For a pass and its recomputation. torch does this for every other kind of device."""

    @contextmanager
    def starting_at(state: torch.Tensor) -> Iterator[None]:
        later = torch.mps.get_rng_state()
        torch.mps.set_rng_state(state)
        try:
            yield
        finally:
            torch.mps.set_rng_state(later)

    return nullcontext(), starting_at(torch.mps.get_rng_state())
