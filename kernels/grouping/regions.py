"""Cut scenes into the things that stand in them, before it is known which are of a kind."""

import math

import scipy  # loads its parts at first use, which keeps the host's start quick
import torch
import torch.nn.functional as F
from torch import Tensor

from ..pictures import resized

SIZE = 64  # pixels a side of a mask, as in a latent of 512 pixels
ALIKE = 0.25  # the cosine between patches of one thing; above it, things fall into pieces
AT_EDGE = 0.5  # of an even spread: with less, things that the frame cuts are lost; more is backdrop
SAME_COLOUR = 0.1  # shading stays within it, and most outlines do not
LEAST_SIDE = 0.1  # of a thing, against its picture: a patch or two, which is all that a map shows


def find_regions(maps: Tensor, scenes: Tensor) -> Tensor:
    """Each pixel's region [N, SIZE, SIZE], counted from 1 in each scene; 0 is the backdrop.

    `maps` [N, C, h, w] are the features of the patches of `scenes` [N, 3, SIZE, SIZE].
    """
    patches = maps.movedim(1, -1)
    patches = F.normalize(patches - patches.mean((0, 1, 2)), dim=-1)
    regions = []
    for scene, own in zip(scenes, patches, strict=True):
        kinds = _kinds(own, _foreground(own, patches))
        shares = resized(kinds.float(), SIZE, SIZE) * _unlike_edges(scene)
        regions.append(_parted(pieces(_snapped(shares, scene))))
    return torch.stack(regions)


def cut_out(scene: Tensor, region: Tensor, size: int) -> Tensor:
    """A region (bool [SIZE, SIZE]) of a scene, in its true shape, centred on the edge's colour."""
    colour = resized(scene, SIZE, SIZE)[:, _edges(SIZE)].median(1).values[:, None, None]
    height, width = scene.shape[1:]
    cover = resized(F.max_pool2d(region[None].float(), 3, stride=1, padding=1), height, width)
    places, scale = region.nonzero(), torch.tensor([height, width]) / SIZE
    low, high = places.amin(0) * scale, (places.amax(0) + 1) * scale
    side = math.ceil((1 + LEAST_SIDE) * (high - low).max())
    top, left = ((low + high - side) / 2).floor().long().tolist()
    window = (-left, left + side - width, -top, top + side - height)  # crops, or else pads
    return resized(F.pad((scene - colour) * cover, window) + colour, size, size)


def _edges(side: int) -> Tensor:
    """bool [side, side]: the outermost ring."""
    return F.pad(torch.zeros(side - 2, side - 2, dtype=torch.bool), [1] * 4, value=True)


def _foreground(own: Tensor, patches: Tensor) -> Tensor:
    """bool [h, w]. A patch is backdrop if its like is common at the edges of the scenes."""
    edge = _edges(len(own)).flatten().float()
    alike = (own @ patches.flatten(0, 2).T > ALIKE).float()
    return alike @ edge.repeat(len(patches)) < AT_EDGE * edge.mean() * alike.sum(-1)


def _kinds(patches: Tensor, chosen: Tensor) -> Tensor:
    """[kinds, h, w]: the chosen patches, in sets that are alike."""
    kinds = torch.zeros(chosen.shape, dtype=torch.long)
    if chosen.sum() > 1:
        unlike = F.pdist(patches[chosen]).square() / 2
        tree = scipy.cluster.hierarchy.linkage(unlike.numpy(), "average")
        labels = scipy.cluster.hierarchy.fcluster(tree, 1 - ALIKE, "distance")
        kinds[chosen] = torch.from_numpy(labels).long() - 1
    return F.one_hot(kinds).movedim(-1, 0) * chosen


def _unlike_edges(scene: Tensor) -> Tensor:
    """[SIZE, SIZE]: 0 on a plain backdrop of any colour, and near 1 all over a busy one.

    A network fills empty patches with the features of what stands beside them.
    """
    colours = scene.movedim(0, -1) / SAME_COLOUR
    return 1 - _nearness(colours.flatten(0, 1), colours[_edges(SIZE)]).mean(1).view(SIZE, SIZE)


def _snapped(shares: Tensor, scene: Tensor) -> Tensor:
    """Labels [SIZE, SIZE] that follow outlines, by joint bilateral upsampling (Kopf et al., 2007).

    0 has whatever `shares` [kinds, SIZE, SIZE] leave. Every other row and column votes.
    """
    votes = torch.cat([1 - shares.sum(0, keepdim=True), shares]).flatten(1).T
    places = torch.cartesian_prod(*[torch.linspace(0, 1, SIZE)] * 2)
    pixels = torch.cat([scene.flatten(1).T / SAME_COLOUR, places / LEAST_SIDE], dim=1)
    voters = torch.arange(SIZE**2).view(SIZE, SIZE)[::2, ::2].flatten()
    return (_nearness(pixels, pixels[voters]) @ votes[voters]).argmax(1).view(SIZE, SIZE)


def _nearness(points: Tensor, others: Tensor) -> Tensor:
    """A Gaussian kernel [P, Q], kept above the denormal numbers, which are slow."""
    least = math.log(torch.finfo(points.dtype).tiny) / 2
    return torch.cdist(points, others).square_().div_(-2).clamp_(min=least).exp_()


def pieces(labels: Tensor) -> Tensor:
    """A number for each connected piece of a label, but for crumbs."""
    regions = torch.zeros_like(labels)
    for label in labels[labels > 0].unique():
        pieces = torch.from_numpy(scipy.ndimage.label((labels == label).numpy())[0])
        for piece in (pieces.flatten().bincount()[1:] >= (LEAST_SIDE * SIZE) ** 2).nonzero():
            regions[pieces == piece + 1] = regions.max() + 1
    return regions


def _parted(regions: Tensor) -> Tensor:
    """Things that touch are cut apart, at a neck that is narrower than any thing."""
    for number in range(1, int(regions.max()) + 1):
        inside = regions == number
        depth = scipy.ndimage.distance_transform_edt(scipy.ndimage.binary_fill_holes(inside))
        cores = pieces((inside & torch.from_numpy(2 * depth > LEAST_SIDE * SIZE)).long())
        if cores.max() > 1:
            _, places = scipy.ndimage.distance_transform_edt(cores == 0, return_indices=True)
            nearest = cores[tuple(torch.from_numpy(places))]
            regions = regions.where(~inside | (nearest == 1), regions.max() + nearest - 1)
    return regions
