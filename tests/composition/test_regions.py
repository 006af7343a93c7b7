import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from concept_discovery.kernels.concepts.composition.parser import parse_terms
from concept_discovery.kernels.concepts.composition.regions import Area, Box, fitted_mask
from concept_discovery.kernels.concepts.composition.terms import (
    PLAIN,
    Term,
    adapted_negative,
    compose,
    needed_negatives,
)
from concept_discovery.kernels.diffusion.lora import Lora
from concept_discovery.kernels.errors import UserError


def edges(pixels):
    return st.lists(st.integers(0, pixels), min_size=2, max_size=2, unique=True).map(sorted)


@given(st.integers(1, 20), st.integers(1, 20), st.data())
def test_a_region_in_numbers_covers_what_its_pixels_would(rows, columns, data):
    height, width, latents = 8 * rows, 8 * columns, torch.zeros(2, 4, rows, columns)
    (left, right), (top, bottom) = data.draw(edges(width)), data.draw(edges(height))
    pixels = torch.zeros(1, height, width)
    pixels[:, top:bottom, left:right] = 1
    (term,) = parse_terms(
        f"a MASK({left / width} {right / width}, {top / height} {bottom / height})"
    )
    assert term.prompt == ["a"]
    torch.testing.assert_close(fitted_mask(term.mask, latents), fitted_mask(pixels, latents))


@given(st.integers(1, 20), edges(1000))
def test_an_area_is_whole_cells_and_never_none(columns, thousandths):
    (term,) = parse_terms("a AREA({} {})".format(*(each / 1000 for each in thousandths)))
    (row,) = fitted_mask(term.mask, torch.zeros(1, 4, 1, columns))[0, 0].tolist()
    assert set(row) <= {0, 1}
    assert sum(row) >= 1
    assert abs(sum(row) - (thousandths[1] - thousandths[0]) * columns / 1000) <= 1


def test_masks_are_frames_for_a_video_and_pictures_for_a_single_frame():
    masks = torch.arange(4.0).view(4, 1, 1).expand(4, 16, 16)
    video, pictures = torch.zeros(3, 16, 2, 2, 2), torch.zeros(3, 16, 1, 2, 2)
    assert fitted_mask(masks, video)[..., 0, 0].tolist() == [[[0.5, 2.5]]] * 3
    assert fitted_mask(masks, pictures)[..., 0, 0].tolist() == [[[0]], [[1]], [[2]]]


def test_latents_of_one_axis_compose_but_take_no_region():
    u, (c, d) = torch.zeros(1, 1, 2), torch.tensor([[[[2.0, 0]]], [[[1.0, 3]]]])
    assert compose(u, parse_terms("rain AND_PERP wind"), [c, d]).tolist() == [[[2, 3]]]
    with pytest.raises(UserError, match="no height and width"):
        compose(u, parse_terms("rain MASK(0 0.5)"), [c])


WEIGHTS, REGIONS = st.sampled_from([-0.5, 0.5, 1, 1.5]), [Box(0, 0.5), Box(0.5, 1), Area(0, 0.5)]
PROMPTS = st.sampled_from([["fog"], [Lora({})], [Lora({})]])


@given(
    st.lists(st.builds(Term, PROMPTS, WEIGHTS, mask=st.sampled_from([None, *REGIONS])), max_size=4),
    st.sampled_from([1, 3]),
)
def test_the_needed_negatives_are_those_that_the_result_has_a_gradient_for(terms, cfg):
    adaptations = {PLAIN, *(term.adaptation for term in terms)}
    u = {each: torch.zeros(1, 1, 1, 2, requires_grad=True) for each in adaptations}
    negative = adapted_negative(u[PLAIN], terms, {k: v for k, v in u.items() if k != PLAIN})
    positive = compose(negative, terms, [-u[term.adaptation] for term in terms])
    seen = [positive] if cfg == 1 else [positive, negative]
    slopes = [torch.autograd.grad(each.sum(), [*u.values()], retain_graph=True) for each in seen]
    expected = {each for row in slopes for each, slope in zip(u, row, strict=True) if slope.any()}
    assert needed_negatives(terms, u[PLAIN], guided=cfg != 1) == expected
