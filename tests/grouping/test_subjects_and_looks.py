import pytest
import torch
from second_device import second_device, tolerance

from concept_discovery.backends.comfy.managed import Managed
from concept_discovery.benchmarks._grouped import rightly_grouped
from concept_discovery.benchmarks._photos import filtered, photos
from concept_discovery.demo.garments import TINTS
from concept_discovery.kernels.concepts.grouping import group_pictures
from concept_discovery.kernels.errors import UserError
from concept_discovery.networks.extractors import load_extractor

BOTH = ["subject", "look"]
NOISE = list(torch.rand(6, 3, 40, 56, generator=torch.Generator().manual_seed(0)))


def test_garments_and_tints_are_told_apart_with_two_pairs_missing(dinov2, unseen_set):
    drawn = unseen_set(["trousers", "bag", "sneaker"], 6, seed=0)
    white = drawn.pictures[drawn.garments.argsort()].amax(1, keepdim=True)
    garments, tints = torch.arange(18) // 6, torch.arange(18) % 3
    pictures = white * torch.tensor(list(TINTS.values()))[tints, :, None, None]
    shown = (garments != tints) | (garments == 2)
    subjects, looks = group_pictures(dinov2, list(pictures[shown]), BOTH, 6)
    assert (subjects.role, looks.role) == ("subject", "look")
    assert rightly_grouped(subjects.groups, garments[shown]) > 0.9
    assert rightly_grouped(looks.groups, tints[shown]) == 1


@pytest.mark.usefixtures("samples")
def test_looks_follow_light_and_texture_while_subjects_follow_the_class(dinov2):
    classes = photos("imagenette")
    pictures = [
        filtered(classes[name][13 + index], ("night", "blur", "grain")[index % 3])
        for name in ("church", "english_springer")
        for index in range(6)
    ]
    subjects, looks = group_pictures(dinov2, pictures, BOTH, 5)
    assert rightly_grouped(subjects.groups, torch.arange(12) // 6) > 0.8  # filters cost a little
    assert looks.groups.tolist() == [0, 1, 2] * 4


@pytest.mark.usefixtures("samples")
def test_looks_tell_the_painters_apart(dinov2):
    monet, van_gogh = photos("paintings").values()
    (found,) = group_pictures(dinov2, [*monet, *van_gogh], ["look"], 2)
    painters = torch.tensor([0] * len(monet) + [1] * len(van_gogh))
    assert rightly_grouped(found.groups, painters) > 0.9


def test_the_colour_extractor_sees_colour_and_brightness():
    colours = torch.tensor([[0.0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 1], [1, 0.5, 0]]).repeat(2, 1)
    pictures = [0.9 * c[:, None, None] + 0.1 * NOISE[n % 6] for n, c in enumerate(colours)]
    (found,) = group_pictures(Managed(load_extractor("colour")), pictures, ["subject"], 4)
    assert found.groups.tolist() == [0, 1, 2, 3] * 2


@pytest.mark.parametrize("size", [1, 2])
def test_one_or_two_pictures_are_one_subject_with_one_look(pixels, size):
    for found in group_pictures(pixels, NOISE[:size], BOTH, 0):
        assert found.groups.tolist() == [0] * size
        assert found.closeness.tolist() == [[1.0]] * size


def test_black_white_and_tiny_pictures_of_mixed_sizes_are_grouped(pixels):
    pictures = [torch.zeros(3, 9, 300), torch.ones(3, 1, 1), torch.zeros(3, 64, 64)]
    for found in group_pictures(pixels, pictures, BOTH, 4):
        assert found.groups.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("pictures", "roles", "count", "looks", "message"),
    [
        ([], ["subject"], 0, 0, "no pictures"),
        (NOISE[:2], ["look"], 3, 0, r"fewer pictures \(2\) than concepts \(3\)"),
        (NOISE[:1] * 4, ["subject"], 2, 0, "at most 1 subject, as copies count once"),
        (NOISE[:2] * 4, BOTH, 0, 3, "at most 2 subjects and 2 looks"),
        ([NOISE[0], NOISE[1] * torch.nan], ["subject"], 1, 0, "pixels gave NaN"),
        ([NOISE[0], NOISE[1] * torch.nan], ["look"], 1, 0, "pixels gave NaN"),
    ],
)
def test_what_cannot_be_grouped_says_what_to_change(pixels, pictures, roles, count, looks, message):
    with pytest.raises(UserError, match=message):
        group_pictures(pixels, pictures, roles, count, looks)


def test_grouping_repeats_on_another_device_and_leaves_the_global_generator_alone(pixels):
    before = torch.get_rng_state()
    here = group_pictures(pixels, NOISE, BOTH, 4)
    with second_device(), torch.inference_mode():
        there = group_pictures(Managed(load_extractor("pixels")), NOISE, BOTH, 4)
    for a, b in zip(here, there, strict=True):
        torch.testing.assert_close(a.closeness, b.closeness, atol=tolerance(), rtol=0)
    assert torch.equal(before, torch.get_rng_state())


def test_progress_reaches_the_last_picture(pixels):
    seen = []
    group_pictures(pixels, NOISE, ["subject"], 2, observe=seen.append)
    assert [(each.done, each.total) for each in seen] == [(0, 6), (6, 6)]
