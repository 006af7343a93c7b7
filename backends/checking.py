"""Prove that the gradient through the user's own model is right, or find what spoils it."""

import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..kernels.concepts.prompts import GENERIC_WORD, PLAIN_TEMPLATE, fill
from ..kernels.diffusion.backend import CheckedGradient, Conditioning
from ..kernels.diffusion.denoiser import NOT_FINITE, sigma_at
from ..kernels.diffusion.gradient_check import Agreement, GradientCheck, Inputs, WrongGradient
from ..kernels.errors import UserError
from ..kernels.rng import generator_for
from .memory import is_out_of_memory
from .patching import replaced
from .weights import is_quantised

if TYPE_CHECKING:
    from .base import BaseBackend

Removal = Callable[[], AbstractContextManager[object]]

LEVELS = (0.0, -2.5)  # log-SNR; some patches act on only a part of the schedule
SMALL_SIDE = 32  # of a latent on which even unfused attention is quick and takes little room
UNPATCHED = "Train without it. The concepts can be used with it afterwards."
PLAINER_FILE = "Train on its bf16 or fp8 file. The concepts can be used with this one afterwards."
OTHER_KERNEL = "Try another precision, or another version of PyTorch."


def checked_gradient(backend: "BaseBackend", side: int, seed: int) -> CheckedGradient:
    """On a latent of that side. The backend must be loaded for training."""
    try:
        return agreement_of(backend, side, seed)
    except FloatingPointError:
        raise UserError(NOT_FINITE) from None
    except WrongGradient as fault:
        symptom, cause = str(fault), fault.__cause__
    if cause is not None:
        traceback.clear_frames(cause.__traceback__)  # which hold a pass's activations
    raise UserError(
        f"This model cannot be trained through. {symptom}. {_culprit(backend, side, seed)}"
    ) from cause


def agreement_of(backend: "BaseBackend", side: int, seed: int) -> CheckedGradient:
    """The text encoders and the denoiser apart, as only the second may round coarsely."""
    generator, word = generator_for(seed, "gradient check"), backend.word_vectors(GENERIC_WORD)

    def encode(vectors: Inputs) -> Tensor:
        encoded = backend.encode_prompts([fill(PLAIN_TEMPLATE, vectors)])
        return torch.cat([each.flatten() for each in encoded.values()])

    def predict(noisy: Tensor, sigma: Tensor, conditioning: Inputs) -> Tensor:
        with _same_draws(backend.device):
            return backend.predict_noise(noisy, sigma, Conditioning({**prompt, **conditioning}))

    agreements, checks = [], []
    if word:
        text = GradientCheck(encode, backend.text_encoder, word, torch.float32, generator)
        agreements.append(_run(text, "text encoder"))
    with torch.no_grad():
        prompt = backend.encode_prompts([fill(PLAIN_TEMPLATE, word or GENERIC_WORD)])
    inputs = {key: own for key, own in prompt.items() if own.is_floating_point()}
    for sigma in sigma_at(backend, torch.tensor(LEVELS)).split(1):
        noisy = (
            torch.randn(1, backend.latent_shape[0], side, side, generator=generator)
            * (1 + sigma**2).sqrt()
        )
        function = partial(predict, noisy.to(backend.device), sigma.to(backend.device))
        checks.append(
            GradientCheck(function, backend.denoiser, inputs, backend.compute_dtype, generator)
        )
        agreements.append(_run(checks[-1], "denoiser"))
    return CheckedGradient(
        mismatch=max(abs(each.mismatch) for each in agreements),
        noise=max(each.noise for each in agreements),
        forward=sum(each.forward for each in checks),
        backward=sum(each.backward for each in checks),
    )


def _run(check: GradientCheck, part: str) -> Agreement:
    """An error is the gradient's fault only if the same pass works without one."""
    try:
        return check.run()
    except WrongGradient as fault:
        raise WrongGradient(f"The {part}'s gradient is wrong: {fault}") from None
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        with torch.no_grad():
            check.function(check.inputs)
        said = re.split(r"\.\s|: |\n", str(error))[0].rstrip(".")
        raise WrongGradient(f'The {part} gives no gradient, and PyTorch says "{said}"') from error


def _culprit(backend: "BaseBackend", side: int, seed: int) -> str:
    """Take the suspects away one after another, until the check passes."""
    if side > SMALL_SIDE and not _passes(backend, SMALL_SIDE, seed):
        side = SMALL_SIDE
    removals = {f"{name}. {UNPATCHED}": each for name, each in backend.removable_patches().items()}
    removals |= {f"{name}. {OTHER_KERNEL}": each for name, each in KERNELS.items()}
    with ExitStack() as removed:
        for verdict, removal in removals.items():
            removed.enter_context(removal())
            if _passes(backend, side, seed):
                return f"It is right without {verdict}"
    if others := backend.other_patches():
        return f"The likely cause is {', or '.join(others)}. {UNPATCHED}"
    if any(map(is_quantised, backend.denoiser.parameters())):
        return f"The likely cause is its kind of quantised weights. {PLAINER_FILE}"
    stored = next(backend.denoiser.parameters()).dtype
    return (
        f"It has no patch that could be the cause. That leaves its {stored} weights, computed as "
        f"{backend.compute_dtype} on {backend.device}, or a node pack that changes the model's "
        "code. Try another precision, or start without other packs."
    )


def _passes(backend: "BaseBackend", side: int, seed: int) -> bool:
    try:
        agreement_of(backend, side, seed)
    except (WrongGradient, FloatingPointError, RuntimeError):
        return False
    return True


@contextmanager
def _plain_convolutions() -> Iterator[None]:
    with (
        replaced(torch.backends.cudnn, "enabled", False),
        replaced(torch.backends.mkldnn, "enabled", False),
    ):
        yield


KERNELS: Mapping[str, Removal] = {
    "PyTorch's fused attention kernel": lambda: sdpa_kernel(SDPBackend.MATH),
    "the convolution kernels of cuDNN and oneDNN": _plain_convolutions,
}


def _same_draws(device: torch.device) -> AbstractContextManager[None]:
    """A patch that draws random numbers, as token merging does, gets the same ones every time."""
    if device.type in ("cuda", "mps", "xpu"):
        return torch.random.fork_rng([device], device_type=device.type)
    return torch.random.fork_rng([])
