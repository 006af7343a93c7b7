import codecs
import csv
import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from concept_discovery.demo.host import PACK
from concept_discovery.formats.labels import (
    TABLE,
    UNFINISHED,
    LabelFolders,
    label_table,
    save_labels,
)
from concept_discovery.formats.originals import find_originals
from concept_discovery.formats.pictures import read_pictures
from concept_discovery.kernels.concepts.classification.predictions import Prediction, Results
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.progress import unobserved
from concept_discovery.sheets.labels import label_sheet
from concept_discovery.sheets.layout import TILE, text

GARMENTS = sorted((PACK / "demo" / "pictures").glob("*.png"))
BLACK = torch.zeros(3, 8, 8)
TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=12)


def prediction(name="a.png", label="c1", confidence=0.75):
    return Prediction(name, (0.75, 0.25), label, confidence, passes=6)


def written(folder, predictions, decimal_comma=False):
    with label_table(folder, ["c1", "=c2"], decimal_comma) as table:
        for each in predictions:
            table.add(each)
    with (folder / TABLE).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=";" if decimal_comma else ","))


def test_the_table_is_in_the_form_that_excel_reads(tmp_path):
    rows = written(tmp_path, [prediction('été, "猫".png'), prediction("=1+1.png", "@x")])
    assert rows == [
        ["picture", "label", "confidence", "given class", "weight of c1", "weight of =c2"],
        ['été, "猫".png', "c1", "0.7500", "", "0.7500", "0.2500"],
        ["'=1+1.png", "'@x", "0.7500", "", "0.7500", "0.2500"],
    ]
    saved = (tmp_path / TABLE).read_bytes()
    assert saved.startswith(codecs.BOM_UTF8)
    assert saved.count(b"\r\n") == 3


def test_decimal_commas_come_with_semicolons(tmp_path):
    assert written(tmp_path, [prediction()], True)[1] == [
        "a.png",
        "c1",
        "0,7500",
        "",
        "0,7500",
        "0,2500",
    ]


@pytest.mark.parametrize("decimal_comma", [False, True])
def test_a_separator_in_a_name_starts_no_formula_in_either_locale(tmp_path, decimal_comma):
    written(tmp_path, [prediction("a;=1+1,=2+2.png", "b;=3+3;,=4+4,")], decimal_comma)
    line = (tmp_path / TABLE).read_text("utf-8-sig").splitlines()[1]
    for delimiter in ",;":
        assert not any(
            cell.startswith("=") for cell in next(csv.reader([line], delimiter=delimiter))
        )


@given(name=TEXT, label=TEXT)
def test_any_name_stays_text_and_inside_the_folder(tmp_path_factory, name, label):
    root = tmp_path_factory.mktemp("labels")
    _, (cell, *_) = written(root, [prediction(name, label)])
    assert cell.replace("'", "") == name.replace("'", "")
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))
    LabelFolders(root).save(prediction(name, label), torch.zeros(3, 2, 2))
    assert len(list(root.glob("*/*.png"))) == 1


def test_alike_labels_and_names_never_replace_each_other(tmp_path):
    (tmp_path / "out").mkdir()
    folders, originals = LabelFolders(tmp_path / "out"), []
    for number, label in enumerate(["a b", "a b", "a_b"]):
        (original := tmp_path / f"in{number}" / "Same name.JPG").parent.mkdir()
        original.write_text(str(number))
        os.utime(original, (0, 1e9))
        folders.copy(label, original)
        originals.append(original)
    copies = {p.relative_to(tmp_path / "out"): p.read_text() for p in tmp_path.glob("out/*/*")}
    assert copies == {
        Path("a_b/Same name.JPG"): "0",
        Path("a_b/Same name_2.JPG"): "1",
        Path("a_b_2/Same name.JPG"): "2",
    }
    assert all(original.exists() for original in originals)
    assert {copy.stat().st_mtime for copy in tmp_path.glob("out/*/*")} == {1e9}


@pytest.mark.parametrize(
    ("fault", "seen"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError, UserError)]
)
def test_a_save_that_is_cut_short_leaves_nothing(tmp_path, fault, seen):
    def observe(progress):
        if progress.done == 2:
            raise fault

    results = Results(["c1", "c2"], ["c1"], [prediction()] * 3, torch.zeros(3, 3, 2, 2))
    with pytest.raises(seen):
        save_labels(results, tmp_path / "sorted", True, None, False, observe)
    assert not list(tmp_path.iterdir())


