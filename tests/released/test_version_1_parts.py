"""In version 1, the masks of parts covered only each picture's central square."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from concept_discovery.formats.library import load_concepts, save_concepts
from concept_discovery.nodes.discovery import DiscoverConcepts
from concept_discovery.nodes.sockets import to_image

STORED = Path(__file__).parent / "version_1" / "parts"


def scenes():
    """What the set was found in: two wide pictures of a red block and a blue one."""
    pictures = torch.zeros(2, 3, 96, 192)
    for n, picture in enumerate(pictures):
        picture[0, 8 + 8 * n : 40 + 8 * n, 56:88] = picture[2, 48 - 8 * n : 80 - 8 * n, 104:136] = 1
    return pictures


def continued(demo, start):
    inputs = demo._asdict() | {"images": to_image(scenes()), "concepts": start}
    inputs |= {"steps": 1, "samples": 0, "resolution": 0}
    found, _, _, masks = DiscoverConcepts.execute(**{k: [v] for k, v in inputs.items()}).args
    return found, torch.stack(masks)


@pytest.mark.parametrize("history", ["as stored", "saved again", "continued and saved"])
def test_the_masks_stay_on_their_parts(demo, tmp_path, history):
    start = load_concepts(STORED)
    assert start.masks.equal(load_file(STORED / "parts.concepts")["masks"])
    if history == "continued and saved":
        start = replace(continued(demo, start)[0], training=None)
    if history != "as stored":
        start = load_concepts(save_concepts(start, "again", [tmp_path]).files[-1])
    masks = torch.nn.functional.interpolate(continued(demo, start)[1], (96, 192)) > 0.5
    blocks = scenes()[:, ::2] > 0
    overlap = (masks & blocks).sum((2, 3)) / (masks | blocks).sum((2, 3))
    assert overlap.min() > 0.8
