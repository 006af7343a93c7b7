"""The command's model needs a tokenizer, whose files come apart from the weights."""

import comfy.sd
import pytest
import torch

from concept_discovery.backends.diffusers.pipelines import load_pipeline
from concept_discovery.demo.families import random_checkpoint
from concept_discovery.demo.to_diffusers import to_diffusers
from concept_discovery.kernels.errors import UserError


def test_a_failed_download_is_not_blamed_on_the_checkpoint(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("diffusers.loaders.single_file.snapshot_download", offline)
    with torch.inference_mode():
        comfy.sd.save_checkpoint(str(tmp_path / "x.safetensors"), *random_checkpoint("SD1"))
    with pytest.raises(UserError, match=r"^'x.safetensors' .* tokenizer .* not be downloaded"):
        load_pipeline(str(tmp_path / "x.safetensors"), torch.float32)


def test_a_tokenizer_without_its_vocabulary_is_refused(tmp_path):
    to_diffusers(random_checkpoint("SDXL")).save_pretrained(tmp_path)
    (tmp_path / "tokenizer_2" / "tokenizer.json").unlink()
    with pytest.raises(UserError, match=r"tokenizer_2 .* lacks CLIP's vocabulary"):
        load_pipeline(str(tmp_path), torch.float32)
