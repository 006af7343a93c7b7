"""How near points are to each other, and to groups."""

import torch
from torch import Tensor

NEIGHBOURS = 3  # outvote one chance match, and a group of four still has them all


def squared_distances(points: Tensor, others: Tensor) -> Tensor:
    """[N, M] in double precision, which tells a copy from a near miss."""
    return torch.cdist(points.double(), others.double()).square_()


def to_nearest(squared: Tensor) -> Tensor:
    """[N]: the mean of each row's least entries. NaN is no entry, and a row of it gives NaN."""
    least = squared.topk(min(NEIGHBOURS, squared.shape[1]), largest=False).values
    return least.nanmean(1)
