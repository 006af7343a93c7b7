"""Saving and loading sets and embeddings."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import comfy.sd1_clip
import folder_paths
import pytest
import torch
from outcomes import assert_same
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from concept_discovery.backends.comfy.folders import embedding_roots
from concept_discovery.formats.embeddings import KEYS
from concept_discovery.formats.library import find_saved, list_saved, load_concepts, save_concepts
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet, Source
from concept_discovery.kernels.errors import UserError

WIDTHS = {"l": 768, "h": 1024, "g": 1280}


def concept_set(family="SD1", names=("c1", "c2"), widths=WIDTHS, copied=False):
    """With `copied` the samples repeat the picture, and saving would blur them."""
    picture = (torch.arange(3 * 128 * 128) % 251).to(torch.uint8).view(3, 128, 128)
    concepts = tuple(
        Concept(
            name,
            {k: torch.arange(n * widths[k]).view(n, -1) / 1024 for k in KEYS[family]},
            "look",
            picture,
        )
        for n, name in enumerate(names, 1)
    )
    weights = torch.arange(len(names))[None] / 4
    masks = torch.arange(len(names) * 6, dtype=torch.uint8).view(1, -1, 2, 3)
    pictures = (Source("=猫 <b>.png", picture if copied else picture.mT.contiguous()),)
    return ConceptSet(family, concepts, pictures, weights, {"seed": 2**64 - 1}, masks=masks)


def assert_whole(loaded, original):
    assert_same(loaded, original)
    assert loaded.masks.equal(original.masks)
    assert (loaded.family, loaded.names, loaded.settings) == (
        original.family,
        original.names,
        original.settings,
    )
    assert [concept.role for concept in loaded.concepts] == ["look"] * len(original.concepts)
    for ours, theirs in zip(
        loaded.concepts + loaded.pictures, original.concepts + original.pictures, strict=True
    ):
        assert ours.name == theirs.name
        assert ours.thumbnail.equal(theirs.thumbnail)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("family", "keys"),
    [("SD1", {"emb_params"}), ("SD2", {"emb_params"}), ("SDXL", {"clip_l", "clip_g"})],
)
def test_a_set_comes_back_whole_and_each_export_has_its_familys_layout(tmp_path, family, keys):
    original = concept_set(family)
    first, second, _ = save_concepts(original, "pets", [tmp_path]).files
    assert_whole(load_concepts(find_saved("pets", [tmp_path])), original)
    assert load_file(first).keys() == keys
    single = load_concepts(second)
    assert (single.family, single.names) == (family, ["pets_c2"])
    torch.testing.assert_close(single.concepts[0].vectors, original.concepts[1].vectors)


def test_the_shape_that_each_pictures_masks_cover_is_stored(tmp_path):
    original = concept_set()
    wide = replace(original, pictures=tuple(replace(p, aspect=4 / 3) for p in original.pictures))
    saved = save_concepts(wide, "pets", [tmp_path])
    assert {each.aspect for each in load_concepts(saved.files[-1]).pictures} == {4 / 3}


def test_a_stored_set_of_format_version_1_opens_whole():
    stored = Path(__file__).parent / "version_1.concepts"
    assert_whole(load_concepts(stored), concept_set("SDXL", widths={"l": 4, "g": 6}, copied=True))


def test_a_stored_embedding_of_format_version_1_opens_and_a_newer_one_is_refused(tmp_path):
    stored = Path(__file__).parent / "version_1.safetensors"
    (concept,) = concept_set("SDXL", ["c1"], {"l": 4, "g": 6}).concepts
    torch.testing.assert_close(load_concepts(stored).concepts[0].vectors, concept.vectors)
    save_file(load_file(stored), tmp_path / "new.safetensors", {"concept_discovery_version": "2"})
    with pytest.raises(UserError, match=r"new\.safetensors' has format version 2"):
        load_concepts(tmp_path / "new.safetensors")


def test_a_set_is_found_in_a_renamed_folder_and_in_an_extra_model_path(data, tmp_path, monkeypatch):
    save_concepts(concept_set(), "pets", [tmp_path])
    assert_whole(load_concepts((tmp_path / "pets").rename(tmp_path / "old")), concept_set())
    roots, suffixes = folder_paths.folder_names_and_paths["embeddings"]
    monkeypatch.setitem(folder_paths.folder_names_and_paths, "embeddings", ([*roots], suffixes))
    folder_paths.add_model_folder_path("embeddings", str(tmp_path))
    assert_whole(load_concepts(find_saved("old/pets.concepts", embedding_roots())), concept_set())


def test_a_loaded_embedding_does_not_change_with_its_file(tmp_path):
    path = save_concepts(concept_set(), "pets", [tmp_path]).files[0]
    loaded = load_concepts(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert loaded.concepts[0].vectors["l"].equal(concept_set().concepts[0].vectors["l"])


def test_earlier_work_is_never_overwritten_or_hidden(tmp_path):
    root, other = tmp_path / "root", tmp_path / "other"
    (other / "deep").mkdir(parents=True)
    (other / "deep" / "PETS_2_c1.pt").write_text("someone else's")
    save_concepts(concept_set(), "pets", [root], [other])
    before = contents(tmp_path)
    assert save_concepts(concept_set("SD2"), "pets", [root], [other]).name == "pets_3"
    assert before.items() <= contents(tmp_path).items()


def test_saves_at_the_same_moment_each_get_a_name(tmp_path):
    with ThreadPoolExecutor(6) as pool:
        names = set(
            pool.map(lambda _: save_concepts(concept_set(), "a", [tmp_path]).name, range(6))
        )
    assert len(names) == 6
    assert len(contents(tmp_path)) == 6 * 5  # the set, and two embeddings with their previews


def test_a_full_disk_leaves_nothing_behind_and_shows_nothing_meanwhile(tmp_path, monkeypatch):
    listed = []

    def fill_up(_descriptor):
        listed.append(list_saved([tmp_path]))
        if len(listed) == 3:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_up)
    with pytest.raises(UserError, match="No space left"):
        save_concepts(concept_set(), "pets", [tmp_path])
    assert listed == [{}, {}, {}]
    assert not list(tmp_path.iterdir())


def test_awkward_names_load_through_the_hosts_own_reader(tmp_path):
    concepts = concept_set(names=("red fox", "Red,fox", "a/b", "(猫:1.2)"))
    saved = save_concepts(concepts, "my pets, v1.5", [tmp_path])
    assert len({stem.casefold() for stem in saved.embeddings.values()}) == 4
    for concept in concepts.concepts:
        loaded = comfy.sd1_clip.load_embed(saved.embeddings[concept.name], str(tmp_path), 768)
        assert loaded.equal(concept.vectors["l"])


@pytest.mark.parametrize("name", ["../up", "/absolute", "", "..."])
def test_a_name_that_escapes_or_is_empty_is_refused(tmp_path, name):
    with pytest.raises(UserError):
        save_concepts(concept_set(), name, [tmp_path / "root"])
    assert not contents(tmp_path)


def test_a_nan_is_never_saved(tmp_path):
    broken = replace(concept_set(), concepts=(Concept("c1", {"l": torch.full((1, 8), torch.nan)}),))
    with pytest.raises(UserError, match="NaN"):
        save_concepts(broken, "pets", [tmp_path])


def test_a_newer_or_damaged_set_is_refused_by_name(tmp_path):
    path = save_concepts(concept_set(), "pets", [tmp_path]).files[-1]
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["concept_set"])
    for change, message in (({"version": 4}, "format version 4"), ({"private": []}, "damaged")):
        save_file(
            load_file(path), tmp_path / "odd.concepts", {"concept_set": json.dumps(header | change)}
        )
        with pytest.raises(UserError, match=rf"odd\.concepts.*{message}"):
            load_concepts(tmp_path / "odd.concepts")
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(UserError, match=r"pets\.concepts' is damaged"):
        load_concepts(path)


def test_an_embedding_cannot_run_code(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    torch.save({"string_to_param": {"*": Marker()}}, tmp_path / "odd.pt")
    with pytest.raises(UserError, match="could run code"):
        load_concepts(tmp_path / "odd.pt")
    assert not (tmp_path / "marker").exists()


def test_no_pickle_is_opened_with_a_torch_whose_safe_mode_has_a_hole(tmp_path, monkeypatch):
    torch.save({"a": torch.ones(768)}, tmp_path / "a.pt")
    assert load_concepts(tmp_path / "a.pt").family == "SD1"
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.5.1+cu121"))
    with pytest.raises(UserError, match="Update torch"):
        load_concepts(tmp_path / "a.pt")


def test_several_concepts_in_one_file_are_not_silently_cut_to_one(tmp_path):
    save_file({"a": torch.ones(768), "b": torch.ones(768)}, tmp_path / "two.safetensors")
    with pytest.raises(UserError, match="holds 2 tensors"):
        load_concepts(tmp_path / "two.safetensors")


@pytest.mark.parametrize(
    ("name", "family", "count"),
    [
        ("a1111_sd1_overall_detail.pt", "SD1", 5),
        ("a1111_sd2_cartoonish_doll.pt", "SD2", 8),
        ("diffusers_sd1_birb_style.bin", "SD1", 1),
        ("diffusers_sd1_cat_toy.safetensors", "SD1", 1),
        ("emb_params_sd1_invokeai.safetensors", "SD1", 5),
        ("ldm_sd1_parameterdict_hades.pt", "SD1", 17),
        ("sdxl_detail.safetensors", "SDXL", 2),
    ],
)
def test_other_tools_embeddings_have_the_values_that_the_host_reads(samples, name, family, count):
    loaded = load_concepts(samples / "embeddings" / name)
    assert loaded.family == family
    for key, vectors in loaded.concepts[0].vectors.items():
        theirs = comfy.sd1_clip.load_embed(
            name, str(samples / "embeddings"), WIDTHS[key], f"clip_{key}"
        )
        assert vectors.equal(theirs.float().view(count, WIDTHS[key]))