def test_a_stream_that_stops_keeps_its_rows_under_another_name(tmp_path):
    with pytest.raises(KeyboardInterrupt), label_table(tmp_path, ["c1", "c2"], False) as table:
        table.add(prediction())
        raise KeyboardInterrupt
    assert [file.name for file in tmp_path.iterdir()] == [UNFINISHED]
    assert "a.png" in (tmp_path / UNFINISHED).read_text()


def test_a_name_that_leads_out_of_the_folder_is_not_copied(tmp_path):
    (tmp_path / "in").mkdir()
    for path in ("in/a.png", "outside.png"):
        (tmp_path / path).touch()
    with pytest.raises(UserError, match=r"has no picture '\.\./outside\.png'"):
        find_originals([prediction(), prediction("../outside.png")], tmp_path / "in")


def sorted_folder(folder, max_size):
    paths = sorted(folder.iterdir())
    predictions = [prediction(path.name, f"c{number}") for number, path in enumerate(paths, 1)]
    return Results(["c1", "c2"], ["c1", "c2"], predictions, read_pictures(paths, max_size))


def folder_of(folder, **pictures):
    folder.mkdir()
    for stem, picture in pictures.items():
        shutil.copy(picture, folder / f"{stem}.png")
    return folder


@pytest.mark.parametrize("max_size", [32, 1536])
def test_only_the_pictures_that_were_classified_are_copied(tmp_path, max_size):
    first, second, third = GARMENTS[:3]
    results = sorted_folder(folder_of(tmp_path / "loaded", a=first, b=second), max_size)
    with Image.open(second) as small:
        small.resize((256, 256), Image.Resampling.BICUBIC).save(large := tmp_path / "large.png")

    def save(folder, **pictures):
        originals = folder_of(tmp_path / folder, **pictures)
        return save_labels(results, tmp_path / "out" / folder, True, originals, False, unobserved)

    assert (save("larger", a=first, b=large) / "c2" / "b.png").read_bytes() == large.read_bytes()
    with pytest.raises(UserError, match=r"'b\.png' in the folder 'other' is not the picture"):
        save("other", a=first, b=third)
    with pytest.raises(UserError, match=r"'a\.png' in the folder 'swapped' is not the picture"):
        save("swapped", a=second, b=first)
    assert [each.name for each in (tmp_path / "out").iterdir()] == ["larger"]


def test_near_duplicates_with_different_labels_are_not_taken_for_each_other(tmp_path):
    with Image.open(GARMENTS[0]) as picture:
        picture.putpixel((2, 2), (128, 128, 128))
        picture.save(spotted := tmp_path / "spotted.png")
    loaded = folder_of(tmp_path / "loaded", a=GARMENTS[0], b=spotted)
    swapped = folder_of(tmp_path / "swapped", b=GARMENTS[0], a=spotted)
    results = sorted_folder(loaded, 48)
    assert save_labels(results, tmp_path / "out", True, loaded, False, unobserved).is_dir()
    with pytest.raises(UserError, match="is not the picture"):
        save_labels(results, tmp_path / "out", True, swapped, False, unobserved)


def test_copies_keep_their_names_as_far_as_any_system_and_the_server_allow(tmp_path):
    folders, long = LabelFolders(tmp_path), "holiday_" * 6
    for name in ("a..png", "con.png", f"{long}.png", *["x" * 251 + ".png"] * 2):
        folders.save(prediction(name), BLACK)
    (original := tmp_path / "so...nice..jpg").touch()
    folders.copy("c1", original)
    copies = sorted((tmp_path / "c1").iterdir())
    assert [copy.name for copy in copies[:4]] == [
        "a.png",
        "con_.png",
        f"{long[:-1]}.png",
        "so__.nice_.jpg",
    ]
    assert len(copies) == 6
    assert max(len(str(copy)) for copy in copies) < 260


def test_small_groups_share_a_line_of_the_sheet():
    def height(labels):
        return label_sheet([prediction(label=each) for each in labels], lambda _: BLACK).height

    assert height("a") == height("abcd") < height("abcdefghijkl")


def test_long_names_that_differ_at_their_ends_look_different():
    first, second = (text(f"{'holiday_' * 30}{number}", TILE) for number in (1, 2))
    assert first.size == second.size
    assert first.tobytes() != second.tobytes()


def test_the_sheet_of_a_large_group_asks_only_for_its_extremes():
    predictions, asked = [prediction(confidence=n / 1000) for n in range(1000)], []
    sheet = label_sheet(predictions, lambda index: asked.append(index) or BLACK)
    assert sorted(asked) == [*range(10), *range(990, 1000)]
    assert sheet.height < 400
