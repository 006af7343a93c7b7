"""Each picture is read once, a few at a time, and never again while a store knows it."""

import json
from types import SimpleNamespace

import pytest
import torch

from concept_discovery.backends.resident import Resident
from concept_discovery.benchmarks._groupers import MemoryStore
from concept_discovery.kernels.grouping import ROLES, GroupSettings, find_groups
from concept_discovery.kernels.pictures import InMemory
from concept_discovery.networks.extractors import load_extractor


class Watched(InMemory):
    """Scenes with a block of some colour on white."""

    def __init__(self, count):
        colours = torch.rand(count, 3, 1, 1, generator=torch.Generator().manual_seed(0))
        scenes = torch.ones(count, 3, 48, 64)
        scenes[:, :, 12:30, 20:40] = colours
        super().__init__(list(scenes))
        self.reads = []

    def read(self, indices, size):
        self.reads.append(list(indices))
        return super().read(indices, size)


@pytest.mark.parametrize("find", ROLES)
def test_a_second_run_reads_nothing_and_gives_the_same(pixels, find):
    store, settings, pictures = MemoryStore(), GroupSettings(4, find), Watched(20)
    first = find_groups(pictures, pixels, settings, store)
    assert [index for read in pictures.reads for index in read] == list(range(20))
    assert len(pictures.reads) > 1

    idle, pictures = SimpleNamespace(network=pixels.network), Watched(20)  # it cannot be loaded
    second = find_groups(pictures, idle, settings, store)
    assert pictures.reads == []
    assert second.report == json.loads(json.dumps(first.report))
    assert second.soft_assignment.equal(first.soft_assignment)


def test_only_a_new_picture_is_read_whatever_the_number_of_groups(pixels):
    store, more = MemoryStore(), Watched(6)
    find_groups(InMemory(more.tensors[1:]), pixels, GroupSettings(2), store)
    find_groups(more, pixels, GroupSettings(3), store)
    assert more.reads == [[0]]


def test_other_features_are_not_taken_from_the_store(pixels):
    store, pictures, edges = MemoryStore(), Watched(3), Resident(load_extractor("edges"))
    find_groups(pictures, pixels, GroupSettings(), store)
    find_groups(pictures, pixels, GroupSettings(ignore_colour=True), store)
    find_groups(pictures, edges, GroupSettings(), store)
    assert pictures.reads == [[0, 1, 2]] * 3


def test_a_preview_is_the_whole_picture_in_its_own_shape(pixels):
    tall = torch.zeros(3, 880, 220)
    tall[:, :100] = 1
    (source,) = find_groups(InMemory([tall]), pixels, GroupSettings()).sources
    assert source.picture.shape == (3, 512, 128)
    assert (source.picture[:, :46].min(), source.picture[:, 70:].max()) == (1, 0)
