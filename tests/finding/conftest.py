import pytest
from swatches import write_swatches

from concept_discovery.backends.resident import Resident
from concept_discovery.demo.training.clip import FOLDER as DEMO_CLIP
from concept_discovery.formats.feature_folder import FeatureFolder
from concept_discovery.networks.extractors import load_extractor


@pytest.fixture
def folder(tmp_path):
    return write_swatches(tmp_path / "pictures")


@pytest.fixture
def store(tmp_path):
    return FeatureFolder(tmp_path / "store")


@pytest.fixture
def reader():
    return Resident(load_extractor("open_clip/demo-clip", roots=[DEMO_CLIP.parent]))


@pytest.fixture
def pixels():
    return Resident(load_extractor("pixels"))


@pytest.fixture
def counted(monkeypatch):
    """Call it with an object and a method's name, for the first argument of each later call."""

    def count(owner, name):
        calls, real = [], getattr(owner, name)

        def counting(first, *others, **named):
            calls.append(first)
            return real(first, *others, **named)

        monkeypatch.setattr(owner, name, counting)
        return calls

    return count
