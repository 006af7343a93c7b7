"""A picture stays the same picture when it is read at another size."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms.functional import to_pil_image

from concept_discovery.demo.host import PACK
from concept_discovery.formats.pictures import read_pictures
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet, Source
from concept_discovery.kernels.concepts.discovery.continuation import continuing
from concept_discovery.kernels.concepts.editing import merge, subset
from concept_discovery.kernels.concepts.sources import find_among
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.identity import count_different, recognise, signatures
from concept_discovery.kernels.pictures import square, thumbnail

GARMENTS = sorted((PACK / "demo" / "pictures").glob("*.png"))


def thumbnails(paths, max_size=1536):
    return [thumbnail(picture) for picture in read_pictures(paths, max_size)]


def read(paths, max_size=1536):
    return signatures(thumbnails(paths, max_size))


def sources(paths, max_size=1536):
    return tuple(map(Source, (path.name for path in paths), thumbnails(paths, max_size)))


def set_of(pictures, groups, role="subject"):
    weights = F.one_hot(torch.tensor(groups)).float()
    vectors = {"l": torch.zeros(1, 4)}
    concepts = tuple(Concept(f"c{k + 1}", vectors, role) for k in range(weights.shape[1]))
    return ConceptSet("SD1", concepts, pictures, weights)


def scenery(seed, height, width):
    """Shapes of all sizes, as in a photo."""
    generator = torch.Generator().manual_seed(seed)
    layers = (torch.rand(1, 3, side, side, generator=generator) / side for side in (3, 9, 27, 81))
    return 2 * sum(F.interpolate(each, (height, width), mode="bilinear") for each in layers)[0]


def saved(folder, pictures, suffix="png"):
    paths = [folder / f"{number}.{suffix}" for number in range(len(pictures))]
    for picture, path in zip(pictures, paths, strict=True):
        to_pil_image(picture.clamp(0, 1)).save(path)
    return paths


@pytest.fixture
def burst(tmp_path):
    """One scene, the same with a small spot, a little brighter, and moved by a hundredth."""
    wide = scenery(0, 300, 404)
    scene, spotted = wide[..., :400], wide[..., :400].clone()
    spotted[:, 140:150, 190:200] = 1
    return saved(tmp_path, [scene, spotted, 1.01 * scene, wide[..., 4:]])


@given(
    seed=st.integers(0, 1000),
    shape=st.tuples(st.integers(250, 500), st.integers(250, 500)),
    sizes=st.tuples(st.integers(96, 600), st.integers(96, 600)),
    suffix=st.sampled_from(["bmp", "jpg"]),
)
def test_a_picture_of_any_shape_is_itself_at_any_two_sizes_and_no_other(
    tmp_path_factory, seed, shape, sizes, suffix
):
    pictures = [scenery(seed, *shape), scenery(seed + 1, *shape)]
    paths = saved(tmp_path_factory.mktemp("sizes"), pictures, suffix)
    assert recognise(read(paths, sizes[0]), read(paths[:1], sizes[1])) == [0, None]


@pytest.mark.parametrize("max_size", [16, 32, 48])
def test_garments_are_known_again_and_others_are_not(max_size):
    expected = [*range(15), *[None] * 10]
    assert recognise(read(GARMENTS, max_size), read(GARMENTS[:15])) == expected
    assert recognise(read(GARMENTS), read(GARMENTS[:15], max_size)) == expected


def test_other_photos_of_a_subject_are_other_pictures(samples):
    paths = sorted(samples.glob("photos/dreambooth/*/*"))
    expected = [None if number % 2 else number // 2 for number in range(len(paths))]
    assert recognise(read(paths, 100), read(paths[::2])) == expected


def test_among_near_duplicates_the_nearest_wins(burst):
    assert recognise(read(burst[1:], 256), read(burst[:1])) == [0, 0, 0]
    assert recognise(read(burst[::-1], 256), read(burst)) == [3, 2, 1, 0]


def test_a_mirrored_tinted_or_blank_picture_is_another():
    scene, blank = scenery(0, 128, 128), torch.zeros(3, 128, 128)
    tinted = scene * torch.tensor([1, 0.9, 0.8])[:, None, None]
    pictures = [thumbnail(each) for each in (scene, scene.flip(-1), tinted, blank, blank + 0.1)]
    assert count_different(pictures, enough=9) == 5


def test_copies_at_other_sizes_count_as_one_picture():
    pictures = [each for size in (64, 64, 32) for each in thumbnails(GARMENTS[:3], size)]
    assert [count_different(pictures, enough) for enough in (2, 3, 4)] == [2, 3, 3]


def test_at_another_size_a_removed_concepts_pictures_are_still_not_trained_on():
    start = subset(set_of(sources(GARMENTS[:4]), [0, 1, 2, 2]), [0, 1])
    assignment = continuing(start, sources(GARMENTS[4::-1], 40))
    assert assignment.candidates.any(1).tolist() == [True, False, False, False, False]
    assert assignment.members.tolist() == [[0, 0], [0, 0], [0, 0], [0, 1], [1, 0]]


def test_a_near_duplicate_does_not_get_the_weights_of_its_twin(burst):
    start = subset(set_of(sources(burst), [0, 2, 1, 1]), [0, 1])
    assignment = continuing(start, sources(burst[:2], 256))
    assert assignment.members.tolist() == [[1, 0], [0, 0]]


def test_sets_that_read_a_picture_at_different_sizes_both_keep_it_when_merged():
    subjects = set_of(sources(GARMENTS[:2]), [0, 1])
    looks = set_of(sources(GARMENTS[:2], 32), [1, 0], "look")
    assignment = continuing(merge(subjects, looks), sources(GARMENTS[:2], 48))
    assert assignment.members.tolist() == [[1, 0, 0, 1], [0, 1, 1, 0]]


def test_parts_keep_their_masks_at_another_size_and_in_any_order():
    start = set_of(sources(GARMENTS[:3]), [0, 1, 1], "part")
    masks = (start.weights[..., None, None] * torch.tensor([255, 254, 253]).view(3, 1, 1, 1)).byte()
    start = replace(start, masks=masks.expand(3, 2, 8, 8))
    for order in ([2, 0, 1], [1, 0]):
        assignment = continuing(start, sources([GARMENTS[n] for n in order], 32))
        assert torch.equal(assignment.masks, start.masks[order])
    with pytest.raises(UserError, match="None of these pictures shows <c1>"):
        continuing(start, sources(GARMENTS[1:3]))
    with pytest.raises(UserError, match="only on the pictures that they were found in"):
        continuing(start, sources(GARMENTS[:4]))


def test_pictures_that_differ_only_at_their_ends_are_known_apart():
    garments = read_pictures(sorted((PACK / "demo" / "pictures").iterdir())[:4])
    wide = [
        Source.of(str(n), torch.nn.functional.pad(each, (128, 0)))
        for n, each in enumerate(garments)
    ]
    assert find_among(wide[::-1], wide) == [3, 2, 1, 0]
    assert count_different((each.thumbnail for each in wide), enough=9) == 4
    assert wide[0].picture.shape == (3, 128, 384)


def test_a_picture_is_known_by_the_central_square_that_version_1_kept():
    pictures = [scenery(seed, 300, 450) for seed in range(5)]
    whole = [Source.of("", each) for each in pictures]
    stored = [Source.of("", square(each, 128)) for each in pictures[:4]]
    assert find_among(whole, stored) == [0, 1, 2, 3, None]
    assert find_among(stored, whole) == [0, 1, 2, 3]
