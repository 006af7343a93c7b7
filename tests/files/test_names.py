"""The names of the files that the pack makes, and the order of those that it finds."""

import os
import shutil
import subprocess
import tempfile
import unicodedata
from pathlib import Path

import comfy.sd1_clip
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from concept_discovery.demo.host import PACK
from concept_discovery.formats.files import (
    fill_new_folder,
    fitting_stem,
    name_or,
    natural_key,
    safe_name,
)
from concept_discovery.formats.latents import write_latents
from concept_discovery.formats.library import find_saved, load_concepts, save_concepts
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet
from concept_discovery.kernels.matching.generator import Latents

MAX_PATH = 260  # Windows counts the null that ends a path
WITH_MARKS = ["बिल्ली", "कुत्ता", "แมวน้ำ", "ผู้หญิง", "பூனை", "বিড়াল", "ឆ្មា", "قِطّة", "חָתוּל"]


def units(path):
    return len(str(path).encode("utf-16-le")) // 2


def concept_set(*names):
    concepts = (Concept(n, {"l": torch.full((1, 768), k + 1.0)}) for k, n in enumerate(names))
    return ConceptSet("SD1", tuple(concepts), (), torch.zeros(0, len(names)), {})


@pytest.fixture
def root():
    """A ComfyUI folder whose path has 100 characters."""
    with tempfile.TemporaryDirectory() as parent:
        (folder := Path(parent, "r" * (99 - len(parent)))).mkdir()
        yield folder


@pytest.mark.parametrize("word", WITH_MARKS)
def test_a_name_keeps_its_vowel_marks(word):
    assert safe_name(f"({word} 2)") == unicodedata.normalize("NFC", f"{word}_2")


def test_a_mark_without_a_letter_is_dropped():
    assert safe_name("I \u2764\ufe0f cats") == "I_cats"


def test_the_hosts_prompts_load_embeddings_with_hindi_thai_and_cut_names(tmp_path):
    """The first two differ only in their vowels, and so do the next two."""
    concepts = concept_set("काला", "केला", "ปู", "ปี", "long " * 20 + "a", "long " * 20 + "b")
    saved = save_concepts(concepts, "สัตว์", [tmp_path])
    assert saved.embeddings["केला"] == "สัตว์_केला"
    tokenizer = comfy.sd1_clip.SDTokenizer(embedding_directory=str(tmp_path))
    for concept in concepts.concepts:
        (tokens,) = tokenizer.tokenize_with_weights(f"a embedding:{saved.embeddings[concept.name]}")
        (vector,) = (token for token, _ in tokens if isinstance(token, torch.Tensor))
        assert vector.equal(concept.vectors["l"][0])


@given(st.text(max_size=80) | st.text("aक\u093f\u0301 _.𠮷", min_size=30, max_size=80))
def test_a_safe_name_is_one_short_word_and_is_its_own_safe_name(text):
    name = name_or(text, "none")
    assert all(c in "-_" or unicodedata.category(c)[0] in "LMN" for c in name)
    assert 0 < units(name) <= 36
    assert safe_name(name) == name


@given(st.sets(st.text("abक𠮷", min_size=1, max_size=5), min_size=2), st.integers(25, 300))
def test_names_that_differ_only_past_the_cut_stay_different(endings, length):
    assert len({safe_name("x" * length + ending) for ending in endings}) == len(endings)


def test_a_name_is_not_cut_between_a_letter_and_its_vowel():
    assert safe_name("कि" * 30).split("-")[0] == "कि" * 14


@pytest.mark.parametrize("letter", "x猫𠮷")
def test_every_path_under_a_root_of_100_characters_fits_on_windows(root, letter):
    """The names are as long as can be, and each gains a number."""
    name = letter * 300
    embeddings, output = root / "models" / "embeddings", root / "output"
    for other in ("first", "second"):
        concepts = concept_set(name, f"{name}!", other)
        save_concepts(concepts, name, [embeddings, output / "concepts"])
        write_latents(Latents(torch.ones(1, 2)), output / "gan_latents", name)
    stored = list(root.rglob("*_2_*_2.safetensors"))
    assert len(stored) == 2
    assert max(map(units, root.rglob("*"))) + 3 * len("999") < MAX_PATH


def test_a_copy_keeps_its_name_unless_the_path_would_be_too_long(root):
    stems = ["IMG 0001 (final)", "p" * 50, "p" * 200 + "a", "p" * 200 + "b", "猫" * 80]

    def fill(draft):
        (folder := draft / safe_name("label" * 20)).mkdir()
        for stem in stems:
            (path := folder / f"{fitting_stem(folder, stem, '.jpeg')}_9999.jpeg").touch()
            assert units(path) < MAX_PATH

    copies = list(fill_new_folder(root / "output" / safe_name("x" * 99), fill).glob("*/*"))
    assert len(copies) == len(stems)
    assert max(map(units, copies)) < MAX_PATH
    assert {f"{stem}_9999" for stem in stems[:2]} < {copy.stem for copy in copies}


def test_a_numbered_copy_has_at_most_255_bytes_in_its_name():
    assert len(os.fsencode(fitting_stem(Path("out"), "猫" * 83, ".jpeg") + "_9999.jpeg")) <= 255


def test_a_set_and_an_embedding_that_were_stored_under_longer_names_still_load(tmp_path):
    name, stored = "n" * 45, PACK / "tests" / "discovery" / "version_1"
    (tmp_path / name).mkdir()
    shutil.copy(stored.with_suffix(".concepts"), tmp_path / name / f"{name}.concepts")
    shutil.copy(stored.with_suffix(".safetensors"), tmp_path / name / f"{name}_c1.safetensors")
    assert load_concepts(find_saved(name, [tmp_path])).names == ["c1", "c2"]
    single = find_saved(f"{name}/{name}_c1.safetensors", [tmp_path])
    assert load_concepts(single).names == [f"{name}_c1"]


def test_names_are_in_a_file_managers_order():
    names = ["1.jpg", "02.jpg", "2.jpg", "\uff13.jpg", "10.jpg", "a (2).png", "A (10).png"]
    names += ["day 2/9.png", "day 2/10.png", "day 10/1.png", "école.png", "Elm.png", "f.png"]
    backwards = names[::-1]
    assert sorted(backwards, key=natural_key) == names


@pytest.mark.skipif(not shutil.which("dpkg"), reason="Only where `sort` is sure to be GNU's")
@given(st.sets(st.tuples(st.sampled_from("ab"), st.integers(0, 10**25), st.integers(0, 200))))
def test_numbers_are_in_the_order_of_gnu_version_sort(parts):
    names = [f"{letter}{first}_{second}.png" for letter, first, second in parts]
    theirs = subprocess.check_output(["sort", "-V"], input="\n".join(names), text=True).split()
    assert sorted(names, key=natural_key) == theirs
