"""What is saved can be shared: the pictures and their names stay in a private store."""

import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image
from privacy import assert_nothing_private
from sets import contents, made_up, with_loras

from concept_discovery.backends.comfy.folders import kept_folder
from concept_discovery.cli.saving import save_discovery
from concept_discovery.formats.library import load_concepts, save_concepts, save_once
from concept_discovery.formats.private_store import VARIABLE, PrivateStore
from concept_discovery.kernels.concepts.concept import Source
from concept_discovery.kernels.concepts.discovery.continuation import continuing
from concept_discovery.kernels.concepts.discovery.result import Discovery
from concept_discovery.kernels.concepts.editing import edit
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.matching.weights import concept_inputs
from concept_discovery.kernels.pictures import resized, to_bytes
from concept_discovery.nodes.discovery import LoadConcepts, SaveConcepts
from concept_discovery.sheets.cards import cards


def parts():
    found = with_loras(made_up(roles=("part",) * 2), keep_vectors=True)
    pictures = (replace(each, name=f"holiday/anna {each.name}") for each in found.pictures)
    masks = torch.randint(256, (4, 2, 16, 16), generator=torch.Generator().manual_seed(0))
    return replace(found, pictures=tuple(pictures), masks=masks.byte())


def test_save_concepts_writes_nothing_private_and_python_finds_the_hosts_store(data):
    SaveConcepts.execute(kept := edit(parts(), keep="c2"), "shared")
    for place in ("models/embeddings", "models/loras", "output/concepts"):
        assert_nothing_private(data / place / "shared", kept)
    with pytest.raises(AssertionError):
        assert_nothing_private(kept_folder("private"), kept)
    for found in (
        LoadConcepts.execute("shared").args[0],
        load_concepts(data / "output/concepts/shared"),
    ):
        assert [each.name for each in found.pictures] == [each.name for each in kept.pictures]
        assert found.masks.equal(kept.masks) and found.weights.equal(kept.weights)


def test_the_starting_word_of_a_concept_that_was_edited_out_is_not_shared(tmp_path):
    found = replace(made_up(), settings={"seed": 3, "words": ["Anna", "bag"]})
    assert edit(found, rename="c2 = bag").settings == found.settings
    path = save_concepts(edit(found, keep="c2"), "x", [tmp_path]).files[-1]
    assert b"Anna" not in path.read_bytes() and load_concepts(path).settings == {"seed": 3}


def test_elsewhere_a_set_opens_without_pictures_and_what_needs_them_says_so(tmp_path, monkeypatch):
    original = parts()
    path = save_concepts(original, "x", [tmp_path]).files[-1]
    monkeypatch.setenv(VARIABLE, str(tmp_path / "someone else's"))
    found = load_concepts(path)
    assert [card["id"] for card in cards(found)] == [each.identity for each in original.concepts]
    assert (found.pictures, found.masks) == ((), None)
    again = save_concepts(edit(found, rename="c1 = bag"), "y", [tmp_path])
    assert load_concepts(again.files[-1]).names == ["bag", "c2"]
    with pytest.raises(UserError, match="private store"):
        concept_inputs(found, "c1")
    with pytest.raises(UserError, match="private store"):
        continuing(found, original.pictures)


@pytest.mark.parametrize("fate", ["deleted", "damaged"])
def test_saving_again_mends_the_store(tmp_path, monkeypatch, fate):
    monkeypatch.setenv(VARIABLE, str(store := tmp_path / "private"))
    first = save_once(parts(), "x", [tmp_path / "sets"])
    if fate == "deleted":
        shutil.rmtree(store)
    for path, content in contents(store).items():
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert not load_concepts(first.files[-1]).pictures
    assert save_once(parts(), "x", [tmp_path / "sets"]) == first
    assert len(load_concepts(first.files[-1]).pictures) == 4


def test_a_store_that_cannot_be_written_is_named_before_anything_is_saved(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="private store"):
        save_concepts(parts(), "x", [tmp_path / "sets"], private=PrivateStore(tmp_path / "file"))
    assert not (tmp_path / "sets").exists()


def test_a_sample_that_repeats_a_picture_is_blurred_in_every_shared_file(tmp_path):
    photos = [
        resized(torch.rand(3, 24, 24, generator=torch.manual_seed(n)), 128, 128) for n in range(6)
    ]
    copy, novel = (to_bytes(each.roll(1, 2)) for each in (photos[0], photos[5]))
    found = with_loras(made_up(), keep_vectors=True)
    found = replace(
        found,
        concepts=tuple(
            replace(c, thumbnail=t) for c, t in zip(found.concepts, (copy, novel), strict=True)
        ),
        pictures=tuple(Source.of(f"{n}.png", each) for n, each in enumerate(photos[:4])),
        settings={"method": "fast"},
    )
    run = Discovery(
        found,
        torch.stack([copy, novel])[:, None],
        [(0, 1.0), (1, 0.5)],
        {"forward": 1, "backward": 1},
    )
    save_discovery(run, "x", tmp_path)

    def shows(file, sample):
        pixels = Image.open(tmp_path / "x" / file).tobytes()
        return sample[:, 64].T.numpy().tobytes() in pixels

    assert shows("sheet.png", novel) and not shows("sheet.png", copy)
    assert shows("x_c2.preview.png", novel) and shows("x_c2.lora.preview.png", novel)
    blurred = load_concepts(tmp_path / "x").concepts[0].thumbnail
    assert shows("x_c1.preview.png", blurred) and shows("x_c1.lora.preview.png", blurred)
    assert (blurred / 255).std() < (copy / 255).std() / 2
