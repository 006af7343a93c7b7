from functools import cache, partial

import pytest
import torch

from concept_discovery.demo import scenes
from concept_discovery.demo.families import random_checkpoint


@pytest.fixture
def inference_mode():
    """As the host runs nodes."""
    with torch.inference_mode():
        yield


@pytest.fixture(scope="session")
def tiny(data):
    """Builds each tiny random checkpoint once."""
    return cache(random_checkpoint)


@pytest.fixture
def sd1(tiny):
    return tiny("SD1")


@pytest.fixture(scope="session")
def word_concepts(demo):
    return partial(scenes.word_concepts, demo)
