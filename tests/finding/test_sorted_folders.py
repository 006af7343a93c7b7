"""People's own sorting, and the captions and masks beside their pictures."""

import codecs
import unicodedata

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from swatches import half_mask, put, swatch

from concept_discovery.formats.picture_files import PictureFiles
from concept_discovery.formats.picture_folders import list_files
from concept_discovery.formats.uploads import files_to_send
from concept_discovery.kernels.concepts.renaming import parse_renames
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.folder_names import folders_of, name_for
from concept_discovery.kernels.grouping import GroupSettings, find_groups, needs_features
from concept_discovery.kernels.pictures import InMemory


def wired(*folders):
    names = [f"{folder}/{n}.png".lstrip("/") for n, folder in enumerate(folders)]
    noise = torch.rand(len(names), 3, 16, 16, generator=torch.Generator().manual_seed(0))
    return InMemory(list(noise), names)


def listed(groups):
    return {each["name"]: each["pictures"] for each in groups.report["groups"]}


@pytest.mark.parametrize(
    ("by", "folders", "expected"),
    [
        ("auto", ["10_sks dog", "2_猫", "1_कुत्ता"], ["sks dog", "猫", "कुत्ता"]),
        ("auto", ["img/10_dog", "reg/1_dog", "model/sample"], ["dog", "", ""]),
        ("auto", ["10_dog", "10_dog/close", "0_old"], ["dog", "dog", ""]),
        ("auto", ["1_project/img/5_dog", "1_project/img/5_cat"], ["dog", "cat"]),
        ("auto", ["a/10_dog", "b/2_dog", "3_a=b", "3_<a b>"], ["dog", "dog", "a b", "c3"]),
        ("auto", ["10_", "10_c1", "10_🐕"], ["c2", "c1", "c3"]),
        ("folders", ["dogs/in", "dogs/out", "cats"], ["dogs", "dogs", "cats"]),
        ("folders", ["all/dogs", "all/cats", "all/cats/old"], ["dogs", "cats", "cats"]),
        ("folders", ["dogs", "dogs/more"], ["dogs", "dogs"]),
        ("folders", ["img/10_dog", "img/cats", "reg/dogs"], ["dog", "cats", ""]),
        ("folders", ["10_dog", "cats", "2024_summer"], ["dog", "cats", "2024_summer"]),
        ("folders", ["model", "log"], ["model", "log"]),
    ],
)
def test_sorted_pictures_are_confirmed_in_their_folders_without_an_extractor(by, folders, expected):
    groups = find_groups(wired(*folders), None, GroupSettings(by=by))
    assert [
        groups.names[row.int().argmax()] if row.any() else "" for row in groups.members
    ] == expected
    assert groups.confirmed.all() and not groups.doubtful.any()
    torch.testing.assert_close(groups.soft_assignment.sum(1), torch.ones(len(folders)))


@pytest.mark.parametrize(
    "folders",
    [
        ["dogs", "cats"],
        ["2023_winter", "2024_summer"],
        ["01_beach", "02_town"],
        ["12_24", "12_25"],
        ["DCIM/100_FUJI", "DCIM/101_0512"],
        ["3_days in Rome", "Paris", "Oslo"],
    ],
)
def test_albums_are_grouped_by_content_unless_asked(folders):
    assert needs_features(wired(*folders).names, GroupSettings())
    assert not needs_features(wired(*folders).names, GroupSettings(by="folders"))


@given(st.lists(st.lists(st.sampled_from(["a", "b", "reg", "2_x", "0_y", "log"]), max_size=3)))
def test_by_folders_a_picture_is_loose_only_above_or_beside_other_folders(paths):
    folders = folders_of(["/".join([*path, "x.png"]) for path in paths], only_kohya=False)
    for path, folder in zip(paths, folders, strict=True):
        above = any(len(other) > len(path) and other[: len(path)] == path for other in paths)
        assert folder or not path or above


@given(st.text(st.sampled_from("ab1 <>=-#,_猫")))
def test_a_folders_name_is_one_that_a_rename_accepts(words):
    if name := name_for(words):
        assert parse_renames(f"c1 = {name}") == {"c1": name}


