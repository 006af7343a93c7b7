import torch
from hypothesis import given
from hypothesis import strategies as st

from concept_discovery.kernels.concepts.composition.parser import parse_terms
from concept_discovery.kernels.concepts.composition.regions import fitted_mask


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
