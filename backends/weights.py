"""What can be told of a network's weights in any library."""

import torch
from torch import Tensor, nn

PLAIN_DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


def is_quantised(weight: Tensor) -> bool:
    """A packed weight is of a class of its own, which may claim the type that it unpacks to."""
    return weight.dtype not in PLAIN_DTYPES or type(weight) not in (nn.Parameter, Tensor)


def weight_bytes(*networks: nn.Module) -> int:
    return sum(weight.nbytes for network in networks for weight in network.parameters())
