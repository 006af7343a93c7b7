"""Fixtures on the real ComfyUI: imported into this process, or running as a server."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from concept_discovery.demo import garments
from concept_discovery.demo.host import import_host
from concept_discovery.demo.server import running_server

DATA = Path(tempfile.mkdtemp(prefix="concept-discovery-"))
import_host(DATA)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_unconfigure():
    shutil.rmtree(DATA)


@pytest.fixture(scope="session")
def data():
    """The base directory of the ComfyUI in this process."""
    for folder in ("input", "output", "models/embeddings", "models/checkpoints"):
        (DATA / folder).mkdir(parents=True, exist_ok=True)
    return DATA


@pytest.fixture(scope="session")
def demo(data):
    """The demo model, clip and vae, built in inference mode as a loader node builds them."""
    from concept_discovery.demo.model import load_checkpoint

    with torch.inference_mode():
        return load_checkpoint()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One for each file of tests, as what a file saves would change the results of the next."""
    with running_server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture(scope="session")
def samples():
    """Pictures, embeddings and GANs made by others, which cannot be part of the repository."""
    if "CONCEPT_SAMPLES" not in os.environ:
        pytest.skip("CONCEPT_SAMPLES is not set")
    return Path(os.environ["CONCEPT_SAMPLES"])


@pytest.fixture(scope="session")
def unseen_set():
    """Draws pictures from Fashion-MNIST's test split."""
    if not garments.FOLDER.is_dir():
        pytest.skip("Fashion-MNIST is not installed")
    return garments.unseen_set
