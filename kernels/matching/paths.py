"""Smooth paths through latents."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import UserError
from .generator import Generator, Latents, StyleGenerator


def blended(points: Tensor, weights: Tensor) -> Tensor:
    """Means [P, ...] of points [K, ..., D] by weights [P, K], which keep the points' length.

    A plain mean of normal vectors is shorter than any of them, and draws a duller picture.
    """
    weights = weights.to(points.dtype)
    lengths = torch.tensordot(weights, points.norm(dim=-1, keepdim=True), 1)
    return F.normalize(torch.tensordot(weights, points, 1), dim=-1) * lengths


def spline_weights(keys: int, frames: int, loop: bool) -> Tensor:
    """[frames, keys]: a Catmull-Rom spline, which passes through every key without a corner."""
    legs = keys if loop else keys - 1
    times = torch.arange(frames, dtype=torch.float64) * legs / (frames if loop else frames - 1)
    leg = times.long().clamp_max(legs - 1)
    t, each = (times - leg)[:, None], torch.eye(keys, dtype=torch.float64)
    # An open path is continued in a straight line, so that two keys give an even walk.
    ends = (each[-1:], each[:2]) if loop else (2 * each[:1] - each[1], 2 * each[-1:] - each[-2])
    padded = torch.cat([ends[0], each, ends[1]])
    a, b, c, d = (padded[leg + offset] for offset in range(4))
    return b + t / 2 * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)))


def walk(gan: Generator, stops: Sequence[Latents], frames: int, loop: bool) -> Latents:
    """`frames` latents from the first of the stops' to the last, or round to the first again."""
    for each in stops:
        gan.check_takes(each)
    if len(labels := {each.label for each in stops}) > 1:
        raise UserError(f"A walk keeps to one class, but these latents have {sorted(labels)}.")
    keys = torch.cat([each.codes.float() for each in stops])
    if len(keys) < 2:
        raise UserError("A walk needs two latents or more. Raise `count`, or wire `more_latents`.")
    if frames < len(keys):
        raise UserError(f"{frames} frames cannot pass through {len(keys)} latents. Raise `frames`.")
    gan.check_can_draw(frames, label := labels.pop())
    weights = spline_weights(len(keys), frames, loop).float()
    if isinstance(gan, StyleGenerator):  # W is not centred on 0, and is made to be walked straight
        return Latents(torch.tensordot(weights, keys, 1), label)
    codes = blended(keys, weights)
    return Latents(codes.clamp(-1, 1) if gan.distribution == "uniform" else codes, label)
