"""The discovery benchmark reports today's code, on pictures that the demo model never saw."""

import pytest
import torch

from concept_discovery.benchmarks._garment_sets import HELD_OUT, TUNING, garment_set
from concept_discovery.benchmarks._stored import StoredRuns, code_version
from concept_discovery.demo import garments


def test_a_stored_run_serves_only_the_code_that_made_it(tmp_path):
    first = StoredRuns(tmp_path, "earlier").row("run", lambda: {"accuracy": 0.9})
    assert first == {"code": "earlier", "accuracy": 0.9}
    assert StoredRuns(tmp_path, "earlier").row("run", pytest.fail) == first
    today = StoredRuns(tmp_path, "today").row("run", lambda: {"accuracy": 0.8})
    assert today == {"code": "today", "accuracy": 0.8}


@pytest.mark.parametrize("name", ["kernels/grouping/space.py", "demo/weights/judge.safetensors"])
def test_the_version_follows_the_content_of_source_and_weights_and_not_their_place(tmp_path, name):
    def version_of(pack, content):
        (path := tmp_path / pack / name).parent.mkdir(parents=True)
        path.write_text(content)
        return code_version(tmp_path / pack)

    assert version_of("one", "1") == version_of("copy", "1") != version_of("changed", "2")


def test_held_out_sets_are_of_the_test_split_and_tuning_sets_are_not(monkeypatch):
    shades = {"train": 0, "t10k": 255}

    def flat(split):
        return torch.full((100, 1, 28, 28), shades[split]), torch.arange(100) % 10

    monkeypatch.setattr(garments, "read_split", flat)
    assert all(garment_set(number).pictures.flatten(1).any(1).all() for number in HELD_OUT)
    assert not any(garment_set(number).pictures.any() for number in (TUNING[0], TUNING[-1]))
