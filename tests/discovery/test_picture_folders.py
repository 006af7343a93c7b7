"""Folders of pictures, as people keep them."""

import os
import struct
import sys

import numpy as np
import png
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageFile
from pillow_heif import register_heif_opener

from concept_discovery.formats.files import file_stamp, relative_path
from concept_discovery.formats.picture_folders import find_folder, list_pictures
from concept_discovery.formats.pictures import read_pictures
from concept_discovery.formats.uploads import pictures_among
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.pictures import square


def read(path, max_size=1536):
    return read_pictures([path], max_size)[0]


def saved(path, image, **options):
    register_heif_opener()
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def test_names_are_in_one_order_and_clutter_is_passed_over(tmp_path):
    names = ["a b.png", "B.JPG", "cafe\u0301.webp", "sub/1.png", "猫.png"]
    for name in [*names, "._a.png", ".thumbnails/a.png"]:
        saved(tmp_path / name, Image.new("RGB", (4, 4)))
    for name in (".DS_Store", "Thumbs.db", "a b.txt"):
        (tmp_path / name).write_text("not a picture")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert list(list_pictures(tmp_path)) == ["a b.png", "B.JPG", "café.webp", "sub/1.png", "猫.png"]


def test_an_empty_or_missing_folder_says_what_to_do(tmp_path):
    (tmp_path / "holiday").mkdir()
    with pytest.raises(UserError, match=r"'holiday' holds no pictures. Add some"):
        list_pictures(find_folder("holiday", [tmp_path]))
    with pytest.raises(UserError, match=r"no folder 'holidy'.*holds: holiday"):
        find_folder("holidy", [tmp_path])


def test_numbered_pictures_are_in_the_order_of_their_numbers(tmp_path):
    names = [f"{number}.jpg" for number in (1, 2, 10, 11, 100)]
    for name in names:
        (tmp_path / name).touch()
    assert list(list_pictures(tmp_path)) == names


def test_what_a_trainer_keeps_beside_a_picture_is_neither_read_nor_uploaded(tmp_path):
    pictures = ["gas.png", "gas_mask.png", "masklabel.png", "sub/x.jpg"]
    beside = ["gas-masklabel.png", "gas-condlabel.png", "gas.txt", "gas.caption", "gas.npz"]
    beside += ["sub/x-MaskLabel.PNG", "sub/deleted-masklabel.webp", "sub/_controls/x.mask.webp"]
    (tmp_path / "sub" / "_controls").mkdir(parents=True)
    for name in pictures + beside:
        (tmp_path / name).touch()
    assert list(list_pictures(tmp_path)) == pictures_among(pictures + beside) == pictures


@pytest.mark.parametrize("name", ["", " ", '""', ".", "./", ".\\"])
def test_no_name_means_the_whole_input_folder(tmp_path, name):
    (tmp_path / "holiday").mkdir()
    with pytest.raises(UserError, match=r"No folder is named.*holds: holiday"):
        find_folder(name, [tmp_path])


@pytest.mark.parametrize("name", ["a sentence pasted by mistake " * 20, "a\0b"], ids=len)
def test_a_name_that_no_folder_can_have_is_a_missing_folder(tmp_path, name):
    with pytest.raises(UserError, match="There is no folder"):
        find_folder(name, [tmp_path])


def test_a_folder_from_a_mac_is_found_by_its_typed_accents(tmp_path):
    (tmp_path / "cafe\u0301").mkdir()
    assert find_folder("caf\xe9", [tmp_path]).samefile(tmp_path / "cafe\u0301")


@pytest.mark.parametrize(
    "name", ["..", '".. "', "../x", "a/../../x", "/etc", r"C:\x", r"a\..\..", r"\\a\b", "C:x"]
)
def test_paths_that_leave_the_root_are_refused(name):
    with pytest.raises(UserError, match="outside"):
        relative_path(name)


