import pytest

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.backends.resident import Resident
from concept_discovery.demo.garments import GARMENTS
from concept_discovery.demo.host import PACK
from concept_discovery.formats.picture_folders import list_pictures
from concept_discovery.formats.pictures import read_pictures
from concept_discovery.kernels.concepts.discovery.discover import discover
from concept_discovery.kernels.concepts.discovery.settings import Settings
from concept_discovery.networks.extractors import load_extractor


@pytest.fixture(scope="session")
def pictures():
    """Six of the demo's sample pictures."""
    return read_pictures(list(list_pictures(PACK / "demo" / "pictures").values())[:6])


@pytest.fixture(scope="session")
def run(demo, pictures):
    """A very short discovery on the demo model. Keywords go to `discover` or to its settings."""

    def run(backend=None, pictures=pictures, **options):
        settings = {"num_concepts": 2, "steps": 4, "samples": 0}
        settings |= {k: options.pop(k) for k in list(options) if k in Settings.__dataclass_fields__}
        options.setdefault("features", lambda: Resident(load_extractor("pixels")))
        return discover(backend or ComfyBackend(*demo), pictures, Settings(**settings), **options)

    return run


@pytest.fixture(scope="session")
def two_kinds(unseen_set):
    """Four pairs of trousers and four bags, and which each is."""
    data = unseen_set(["trousers", "bag"], 4, seed=0)
    return list(data.pictures), (data.garments == GARMENTS.index("bag")).long()


@pytest.fixture(scope="session")
def train(run):
    """One step on given groups."""
    return lambda groups, **options: run(pictures=None, groups=groups, **{"steps": 1} | options)
