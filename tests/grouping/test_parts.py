import pytest
import torch
import torch.nn.functional as F

from concept_discovery.benchmarks._composites import on_backgrounds
from concept_discovery.benchmarks._grouped import matched_iou
from concept_discovery.benchmarks._photos import photos
from concept_discovery.demo.scenes import scenes
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.grouping import GroupSettings, find_groups, parts
from concept_discovery.kernels.grouping.regions import find_regions
from concept_discovery.kernels.pictures import InMemory


def find_parts(features, pictures, count, ignore_colour=False):
    settings = GroupSettings(count, "parts", ignore_colour=ignore_colour)
    found = find_groups(InMemory(pictures), features, settings)
    assert found.members.equal(found.masks.flatten(2).any(2).bool())
    torch.testing.assert_close(found.soft_assignment.sum(1), torch.ones(len(pictures)))
    return found.masks / 255


def blocks(backdrop, count=6):
    """A red square in every picture, and a blue bar in every other."""
    pictures = torch.tensor(backdrop)[:, None, None].repeat(count, 1, 64, 64)
    truth = torch.zeros(count, 2, 64, 64, dtype=torch.bool)
    for n in range(count):
        truth[n, 0, 8 + 2 * n : 24 + 2 * n, 8:24] = True
        truth[n, 1, 10:50, 36 + 2 * n : 46 + 2 * n] = n % 2 == 0
    for mask, colour in zip(truth.unbind(1), ([0.9, 0.1, 0.1], [0.1, 0.1, 0.9]), strict=True):
        pictures.movedim(1, -1)[mask] = torch.tensor(colour)
    return list(pictures), truth


@pytest.mark.parametrize("backdrop", [(0.0, 0.0, 0.0), (1.0, 1.0, 1.0), (0.3, 0.7, 0.2)])
def test_parts_are_found_on_any_plain_backdrop_and_are_empty_where_absent(pixels, backdrop):
    pictures, truth = blocks(backdrop)
    masks = find_parts(pixels, pictures, 2)
    assert matched_iou(masks, truth) > 0.9
    assert masks.any((2, 3)).sum(1).tolist() == [2, 1] * 3
    assert masks.sum(1).max() == 1


def test_the_number_of_parts_is_chosen_across_chunks_and_repeats_exactly(pixels, monkeypatch):
    pictures, truth = blocks((0.5, 0.5, 0.5))
    monkeypatch.setattr(parts, "SCENES_AT_ONCE", 4)
    masks = find_parts(pixels, pictures, 0)
    assert masks.shape == (6, 2, 64, 64)
    assert matched_iou(masks, truth) > 0.9
    assert torch.equal(find_parts(pixels, pictures, 0), masks)


@pytest.mark.parametrize(("neck", "count"), [(3, 2), (12, 1)])
def test_things_that_touch_are_cut_apart_and_one_with_a_waist_is_not(neck, count):
    scene = torch.zeros(1, 3, 64, 64)
    scene[..., 20:40, 8:28] = scene[..., 20:40, 34:54] = scene[..., 24 : 24 + neck, 28:34] = 1
    (regions,) = find_regions(F.avg_pool2d(scene, 2), scene)
    assert regions.unique().tolist() == list(range(count + 1))
    assert regions[30, 18] == 1 and regions[30, 44] == count
    assert regions[25, 10:52].all()


def test_masks_lie_over_the_whole_picture_and_parts_keep_their_shape(pixels):
    pictures, truth = blocks((1.0, 1.0, 1.0))
    margins = [(64, 0) if n < 3 else (0, 0, 0, 64) for n in range(6)]  # to the right, or on top
    pictures = [F.pad(each, own, value=1) for each, own in zip(pictures, margins, strict=True)]
    truth = [F.pad(each, own).float() for each, own in zip(truth, margins, strict=True)]
    truth = torch.stack([F.adaptive_avg_pool2d(each, 64) for each in truth]) > 0.5
    assert matched_iou(find_parts(pixels, pictures, 2), truth) > 0.9


@pytest.mark.usefixtures("unseen_set")
@pytest.mark.parametrize("painted", [False, True])
def test_garments_in_scenes_get_their_own_masks(request, dinov2, painted):
    made = scenes(["trousers", "coat", "boot"], count=5, each=2, side=128, seed=0)
    if painted:
        request.getfixturevalue("samples")
        made = on_backgrounds(made, photos("paintings")["van_gogh"], seed=0)
    assert matched_iou(find_parts(dinov2, list(made.pictures), 3, True), made.truth) > 0.6


@pytest.mark.parametrize(
    ("pictures", "count", "message"),
    [
        ([], 2, "no pictures"),
        ([torch.full((3, 64, 64), 0.5)] * 2, 0, "Nothing stands out"),
        (blocks((0.0, 0.0, 0.0), 1)[0], 3, "Asked for 3 parts.*number 2"),
    ],
)
def test_scenes_without_enough_parts_say_what_to_change(pixels, pictures, count, message):
    with pytest.raises(UserError, match=message):
        find_parts(pixels, pictures, count)