@pytest.mark.parametrize("typed", ["a/b", "a\\b", " a/b/ ", '"a/b"', "./a/b"])
def test_a_folder_is_found_however_it_is_typed_and_in_any_root(tmp_path, typed):
    (tmp_path / "second" / "a" / "b").mkdir(parents=True)
    assert find_folder(typed, [tmp_path / "first", tmp_path / "second"]) == tmp_path / "second/a/b"


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "gif", "tif", "avif", "heic", "bmp"])
def test_a_truncated_picture_is_named_even_if_another_pack_allows_them(
    tmp_path, monkeypatch, suffix
):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    path = saved(tmp_path / f"cut.{suffix}", Image.effect_noise((128, 128), 60).convert("RGB"))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=rf"cut\.{suffix}.*take it out"):
        read(path)
    assert ImageFile.LOAD_TRUNCATED_IMAGES


def test_postscript_under_a_pictures_name_is_not_opened(tmp_path):
    with pytest.raises(UserError, match="is none of AVIF"):
        read(saved(tmp_path / "a.png", Image.new("RGB", (4, 4)), format="EPS"))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_hidden_colours_never_show(tmp_path, mode):
    image = Image.new("RGBA", (40, 40), (255, 0, 0, 0))
    image.paste((0, 0, 0, 255), (0, 0, 20, 40))
    picture = read(saved(tmp_path / "a.png", image.convert(mode)), max_size=10)
    assert picture[:, :, 0].max() == 0
    assert picture[:, :, -1].min() == 1
    assert picture[0].equal(picture[1])


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_16_bit_ramp_stays_a_ramp(tmp_path, suffix):
    ramp = np.linspace(0, 65535, 64).astype(np.uint16)[None]
    picture = read(saved(tmp_path / f"ramp.{suffix}", Image.fromarray(ramp)))
    torch.testing.assert_close(
        picture, torch.linspace(0, 1, 64).expand(3, 1, 64), atol=0.003, rtol=0
    )


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_cmyk_inks_become_their_colours(tmp_path, suffix):
    path = saved(tmp_path / f"a.{suffix}", Image.new("CMYK", (8, 8), (255, 0, 255, 0)))
    assert read(path).mean((1, 2)).tolist() == pytest.approx([0, 1, 0], abs=0.02)


def test_large_photos_are_shrunk_without_stretching(tmp_path):
    assert read(saved(tmp_path / "a.jpg", Image.new("RGB", (3000, 2000))), 300).shape == (
        3,
        200,
        300,
    )


@given(st.integers(32, 90), st.integers(32, 90))
def test_a_circle_stays_round_in_the_training_square(height, width):
    y, x = torch.meshgrid(*(torch.arange(n) - (n - 1) / 2 for n in (height, width)), indexing="ij")
    circle = square((x.hypot(y) < min(height, width) / 3).float().expand(3, -1, -1), 48)[0]
    assert float(circle.sum(0).max()) == pytest.approx(float(circle.sum(1).max()), abs=2)


def test_the_stamp_changes_only_when_the_folder_does(tmp_path):
    def stamp():
        return file_stamp(*list_pictures(tmp_path).values())

    saved(tmp_path / "a.png", Image.new("RGB", (4, 4)))
    first = stamp()
    assert stamp() == first
    saved(tmp_path / "a.png", Image.new("RGB", (9, 9), "red"))
    assert stamp() != first


def test_two_names_that_differ_only_in_how_an_accent_is_stored_are_not_taken_for_one(tmp_path):
    for name in ("cafe\u0301.png", "caf\xe9.png"):
        saved(tmp_path / name, Image.new("RGB", (4, 4)))
    if len(list(tmp_path.iterdir())) == 1:
        pytest.skip("This file system takes them for one name")
    with pytest.raises(UserError, match=r"Two pictures .* are called 'café.png'"):
        list_pictures(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere every name is Unicode")
def test_a_name_from_an_old_archive_becomes_text(tmp_path):
    path = saved(tmp_path / os.fsdecode(b"caf\xe9.png"), Image.new("RGB", (4, 4)))
    ((name, found),) = list_pictures(tmp_path).items()
    assert (name.encode()[:3], found) == (b"caf", path)


def test_a_subfolder_that_cannot_be_opened_is_not_passed_over(tmp_path, monkeypatch):
    def scandir(folder, real=os.scandir):
        if str(folder).endswith("locked"):
            raise PermissionError(13, "Permission denied", folder)
        return real(folder)

    for name in ("a.png", "locked/b.png"):
        saved(tmp_path / name, Image.new("RGB", (4, 4)))
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"denied.*locked"):
        patch.setattr(os, "scandir", scandir)
        list_pictures(tmp_path)


