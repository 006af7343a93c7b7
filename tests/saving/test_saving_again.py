"""A saved file never changes, and the same set is not saved twice."""

import os
import shutil
from dataclasses import replace

import pytest
import torch
from sets import contents, made_up, with_loras

from concept_discovery.formats.library import load_concepts, save_once
from concept_discovery.formats.private_store import PrivateStore
from concept_discovery.kernels.concepts.editing import edit


@pytest.fixture
def roots(tmp_path):
    return [tmp_path / "embeddings", tmp_path / "output"]


def test_swapped_names_make_a_new_set_whose_files_hold_what_they_are_named(roots, tmp_path):
    named = edit(made_up(), rename="c1 = bag, c2 = shoe")
    first, before = save_once(named, "x", roots), contents(tmp_path)
    swapped = edit(named, rename="bag = shoe, shoe = bag")
    second = save_once(swapped, "x", roots)
    assert second.embeddings == {"shoe": "x_2_shoe", "bag": "x_2_bag"}
    assert contents(tmp_path).items() > before.items()
    for root in roots:
        (bag,) = load_concepts(root / "x_2" / "x_2_bag.safetensors").concepts
        assert bag.identity == swapped.concepts[swapped.index("bag")].identity
    after = contents(tmp_path)
    assert (save_once(named, "x", roots), save_once(swapped, "x", roots)) == (first, second)
    assert contents(tmp_path) == after


def test_a_large_set_under_new_names_has_its_pictures_on_disk_once(roots, tmp_path):
    large, private = made_up([[1, 0]] * 200), PrivateStore(tmp_path / "private")
    large = replace(large, masks=torch.ones(200, 2, 4, 4, dtype=torch.uint8))
    for each in (large, edit(large, rename="c1 = bag"), edit(large, keep="c2")):
        save_once(each, "x", roots, private=private)
    (pictures,) = (path for path in contents(tmp_path) if path.stat().st_size > 200_000)
    assert pictures.parent == private.folder

    for root in roots:
        shutil.rmtree(root / "x")
    loaded = load_concepts(roots[0] / "x_2")
    assert (loaded.names, loaded.masks.tolist()) == (["bag", "c2"], large.masks.tolist())
    assert loaded.pictures[-1].thumbnail.equal(large.pictures[-1].thumbnail)


def test_a_file_system_without_links_gets_copies(roots, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(18, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    save_once(large := with_loras(made_up(), rank=300), "x", roots)
    save_once(edit(large, rename="c1 = bag"), "x", roots)
    assert [load_concepts(root / "x_2").names for root in roots] == [["bag", "c2"]] * 2
    assert [path.stat().st_nlink for path in contents(tmp_path)] == [1] * 2 * 2 * 5


@pytest.mark.parametrize("lost", ["embeddings/x", "output", "embeddings/x/x_c1.safetensors"])
def test_lost_files_are_written_again_under_their_names(roots, tmp_path, lost):
    first, before = save_once(made_up(), "x", roots), contents(tmp_path)
    (os.remove if "." in lost else shutil.rmtree)(tmp_path / lost)
    assert save_once(made_up(), "x", roots) == first
    assert contents(tmp_path) == before


def test_a_lost_file_does_not_come_back_to_hide_another_of_its_name(roots):
    save_once(made_up(), "x", roots)
    shutil.rmtree(roots[0] / "x")
    (roots[0] / "x_c1.pt").write_text("someone else's")
    assert save_once(made_up(), "x", roots).name == "x_2"


@pytest.mark.parametrize(
    "other",
    [
        edit(made_up(), keep="c1"),
        edit(made_up(), keep="c2, c1"),
        replace(made_up(), weights=torch.ones(4, 2)),
    ],
)
def test_a_set_that_differs_in_more_than_names_is_saved_beside_the_first(roots, tmp_path, other):
    save_once(made_up(), "set", roots)
    before = contents(tmp_path)
    assert save_once(other, "set", roots).name == "set_2"
    assert contents(tmp_path).items() >= before.items()


@pytest.mark.parametrize("file", ["embeddings/set/set.concepts", "output/set/set_c1.safetensors"])
def test_a_file_that_was_changed_since_is_left_alone_and_is_not_shared(roots, tmp_path, file):
    save_once(made_up(), "set", roots)
    expected = [path.read_bytes() for path in save_once(made_up(), "set_2", [tmp_path / "a"]).files]
    (tmp_path / file).write_bytes(b"other work")
    again = save_once(made_up(), "set", roots)
    assert (again.name, [path.read_bytes() for path in again.files]) == ("set_2", expected)
    assert (tmp_path / file).read_bytes() == b"other work"