@pytest.mark.parametrize("find", ["subjects", "looks", "subjects and looks"])
def test_loose_pictures_join_the_nearest_group_and_sorted_ones_never_move(tmp_path, pixels, find):
    for n in range(4):
        put(swatch("red", n), tmp_path / f"10_sks red/{n}.png")
        put(swatch("blue", 10 + n), tmp_path / f"2_blue/{n}.png")
    put(swatch("red", 20), tmp_path / "2_blue/odd.png")
    put(swatch("red", 21), tmp_path / "loose.png")
    put(swatch("blue", 22), tmp_path / "unsorted/loose.png")
    put(swatch("blue", 23), tmp_path / "reg/1_swatch/0.png")
    groups = find_groups(PictureFiles(tmp_path), pixels, GroupSettings(find=find))
    named = [(g.name, g.words, g.repeats) for g in groups.groups[:2]]
    assert named == [("blue", "blue", 2), ("sks red", "sks red", 10)]
    assert "2_blue/odd.png" in listed(groups)["blue"]
    assert groups.confirmed.tolist() == [True] * 9 + [False, True, False]
    assert groups.report["strays"] == ["reg/1_swatch/0.png"]
    if find == "subjects and looks":
        assert set(groups.roles[2:]) == {"look"}
        assert groups.members.sum(1).tolist() == [2] * 10 + [0, 2]
    else:
        assert "loose.png" in listed(groups)["sks red"]
        assert "unsorted/loose.png" in listed(groups)["blue"]


def test_content_overrules_kohyas_folders(tmp_path, pixels):
    for n, colour in enumerate(["red", "blue"] * 4):
        put(swatch(colour, n), tmp_path / f"10_all/{n}.png")
    groups = find_groups(PictureFiles(tmp_path), pixels, GroupSettings(2, by="content"))
    assert groups.names == ["c1", "c2"] and not groups.confirmed.any()


def test_folders_that_cannot_be_groups_are_refused():
    with pytest.raises(UserError, match="no picture is in a subfolder"):
        find_groups(wired("", ""), None, GroupSettings(by="folders"))
    with pytest.raises(UserError, match="Folders hold whole pictures"):
        GroupSettings(find="parts", by="folders")
    with pytest.raises(UserError, match="without `features`"):
        find_groups(wired("10_dog", ""), None, GroupSettings())


@pytest.mark.parametrize("by", ["content", "folders"])
def test_the_best_copy_is_the_original(tmp_path, pixels, by):
    put(swatch("red", 0, (48, 32)), tmp_path / "red/a.png")
    put(swatch("red", 0), tmp_path / "red/b.jpg", quality=95)
    put(swatch("red", 0), tmp_path / "red/c.png")
    put(swatch("red", 1), tmp_path / "red/d.png")
    groups = find_groups(PictureFiles(tmp_path), pixels, GroupSettings(1, by=by))
    assert groups.duplicates == {0: 2, 1: 2}


def test_a_picture_in_two_folders_stays_in_both(tmp_path):
    for name in ("1_a/x.png", "1_b/x.png"):
        put(swatch("red", 0), tmp_path / name)
    groups = find_groups(PictureFiles(tmp_path), None, GroupSettings())
    assert listed(groups) == {"a": ["1_a/x.png"], "b": ["1_b/x.png"]} and not groups.duplicates


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (b"\xff\xfe", "utf-16le"),
        (b"\xfe\xff", "utf-16be"),
    ],
)
def test_a_caption_is_the_same_however_it_was_saved(tmp_path, mark, encoding, end):
    put(swatch("red", 0), tmp_path / "x.png")
    (tmp_path / "x.txt").write_bytes(mark + f"café, 猫 {end}{end}two{end}".encode(encoding))
    assert PictureFiles(tmp_path).captions == ["café, 猫\ntwo"]


def test_captions_that_are_not_unicode_are_named_together(tmp_path):
    for stem in "ab":
        put(swatch("red", 0), tmp_path / f"{stem}.png")
        (tmp_path / f"{stem}.txt").write_bytes("café noir".encode("cp1252"))
    with pytest.raises(UserError, match=r"'a.txt', 'b.txt'.*Save it as UTF-8"):
        PictureFiles(tmp_path)


