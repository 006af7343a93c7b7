"""The same results on a device other than the CPU."""

import pytest
import torch
from second_device import second_device, tolerance
from torch.utils._pytree import tree_leaves

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.backends.comfy.managed import Managed
from concept_discovery.demo.model import load_checkpoint
from concept_discovery.demo.training.clip import FOLDER as DEMO_CLIP
from concept_discovery.kernels.concepts.analysis.metrics import evaluate
from concept_discovery.kernels.concepts.classification.classifier import classify
from concept_discovery.kernels.concepts.classification.settings import ClassifierSettings
from concept_discovery.networks.extractors import load_extractor

PICTURES = list(torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0)))


def test_the_classifier(demo_backend, words):
    concepts = words("bag", "boot", looks=["red"])
    settings = ClassifierSettings(allow_no_match=True, max_draws=4)
    here = classify(demo_backend, concepts, PICTURES, settings).report
    with second_device():
        there = classify(ComfyBackend(*load_checkpoint()), concepts, PICTURES, settings).report
    assert there["labels"] == here["labels"]
    assert there["confidence"] == pytest.approx(here["confidence"], abs=1e-3)


def test_a_judge_that_reads_words(monkeypatch):
    def report():
        clip = load_extractor("open_clip/demo-clip", roots=[DEMO_CLIP.parent])
        monkeypatch.setattr(clip, "vocabulary", lambda _: list("abcde"))
        return evaluate(Managed(clip), PICTURES, ["bag", "boot"])

    with second_device():
        there = report()
    for ours, expected in zip(tree_leaves(there), tree_leaves(report()), strict=True):
        assert ours == pytest.approx(expected, abs=tolerance())
