"""Which pictures are set aside, and which are not."""

import random

import pytest
import torch

from concept_discovery.benchmarks._messy import JUNK_KINDS, off_centre
from concept_discovery.benchmarks._photos import as_tensor, class_folders
from concept_discovery.kernels.grouping import GroupSettings, find_groups
from concept_discovery.kernels.grouping.space import Blank, FeatureSpace
from concept_discovery.kernels.pictures import InMemory


def family(size, shared, generator):
    """Points that have `shared` in common, in a direction of their own."""
    centre = shared * torch.randn(400, generator=generator)
    return centre + torch.randn(size, 400, generator=generator)


def labels(points, count, generator):
    return FeatureSpace(points, Blank(family(1, 2.0, generator)[0])).assign(count).labels.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_a_small_group_beside_a_large_one_is_not_taken_for_strays(seed):
    generator = torch.Generator().manual_seed(seed)
    points = torch.cat([family(12, 2.0, generator), 1.5 * family(3, 1.0, generator)])
    assert labels(points, 2, generator) == [0] * 12 + [1] * 3


@pytest.mark.parametrize("seed", range(3))
def test_a_loose_group_is_kept_although_a_large_one_could_be_halved(seed):
    generator = torch.Generator().manual_seed(seed)
    halves = torch.cat([family(20, 1.1, generator) for _ in range(2)])
    halves += 1.5 * torch.randn(400, generator=generator)
    points = torch.cat([halves, family(40, 1.5, generator), 1.3 * family(10, 1.15, generator)])
    assert labels(points, 3, generator) == [0] * 40 + [1] * 40 + [2] * 10


def test_strays_with_little_in_common_do_not_add_to_the_number_of_groups():
    generator = torch.Generator().manual_seed(0)
    kinds = [family(5, 2.0, generator) for _ in range(3)]
    assert max(labels(torch.cat([*kinds, 2.04 * family(3, 0.45, generator)]), 0, generator)) == 2


def test_junk_among_off_centre_photos_is_set_aside_and_makes_no_group(samples, dinov2):
    rng, classes = random.Random(0), class_folders(samples / "photos" / "dreambooth")
    subjects = [
        off_centre(p, rng) for name in ("dog6", "teapot", "clock") for p in classes[name][:5]
    ]
    junk = [make(rng) for make in rng.sample([*JUNK_KINDS.values()], 7)]
    found = find_groups(InMemory([*map(as_tensor, subjects + junk)]), dinov2, GroupSettings())
    assert found.members[:15].equal(torch.eye(3).bool().repeat_interleave(5, 0))
    assert found.strays == list(range(15, 22))
    assert not found.doubtful.any()
