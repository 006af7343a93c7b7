"""Sound pixels are read whatever their metadata holds, and damaged ones are all named."""

import io
import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms
from pillow_heif import register_heif_opener

from concept_discovery.formats.picture_folders import list_pictures
from concept_discovery.formats.pictures import read_pictures
from concept_discovery.kernels.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore")
PIXELS = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 24, 3), dtype=np.uint8))
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_FOR_BLUE = SRGB.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
LARGE = zlib.compress(bytes(2**21))


def turned():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Software] = "a program"
    return exif.tobytes()


def encoded(kind, image=PIXELS, **options):
    register_heif_opener()
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def chunk(kind, data, checksum=None):
    checksum = zlib.crc32(kind + data) if checksum is None else checksum
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)


def segment(marker, data):
    return struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("metadata") / "a.png"

    def read(content):
        path.write_bytes(content)
        return read_pictures([path])[0]

    return read


PNG_FAULTS = {
    "a wrong checksum": chunk(b"tEXt", b"Software\0x", checksum=0),
    "a private chunk with a wrong checksum": chunk(b"prVt", b"x", checksum=0),
    "large XMP": chunk(b"zTXt", b"XML:com.adobe.xmp\0\0" + LARGE),
    "a large workflow": chunk(b"iTXt", b"workflow\0\1\0\0\0" + LARGE),
    "an unknown compression": chunk(b"zTXt", b"Comment\0\7x"),
    "a short resolution": chunk(b"pHYs", b"\1"),
    "a short gamma": chunk(b"gAMA", b""),
    "text that Pillow takes for a setting": chunk(b"tEXt", b"transparency\0yes"),
}
PNG_FAULTS_IN_WHAT_IS_USED = {
    "EXIF as text": chunk(b"tEXt", b"exif\0b'Exif\\x00\\x00MM'"),
    "EXIF of noise": chunk(b"eXIf", b"noise and more"),
    "EXIF that is not hexadecimal": chunk(b"tEXt", b"Raw profile type exif\0\nexif\n2\nxyz"),
    "a large profile": chunk(b"iCCP", b"a\0\0" + LARGE),
    "an empty profile": chunk(b"iCCP", b""),
    "a profile as text": chunk(b"tEXt", b"icc_profile\0sRGB"),
}
JPEG_FAULTS = {
    "a short JFIF": segment(0xE0, b"JFIF"),
    "a short Adobe": segment(0xEE, b"Adobe"),
    "a short Photoshop": segment(0xED, b"Photoshop 3.0\x008BIM\3\xed"),
    "an index of pictures that are missing": segment(0xE2, b"MPF\0II*\0\x08\0\0\0\0\0"),
}
JPEG_FAULTS_IN_WHAT_IS_USED = {
    "EXIF without its header": segment(0xE1, b"Exif\0\0This_is_not_valid"),
    "EXIF cut short": segment(0xE1, b"Exif\0\0II*\0\x08"),
    "a short profile": segment(0xE2, b"ICC_PROFILE\0"),
}
ROTATED_AND_TINTED = {"exif": turned(), "icc_profile": RED_FOR_BLUE}


@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize("fault", PNG_FAULTS | PNG_FAULTS_IN_WHAT_IS_USED)
def test_a_png_with_bad_metadata_is_the_clean_one(read, fault, at):
    clean = encoded("PNG", **ROTATED_AND_TINTED if fault in PNG_FAULTS else {})
    bad = (PNG_FAULTS | PNG_FAULTS_IN_WHAT_IS_USED)[fault]
    assert read(clean[:at] + bad + clean[at:]).equal(read(clean))


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
@pytest.mark.parametrize("fault", JPEG_FAULTS | JPEG_FAULTS_IN_WHAT_IS_USED)
def test_a_jpeg_with_bad_metadata_is_the_clean_one(read, fault, mode):
    options = ROTATED_AND_TINTED if fault in JPEG_FAULTS else {}
    clean = encoded("JPEG", PIXELS.convert(mode), **options)
    bad = (JPEG_FAULTS | JPEG_FAULTS_IN_WHAT_IS_USED)[fault]
    assert read(clean[:2] + bad + clean[2:]).equal(read(clean))


def test_hidden_colours_stay_hidden_beside_bad_metadata(read):
    clean = encoded("PNG", Image.new("RGB", (2, 2), "red"), transparency=(255, 0, 0))
    assert read(clean[:33] + PNG_FAULTS["large XMP"] + clean[33:]).min() == 1