@pytest.mark.parametrize(
    ("picture", "caption"),
    [
        ("IMG.1.JPG", "img.1.TXT"),
        ("x.png", "x.caption"),
        ("café.png", unicodedata.normalize("NFD", "café.txt")),
    ],
)
def test_a_caption_is_found_as_other_systems_spell_its_name(tmp_path, picture, caption):
    put(swatch("red", 0), tmp_path / picture)
    (tmp_path / caption).write_text("found")
    assert PictureFiles(tmp_path).captions == ["found"]
    assert files_to_send([picture, caption, "notes.txt"]) == [picture, caption]


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("dog/x.jpg", "dog/x-masklabel.png"),
        ("dog/x.jpg", "dog/_controls/x.mask.webp"),
        ("dog/x.jpg", "dog/masks/x.png"),
        ("10_dog/x.jpg", "10_dog_mask/x.png"),
        ("10_dog/x.jpg", "masks/10_dog/x.png"),
        ("10_gas mask/x.jpg", "masks/10_gas mask/x.png"),
        ("img/10_dog/x.jpg", "mask/10_dog/x.png"),
        ("images/x.jpg", "conditioning_data/x.png"),
        ("train_images/x.jpg", "train_masks/x.png"),
    ],
)
def test_a_mask_travels_with_its_picture_and_is_not_one(tmp_path, picture, mask):
    put(swatch("red", 0), tmp_path / picture)
    put(half_mask(), tmp_path / mask, lossless=True)
    pictures = PictureFiles(tmp_path)
    (found,) = pictures.masks([0])
    assert pictures.names == [picture]
    assert found.shape == (64, 96) and found[:, :48].min() == 1 and found[:, 48:].max() == 0
    assert files_to_send([picture, mask]) == [picture, mask]


def test_the_masks_of_a_folder_that_was_deleted_are_no_pictures(tmp_path):
    put(swatch("red", 0), tmp_path / "1_dog/x.png")
    for name in ("1_dog/x.png", "1_cat/y.png"):
        put(half_mask(), tmp_path / "masks" / name)
    assert list(list_files(tmp_path)) == ["1_dog/x.png"]


def test_photos_of_masks_are_pictures(tmp_path):
    names = ["gas_mask/1.png", "hats/1.png", "masks/1.png", "shoes/1.png"]
    for seed, name in enumerate(names):
        put(swatch("red", seed), tmp_path / name)
    assert list(list_files(tmp_path)) == files_to_send(names) == names
    put(half_mask(), tmp_path / "masks/1.png")
    with pytest.raises(UserError, match=r"'masks/1.png' may belong to"):
        list_files(tmp_path)


def test_transparency_is_a_mask_and_one_that_singles_nothing_out_is_none(tmp_path):
    for name, alpha in {"a": half_mask(), "b": 255, "c": 0}.items():
        (picture := swatch("red", 0)).putalpha(alpha)
        put(picture, tmp_path / f"{name}.png")
    half, *others = PictureFiles(tmp_path).masks(range(3))
    assert half.mean() == 0.5 and others == [None, None]


def test_a_mask_that_is_painted_in_colour_on_a_clear_layer_is_read(tmp_path):
    put(swatch("red", 0), tmp_path / "x.png")
    (layer := Image.new("RGB", (96, 64), "red")).putalpha(half_mask())
    put(layer, tmp_path / "x-masklabel.png")
    assert PictureFiles(tmp_path).masks([0])[0].mean() == 0.5


def test_editing_a_caption_or_a_mask_is_noticed_but_computes_no_features(
    data, store, pixels, counted
):
    from concept_discovery.nodes.folders import folder_stamp

    folder = data / "input" / "edited"
    for n in range(2):
        put(swatch("red", n), folder / f"{n}.png")

    def state():
        pictures = PictureFiles(folder, store)
        find_groups(pictures, pixels, GroupSettings(1), store)
        return folder_stamp("edited"), (*pictures.captions, *pictures.mask_digests())

    states, passes = [state()], counted(type(pixels.network), "forward")
    for text, mask in (("one", half_mask()), ("two", half_mask().rotate(180))):
        (folder / "0.txt").write_text(text)
        states.append(state())
        put(mask, folder / "0-masklabel.png")
        states.append(state())
    assert [len(set(each)) for each in zip(*states, strict=True)] == [5, 5] and not passes
