"""Sets whose concepts have LoRAs: what is written where, and what comes back."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image
from sets import LAYER, contents, made_up, with_loras

from concept_discovery.formats.finished_runs import ResultFolder
from concept_discovery.formats.library import list_saved, load_concepts, save_once, saved_lora
from concept_discovery.formats.tensor_files import read_metadata
from concept_discovery.kernels.concepts.discovery.result import Discovery
from concept_discovery.kernels.concepts.editing import edit
from concept_discovery.kernels.diffusion.lora import Factors, Lora
from concept_discovery.kernels.errors import UserError

ALONE, BOTH = with_loras(made_up()), with_loras(made_up(), keep_vectors=True)
MIXED = edit(ALONE, more=edit(BOTH, more=made_up(seed=1)))


def save(concepts, home, name="x"):
    return save_once(concepts, name, [home / "embeddings", home / "output"], (), [home / "loras"])


def learned(concepts):
    return [(c.name, c.identity, c.trigger, list(c.vectors)) for c in concepts.concepts]


def large_files(home):
    return {path.stat().st_ino for path in contents(home) if path.stat().st_size > 2**20}


def test_a_set_keeps_its_loras_triggers_and_identities_in_each_of_its_folders(tmp_path):
    save(MIXED, tmp_path)
    shutil.rmtree(tmp_path / "loras")
    for root in ("embeddings", "output"):
        assert learned(load_concepts(tmp_path / root / "x")) == learned(MIXED)


def test_a_finished_run_keeps_them_too(tmp_path):
    results = ResultFolder(tmp_path)
    results.save("key", Discovery(MIXED, torch.zeros(6, 0), [(1, 0.5)], {}))
    again = results.load("key").concepts
    assert learned(again) == learned(MIXED)
    assert again.concepts[0].lora.layers[LAYER].up.dtype == torch.float16


def test_each_file_is_listed_as_what_it_is_and_has_a_generated_preview(tmp_path):
    saved = save(concepts := edit(ALONE, "c1, c2_2", "c2_2 = hat", more=BOTH), tmp_path)
    assert list(list_saved([tmp_path / "embeddings"], [tmp_path / "loras"])) == [
        *("x", "x/x_hat.safetensors", "lora:x/x_c1.safetensors", "lora:x/x_hat.safetensors")
    ]
    assert list(list_saved([tmp_path / "output"])) == ["x", "x/x_hat.safetensors"]
    assert saved.triggers == {"c1": "ohwx bag", "hat": "embedding:x_hat"}
    models = sorted(tmp_path.rglob("*.safetensors"))
    assert len(models) == 6
    for path in models:
        concept = concepts.concepts["hat" in path.name]
        with Image.open(path.with_suffix(".preview.png")) as preview:
            assert preview.tobytes() == concept.thumbnail.movedim(0, -1).numpy().tobytes()
            assert not preview.info
        assert read_metadata(path)["modelspec.trigger_phrase"] == saved.triggers[concept.name]


@pytest.mark.parametrize(
    ("family", "resolution", "architecture", "base_model"),
    [
        ("SD1", 0, "stable-diffusion-v1", "sd_v1"),
        ("SD2", 512, "stable-diffusion-v2-512", "sd_v2"),
        ("SD2", 768, "stable-diffusion-v2-768-v", "sd_v2"),
        ("SDXL", 0, "stable-diffusion-xl-v1-base", "sdxl_base_v1-0"),
    ],
)
def test_the_metadata_names_the_base_model(tmp_path, family, resolution, architecture, base_model):
    concept = replace(ALONE.concepts[0], resolution=resolution)
    path = save(ALONE.without_pictures(family, concept), tmp_path).loras["c1"]
    metadata = read_metadata(path)
    assert metadata["modelspec.architecture"] == f"{architecture}/lora"
    assert (metadata["ss_base_model_version"], metadata["ss_network_dim"]) == (base_model, "2")
    assert metadata["ss_v2"] == str(family == "SD2")
    assert json.loads(metadata["ss_tag_frequency"]) == {"subject": {"ohwx bag": 1}}
    assert load_concepts(path).family == family


def test_a_lora_alone_is_the_concept_that_was_saved(tmp_path):
    for name, concepts in {"alone": ALONE, "both": BOTH}.items():
        saved, concept = save(concepts, tmp_path, name), concepts.concepts[0]
        expected = [(f"{name}_c1", *learned(concepts)[0][1:])]
        assert (
            learned(load_concepts(saved.loras["c1"], roots=[tmp_path / "embeddings"])) == expected
        )
        shared = tmp_path / "output" / name / f"{name}_c1.lora.safetensors"
        assert learned(load_concepts(shared)) == expected
        found = saved_lora(concept.identity, [tmp_path / "embeddings"], [])
        assert found == (f"{name}_c1", saved.triggers["c1"])
    with pytest.raises(UserError, match="there is no embedding 'both_c1'"):
        load_concepts(saved.loras["c1"])


def test_a_large_lora_is_on_disk_once_in_all_its_places_and_under_any_names(tmp_path):
    large = with_loras(made_up(), rank=300)
    assert save(large, tmp_path).name == "x"
    assert save(edit(large, rename="c1 = bag"), tmp_path).name == "x_2"
    save(edit(large, keep="c2"), tmp_path, "other")
    assert len(large_files(tmp_path)) == 2


@pytest.mark.parametrize("lost", ["loras/x", "loras/x/x_c1.preview.png", "embeddings/x/x_c2.lora"])
def test_a_deleted_file_is_saved_again(tmp_path, lost):
    first, before = save(BOTH, tmp_path), contents(tmp_path)
    (shutil.rmtree if lost == "loras/x" else type(tmp_path).unlink)(tmp_path / lost)
    assert (save(BOTH, tmp_path), contents(tmp_path)) == (first, before)


def test_a_preview_that_someone_chose_stays_and_makes_no_new_set(tmp_path):
    save(ALONE, tmp_path)
    (preview := tmp_path / "loras" / "x" / "x_c1.preview.png").write_bytes(b"chosen")
    assert (save(ALONE, tmp_path).name, preview.read_bytes()) == ("x", b"chosen")


@pytest.mark.parametrize("other", ["x/mine.safetensors", "bought/X_c2.safetensors"])
def test_other_peoples_loras_are_neither_hidden_nor_joined(tmp_path, other):
    (path := tmp_path / "loras" / other).parent.mkdir(parents=True)
    path.write_bytes(b"other work")
    assert (save(ALONE, tmp_path).name, list(path.parent.iterdir())) == ("x_2", [path])
    assert [folder.name for folder in (tmp_path / "embeddings").iterdir()] == ["x_2"]


def test_a_set_whose_lora_is_missing_or_changed_says_which(tmp_path):
    save(ALONE, tmp_path)
    path = tmp_path / "embeddings" / "x" / "x_c2.lora"
    for change in (lambda: path.write_bytes(path.read_bytes()[:-2] + b"\0\0"), path.unlink):
        change()
        with pytest.raises(UserError, match="needs the LoRA of <c2>"):
            load_concepts(path.parent)


def test_a_lora_with_a_nan_is_never_saved(tmp_path):
    broken = Lora({LAYER: Factors(torch.ones(1, 4), torch.full((4, 1), torch.nan))})
    with pytest.raises(UserError, match="NaN"):
        save(ALONE.without_pictures("SD1", replace(ALONE.concepts[0], lora=broken)), tmp_path)
    assert not contents(tmp_path)