@pytest.mark.parametrize("kind", ["AVIF", "HEIF", "JPEG", "PNG", "WEBP"])
def test_exif_without_its_header_counts_as_none(read, kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = "a program"
    clean = encoded(kind, exif=exif.tobytes())
    assert clean.count(b"MM\0*") == 1
    assert read(clean.replace(b"MM\0*", b"none")).equal(read(clean))


def test_a_webp_whose_last_metadata_has_a_wrong_length_is_still_upright(read):
    clean = encoded("WEBP", exif=turned(), xmp=b"<x/>")
    assert read(clean.replace(b"XMP \4\0", b"XMP \0\1")).equal(read(clean))


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize(
    "entry",
    [(270, 2, 99, 2**30), (282, 2, 2, 65), (700, 2, 2, 65), (700, 3, 1, 5), (34665, 2, 2, 65)],
    ids=["a text past the end", "a text for dpi", "XMP as text", "XMP as a number", "lost EXIF"],
)
def test_a_tiff_with_a_bad_tag_is_the_clean_one(read, entry, compression):
    """It takes the place of a private tag, and the tags are then put in order again."""
    tags = {283: 72, 296: 3, 65000: 1}
    clean = encoded("TIFF", compression=compression, tiffinfo=tags, icc_profile=RED_FOR_BLUE)
    (start,) = struct.unpack_from("<I", clean, 4)
    first, end = start + 2, start + 2 + 12 * clean[start]
    *entries, private = struct.iter_unpack("<HHII", clean[first:end])
    assert private[0] == 65000
    directory = b"".join(struct.pack("<HHII", *each) for each in sorted([*entries, entry]))
    assert read(clean[:first] + directory + clean[end:]).equal(read(clean))


@given(
    st.sampled_from([b"tEXt", b"zTXt", b"iTXt", b"pHYs", b"cHRM", b"sRGB", b"acTL", b"fcTL"]),
    st.binary(max_size=40),
    st.sampled_from([None, 0]),
    st.sampled_from([33, -12]),
)
def test_any_bytes_in_a_pngs_metadata_change_nothing(read, kind, data, checksum, at):
    clean = encoded("PNG", **ROTATED_AND_TINTED)
    assert read(clean[:at] + chunk(kind, data, checksum) + clean[at:]).equal(read(clean))


@pytest.mark.parametrize("kind", ["AVIF", "HEIF", "JPEG", "PNG", "WEBP"])
def test_any_damage_to_exif_leaves_the_pixels(read, kind):
    clean, random = encoded(kind, exif=turned()), np.random.default_rng(0)
    start, levels = clean.index(b"MM\0*"), read(clean).flatten().sort().values
    end = clean.index(b"a program")
    for _ in range(25):
        content = np.frombuffer(clean, np.uint8).copy()
        content[random.integers(start, end, 3)] = random.integers(0, 256, 3)
        assert read(content.tobytes()).flatten().sort().values.equal(levels)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_bad_metadata_does_not_excuse_missing_pixels(read, kind):
    clean = encoded(kind, exif=b"Exif\0\0noise and more")
    at, bad = {"JPEG": (2, JPEG_FAULTS["a short JFIF"]), "PNG": (33, PNG_FAULTS["large XMP"])}.get(
        kind, (0, b"")
    )
    with pytest.raises(UserError, match=r"a\.png.*take it out"):
        read((clean[:at] + bad + clean[at:])[:-100])


def test_the_samples_with_bad_metadata_are_one_picture(samples):
    pictures = read_pictures(list(list_pictures(samples / "metadata").values()))
    assert len(pictures) == 4
    for picture in pictures:
        torch.testing.assert_close(picture.mean(0), pictures[0].mean(0), atol=0.12, rtol=0)


def test_one_error_names_every_damaged_picture_and_no_other(tmp_path):
    whole = encoded("PNG")
    files = {
        "1 cut.png": whole[:500],
        "2 sound.png": whole,
        "3 empty.jpg": b"",
        "4 cut.jpg": encoded("JPEG")[:-50],
        "a/x/page.png": b"<html>",
        "b/x/page.png": whole,
    }
    for name, content in files.items():
        (path := tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    with pytest.raises(UserError) as raised:
        read_pictures(list(list_pictures(tmp_path / "pets").values()))
    count, cut, unknown = str(raised.value).splitlines()
    assert count == "Cannot read 4 of the 6 pictures."
    assert cut.startswith("'pets/1 cut.png', 'pets/4 cut.jpg': image file is truncated.")
    assert unknown.startswith("'pets/3 empty.jpg', 'pets/a/x/page.png': it is damaged")
