"""Strays that are a little alike, or a little like a group, on made-up points."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from concept_discovery.kernels.concepts.grouping.strays import typicality
from concept_discovery.kernels.concepts.grouping.view import View


def family(size, shared, generator):
    """Points that have `shared` in common, in a direction of their own."""
    return shared * torch.randn(400, generator=generator) + torch.randn(
        size, 400, generator=generator
    )


def near_kinds_and(others, seed):
    """Two near kinds and a far one, of five each, and then some others."""
    generator = torch.Generator().manual_seed(seed)
    near = torch.cat([family(5, 1.5, generator) for _ in range(2)])
    near += 2 * torch.randn(400, generator=generator)
    return torch.cat([near, family(5, 2.5, generator), others(generator)])


@pytest.mark.parametrize("seed", range(3))
def test_strays_that_are_a_little_alike_do_not_make_two_kinds_share_a_group(seed):
    view = View("subject", near_kinds_and(lambda random: 2 * family(3, 1.0, random), seed))
    assert view.partition(3).groups[:10].unique().numel() == 1  # as they would
    assert view.grouping(3).groups[:15].tolist() == [0] * 5 + [1] * 5 + [2] * 5


@pytest.mark.parametrize("seed", range(3))
def test_a_small_group_beside_a_large_one_is_not_taken_for_strays(seed):
    generator = torch.Generator().manual_seed(seed)
    points = torch.cat([family(12, 2.0, generator), 1.5 * family(3, 1.0, generator)])
    assert View("subject", points).grouping(2).groups.tolist() == [0] * 12 + [1] * 3


def test_a_stray_that_joins_a_group_is_no_example_of_it():
    generator = torch.Generator().manual_seed(0)
    first, second = family(6, 2.0, generator), family(6, 2.0, generator)
    stray = 0.7 * first.mean(0) + family(1, 1.0, generator)
    found = View("subject", torch.cat([first, second, stray])).grouping(2)
    own = found.typicality.gather(1, found.groups[:, None])
    assert found.groups[-1] == 0
    assert own[-1] < 0.1 < 0.5 < own[:-1].min()


@pytest.mark.parametrize("seed", range(3))
def test_a_loose_group_is_kept_although_a_large_one_could_be_halved(seed):
    generator = torch.Generator().manual_seed(seed)
    halves = torch.cat([family(20, 1.1, generator) for _ in range(2)]) + 1.5 * torch.randn(
        400, generator=generator
    )
    points = torch.cat([halves, family(40, 1.5, generator), 1.3 * family(10, 1.15, generator)])
    assert View("subject", points).grouping(3).groups.tolist() == [0] * 40 + [1] * 40 + [2] * 10


def test_strays_with_little_in_common_do_not_add_to_the_number_of_groups():
    generator = torch.Generator().manual_seed(0)
    kinds = [family(5, 2.0, generator) for _ in range(3)]
    assert View("subject", torch.cat([*kinds, 2.04 * family(3, 0.45, generator)])).best_count() == 3


def test_a_run_of_near_copies_leaves_the_rest_of_its_group_in_training():
    generator = torch.Generator().manual_seed(0)
    first, second = family(6, 1.0, generator), family(10, 1.0, generator)
    burst = first[0] + 0.2 * torch.randn(5, 400, generator=generator)
    found = View("subject", torch.cat([burst, first, second])).grouping(2)
    assert found.typicality[6:11, 0].mean() > 0.6


def test_every_picture_is_typical_of_an_only_group():
    points = family(12, 1.0, torch.Generator().manual_seed(0))
    assert View("subject", points).grouping(1).typicality.eq(1).all()


@given(st.integers(0, 1000), st.integers(1, 4))
def test_two_thirds_of_every_group_is_fully_typical(seed, count):
    votes = torch.rand(12, count, generator=torch.Generator().manual_seed(seed))
    labels = torch.arange(12) % count
    typical = typicality(votes, torch.arange(12), labels)
    assert 0 <= typical.min() <= typical.max() <= 1
    for group in range(count):
        assert typical[labels == group, group].eq(1).sum() >= 8 / count
