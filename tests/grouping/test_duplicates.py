import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from concept_discovery.benchmarks._messy import EDITS, off_centre
from concept_discovery.benchmarks._photos import as_tensor, class_folders
from concept_discovery.formats.pictures import read_pictures
from concept_discovery.kernels.grouping import GroupSettings, find_groups
from concept_discovery.kernels.grouping.duplicates import (
    TOLERANCE,
    miniature,
    mismatch,
)
from concept_discovery.kernels.pictures import InMemory, resized


def cloudy(seed):
    coarse = torch.rand(1, 3, 7, 9, generator=torch.Generator().manual_seed(seed))
    return torch.nn.functional.interpolate(coarse, (150, 200), mode="bicubic")[0].clamp(0, 1)


def alike(first, second):
    return bool(mismatch(miniature(first)[None] / 255, miniature(second)[None] / 255) <= TOLERANCE)


@given(st.integers(0, 1000), st.tuples(*[st.integers(0, 15)] * 4), st.integers(50, 300))
def test_a_picture_is_known_at_any_size_with_up_to_a_tenth_cut_off_each_edge(seed, cut, width):
    picture, (left, right, top, bottom) = cloudy(seed), cut
    copy = resized(picture[:, top : 150 - bottom, left : 200 - right], 3 * width // 4, width)
    assert alike(picture, copy) and alike(copy, picture)
    assert not alike(cloudy(seed + 1), copy)


def test_a_mirror_image_a_tint_and_a_detail_are_other_pictures():
    picture = cloudy(0)
    tinted = picture * torch.tensor([1, 0.5, 0.5])[:, None, None]
    assert not any(alike(picture, p) for p in (picture.flip(-1), tinted, picture[:, :75, :100]))


@pytest.mark.parametrize("edit", EDITS)
def test_copies_of_photos_are_listed_and_other_views_of_the_subject_are_not(samples, pixels, edit):
    rng, classes = random.Random(0), class_folders(samples / "photos" / "dreambooth")
    photos = [off_centre(p, rng) for name in ("can", "dog2", "vase") for p in classes[name][:5]]
    photos += [EDITS[edit](photos[index], rng) for index in (1, 7, 13)]
    found = find_groups(InMemory([*map(as_tensor, photos)]), pixels, GroupSettings(3))
    assert found.duplicates == {15: 1, 16: 7, 17: 13}


def test_many_copies_have_one_original_share_its_group_and_change_no_other(pixels):
    pictures = [cloudy(seed) for seed in range(9)]
    copies = [pictures[2]] * 6 + [pictures[2][:, 6:, 9:]] * 6
    alone, found = (
        find_groups(InMemory(p), pixels, GroupSettings(3)) for p in (pictures, pictures + copies)
    )
    assert found.duplicates == dict.fromkeys(range(9, 21), 2)
    assert found.report["duplicates"][0] == {"picture": "picture 10", "original": "picture 3"}
    rows = [*range(9), *[2] * 12]
    assert found.members.equal(alone.members[rows])
    assert found.soft_assignment.equal(alone.soft_assignment[rows])


def test_where_looks_are_found_the_same_photos_under_a_filter_are_no_duplicates(pixels):
    plain = [cloudy(seed) for seed in range(6)]
    grain = 0.1 * torch.randn(150, 200, generator=torch.Generator().manual_seed(0))
    pictures = InMemory(plain + [(picture + grain).clamp(0, 1) for picture in plain])
    assert len(find_groups(pictures, pixels, GroupSettings()).duplicates) == 6
    for find in ("looks", "subjects and looks"):
        assert not find_groups(pictures, pixels, GroupSettings(find=find)).duplicates
    with_copy = InMemory([*plain, plain[1][:, 3:, 3:]])
    assert find_groups(with_copy, pixels, GroupSettings(find="looks")).duplicates == {6: 1}


def test_small_subjects_on_one_backdrop_are_seldom_taken_for_copies(samples):
    """Two of one colour can be, in a miniature."""
    photos = samples / "photos"
    subjects = [
        min(folder.iterdir()) for folder in sorted((photos / "dreambooth").iterdir())[:24:4]
    ]
    backdrop, *things = read_pictures([min((photos / "paintings").rglob("*.jpg")), *subjects])
    scenes = resized(backdrop, 256, 256).repeat(len(things), 1, 1, 1)
    scenes[..., 104:152, 104:152] = torch.stack([resized(each, 48, 48) for each in things])
    pairs = miniature(scenes)[torch.combinations(torch.arange(len(scenes))).T] / 255
    assert (mismatch(*pairs) <= TOLERANCE).float().mean() < 0.1
