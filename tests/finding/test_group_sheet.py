"""Each picture has a colour of its own, by which it is found on the sheet."""

import numpy as np
import pytest
import torch
from PIL import ImageColor

from concept_discovery.kernels.concepts.concept import Source
from concept_discovery.kernels.grouping import Group, Groups
from concept_discovery.kernels.pictures import InMemory
from concept_discovery.sheets.groups import DOUBT, group_sheet, summary

MARK = 7  # the blue of every picture, and of nothing else


def coloured(count, labels, doubtful=(), duplicates=(), masks=None):
    colours = torch.tensor([[n // 256, n % 256, MARK] for n in range(count)], dtype=torch.uint8)
    thumbnails = colours[:, :, None, None].expand(-1, -1, 128, 128)
    members = torch.tensor(labels)[:, None] == torch.arange(max(labels) + 1)
    role, aspect = ("subject", 1) if masks is None else ("part", 2)
    return Groups(
        tuple(Group(f"c{k + 1}", role, ("tin",)[:k]) for k in range(max(labels) + 1)),
        tuple(Source(f"{n}.png", each, aspect) for n, each in enumerate(thumbnails)),
        members,
        members.float(),
        torch.isin(torch.arange(count), torch.tensor(doubtful)),
        torch.zeros(count).bool(),
        dict(duplicates),
        masks,
        InMemory([]),
    )


def drawn(sheet):
    """For each pixel, the picture that it belongs to, or -1."""
    red, green, blue = np.moveaxis(np.asarray(sheet).astype(np.int32), -1, 0)
    return np.where(blue == MARK, 256 * red + green, -1)


@pytest.mark.parametrize(("count", "side"), [(3, 128), (2000, 60)])
def test_every_picture_is_shown_once_on_a_sheet_that_a_browser_can_open(count, side):
    sheet = group_sheet(coloured(count, [n % 13 - 1 for n in range(count)]))
    areas = np.bincount(drawn(sheet).flatten() + 1)[1 : count + 1]
    assert side**2 <= areas.min() == areas.max()
    assert max(sheet.size) < 5000


def test_groups_come_first_then_strays_then_copies_beside_their_originals():
    groups = coloured(24, [1, 0] * 11 + [-1, 0], doubtful=[1], duplicates={23: 3})
    sheet = group_sheet(groups)
    found = drawn(sheet)
    rows = [np.nonzero(found == number)[0] for number in range(24)]
    assert max(rows[n].min() for n in range(1, 24, 2)) < min(rows[n].min() for n in range(0, 22, 2))
    assert max(rows[n].max() for n in range(0, 22, 2)) < rows[22].min()
    assert rows[22].max() < rows[3].max() == rows[23].max()
    framed = np.nonzero((np.asarray(sheet) == ImageColor.getrgb(DOUBT)).all(-1))
    assert [found[int(framed[0].mean()), int(framed[1].mean())]] == [1]
    assert summary(groups) == [
        "24 pictures in 2 groups, with 1 doubtful picture, 1 stray and 1 near-duplicate",
        "c1: 12 pictures",
        "c2: 11 pictures, perhaps 'tin'",
    ]


def test_a_part_is_shown_on_the_whole_picture_with_the_rest_dimmed():
    masks = torch.zeros(1, 1, 64, 64, dtype=torch.uint8)
    masks[..., :16] = 255
    rows, columns = np.nonzero(drawn(group_sheet(coloured(1, [0], masks=masks))) == 0)
    assert (np.ptp(rows), np.ptp(columns)) == pytest.approx((64, 32), abs=2)