@pytest.mark.parametrize("suffix", ["avif", "heic", "jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_every_orientation_comes_out_upright_in_every_format(tmp_path, suffix, mode):
    upright = np.kron([[0, 100, 200], [250, 150, 50]], np.ones((16, 16))).astype(np.uint8)
    # By the TIFF standard: the sides of the scene that the first row and the first column show.
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    stored += [each.T for each in stored]
    for orientation, pixels in enumerate(stored, 1):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        path = saved(
            tmp_path / f"a.{suffix}", Image.fromarray(pixels).convert(mode), exif=exif.tobytes()
        )
        assert np.abs(read(path).numpy() * 255 - upright).mean() < 5, orientation


def test_an_odd_exif_tag_does_not_keep_a_photo_from_being_turned(tmp_path):
    """The second tag is a resolution, stored as text."""
    tags = struct.pack("<HHIHH", 274, 3, 1, 6, 0) + struct.pack("<HHI4s", 282, 2, 4, b"abc")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    assert read(saved(tmp_path / "a.jpg", Image.new("RGB", (8, 4)), exif=exif)).shape == (3, 8, 4)


@pytest.mark.parametrize(
    ("bits", "grey"),
    [(1, True), (2, True), (4, True), (8, True), (16, True), (8, False), (16, False)],
)
def test_a_pngs_transparent_colour_is_hidden_at_every_depth(tmp_path, bits, grey):
    white = 2**bits - 1
    clear, shown = (0, 1) if bits == 1 else (white // 3 + (bits == 16), 0)
    channels = 1 if grey else 3
    writer = png.Writer(2, 1, greyscale=grey, bitdepth=bits, transparent=(clear,) * channels)
    with (tmp_path / "a.png").open("wb") as file:
        writer.write(file, [[clear] * channels + [shown] * channels])
    assert read(tmp_path / "a.png")[:, 0].tolist() == [[1, shown]] * 3


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [
        ("f4", 0, 1),
        ("f4", 0, 255),
        ("f4", -1, 1),
        ("i4", 0, 65535),
        ("i4", 0, 2**31 - 1),
        (">u2", 0, 65535),
    ],
)
def test_a_ramp_of_any_numbers_stays_a_ramp(tmp_path, kind, low, high):
    path = saved(tmp_path / "a.tif", Image.fromarray(np.linspace(low, high, 64).astype(kind)[None]))
    torch.testing.assert_close(read(path)[0, 0], torch.linspace(0, 1, 64), atol=0.003, rtol=0)


def test_tiffs_of_12_bits_and_with_white_as_zero_have_their_true_greys(tmp_path):
    def tiff(bits, photometric, data):
        tags = {256: 2, 257: 1, 258: bits, 262: photometric, 273: 8, 279: len(data)}
        entries = b"".join(
            struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items()
        )
        head = b"II*\0" + struct.pack("<I", 12) + data.ljust(4, b"\0")
        (tmp_path / "a.tif").write_bytes(head + struct.pack("<H", len(tags)) + entries + bytes(4))
        return read(tmp_path / "a.tif")[0, 0].tolist()

    assert tiff(12, 1, b"\x00\x0f\xff") == [0, 1]
    assert tiff(16, 0, b"\x00\x00\xff\xff") == [1, 0]


def test_a_colour_profile_is_applied_and_a_broken_one_is_not(tmp_path):
    """This profile is sRGB with its red and its blue swapped."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    for embedded, expected in ((swapped, [0, 0, 1]), (swapped[:200], [1, 0, 0])):
        path = saved(tmp_path / "a.png", Image.new("RGB", (1, 1), "red"), icc_profile=embedded)
        assert read(path).flatten().tolist() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("suffix", ["gif", "png", "tif", "webp"])
def test_an_animation_gives_its_first_frame(tmp_path, suffix):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    path = saved(tmp_path / f"a.{suffix}", first, save_all=True, append_images=[second])
    assert read(path).mean((1, 2)).tolist() == pytest.approx([1, 0, 0], abs=0.02)
