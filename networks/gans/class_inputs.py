"""Notice a DCGAN whose last inputs are a one-hot class. No file says so."""

import torch
from torch import Tensor

USUAL_LATENTS = (8, 10, 16, 20, 32, 50, 64, 100, 128, 200, 256, 300, 512, 1000, 1024)
PRIOR_VARIANCES = (1, 1 / 3)  # normal and uniform
MOST_CLASSES = 1000
GOOD_FIT = 0.1  # the relative error of a prediction that the record bears out
CLEAR_GAIN = 0.5  # the most that classes may leave of the error without them


def likely_classes(weight: Tensor, mean_squares: Tensor) -> int:
    """From the first weight [C, inputs, k, k] and its outputs' mean squares [C] in training.

    A few inputs more than a usual latent has are taken for classes, unless the record denies it.
    """
    inputs, errors = weight.shape[1], _errors(weight, mean_squares)
    extra = inputs - max((size for size in USUAL_LATENTS if size <= inputs), default=inputs)
    extra = extra if 1 < extra <= len(errors) else 0
    if not (errors < GOOD_FIT).any():
        return extra
    if extra and errors[extra - 1] < errors[0]:
        return extra
    return int(errors.argmin()) + 1 if errors.min() < CLEAR_GAIN * errors[0] else 0


def _errors(weight: Tensor, mean_squares: Tensor) -> Tensor:
    """Of the mean squares that 1, 2, ... classes would give. 1 stands for none.

    Each of K one-hot inputs has a mean square of 1 / K, far below that of a latent's numbers.
    """
    energy = weight.square().mean((2, 3))
    counts = torch.arange(1, min(energy.shape[1], MOST_CLASSES + 1))
    of_classes = energy.flip(1).cumsum(1)[:, : len(counts)] * (counts > 1)
    of_latent = energy.sum(1, keepdim=True) - of_classes
    predicted = torch.stack([each * of_latent + of_classes / counts for each in PRIOR_VARIANCES])
    return (predicted / mean_squares[:, None]).log().square().mean(1).sqrt().amin(0)
