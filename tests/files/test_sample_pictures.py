"""Pictures made by others, each against the values that another decoder gives: mostly FFmpeg."""

import zlib

import av
import numpy as np
from PIL import Image

from concept_discovery.formats.picture_folders import list_pictures
from concept_discovery.formats.pictures import read_pictures

# FFmpeg reads these wrongly or not at all. Each holds the same picture as another file.
TWINS = {"iss634.webp": "iss634.gif", "tiff_strip_cmyk_jpeg.tif": "pil_sample_cmyk.jpg"}
# Decoders may differ in how they enlarge the colour planes of these.
LOSSY = {".avif", ".heic", ".heif", ".jpg", ".jpeg", ".webp"}
BRIGHTNESS = [0.299, 0.587, 0.114]


def by_ffmpeg(path):
    """[H, W, 3] in [0, 255], on white. HEIF and AVIF keep transparency in a stream of its own."""

    def frame(index, layout):
        with av.open(str(path)) as file:
            return next(file.decode(video=index)).to_ndarray(format=layout).astype(float)

    with av.open(str(path)) as file:
        streams = list(file.streams.video)
        main = max(
            streams, key=lambda each: av.stream.Disposition.default in each.disposition
        ).index
    pixels = frame(main, "rgba")
    alpha = (frame(1, "gray")[..., None] if len(streams) == 2 else pixels[..., 3:]) / 255
    return pixels[..., :3] * alpha + 255 * (1 - alpha)


def by_hand(path):
    """A 16-bit TIFF of one deflated tile, which is larger than the picture."""
    with Image.open(path) as file:
        (start,), side, (width, height) = file.tag_v2[324], file.tag_v2[322], file.size
    tile = np.frombuffer(zlib.decompress(path.read_bytes()[start:]), "<u2")
    return tile.reshape(side, side, 3)[:height, :width] / 257


def expected(path):
    if path.name == "tiff_16bit_RGB.tiff":
        return by_hand(path)
    return by_ffmpeg(path.with_name(TWINS.get(path.name, path.name)))


def read(path, max_size=4096):
    return read_pictures([path], max_size)[0].movedim(0, -1).numpy() * 255


def test_every_awkward_file_has_the_right_values(samples):
    paths = list_pictures(samples / "images").values()
    assert len(paths) == sum(path.is_file() for path in (samples / "images").rglob("*"))
    for path in paths:
        if path.parent.name != "exif":
            error = np.abs(read(path) - expected(path))
            assert error.mean() < 3, path.name
            assert path.suffix in LOSSY or path.name in TWINS or error.max() < 1.5, path.name


def test_every_exif_orientation_is_the_upright_photo(samples):
    paths = sorted((samples / "images" / "exif").iterdir())
    upright = by_ffmpeg(paths[0]).reshape(90, 20, 60, 20, 3).mean((1, 3))
    assert len(paths) == 8
    for path in paths:
        assert np.abs(read(path, 90) - upright).mean() < 3, path.name


def test_every_photo_has_the_right_values(samples):
    for path in list_pictures(samples / "photos").values():
        error = read(path) - by_ffmpeg(path)
        assert np.abs(error @ BRIGHTNESS).mean() < 1.5, path
        assert np.abs(error.mean((0, 1))).max() < 2, path
