"""Sets of format version 2 hold their pictures, in their own file or in one beside it."""

import shutil
from pathlib import Path

import pytest
import torch

from concept_discovery.formats.library import load_concepts, save_concepts
from concept_discovery.kernels.errors import UserError

STORED = Path(__file__).parent / "version_2"


@pytest.mark.parametrize("name", ["inside", "beside"])
def test_a_set_opens_whole_and_is_whole_when_saved_again(tmp_path, name):
    old = load_concepts(STORED / name)
    for found in (old, load_concepts(save_concepts(old, "new", [tmp_path]).files[-1])):
        (concept,), (picture,) = found.concepts, found.pictures
        assert (concept.name, concept.role, concept.name_is_suggested) == ("red fox", "part", True)
        assert (concept.templates, concept.resolution) == (("a sketch of {}",), 64)
        assert concept.vectors["l"].equal(torch.arange(8.0).view(2, 4))
        assert (picture.name, picture.aspect, found.settings) == ("garden/01.jpg", 1.5, {"seed": 3})
        assert picture.thumbnail.flatten().equal((torch.arange(3 * 128**2) % 251).byte())
        assert (found.weights.tolist(), found.masks.flatten().tolist()) == ([[0.5]], [*range(6)])


def test_one_without_its_file_of_pictures_asks_for_it(tmp_path):
    with pytest.raises(UserError, match=r"needs the file 'beside\.pictures'"):
        load_concepts(Path(shutil.copy(STORED / "beside" / "beside.concepts", tmp_path)))
