import os
import shutil
import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from swatches import SORTED, pictures_of, swatch

from concept_discovery.formats import feature_folder, picture_files
from concept_discovery.formats.feature_folder import FeatureFolder
from concept_discovery.formats.picture_files import PictureFiles
from concept_discovery.formats.pictures import read_pictures
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.grouping import GroupSettings, find_groups
from concept_discovery.kernels.pictures import InMemory
from concept_discovery.kernels.reading import in_batches

THREE = GroupSettings(num_groups=3)


@given(st.integers(1, 400), st.integers(1, 400), st.integers(1, 100), st.sampled_from([1, 6]))
def test_a_picture_is_whole_and_upright_and_shrunk_no_further_than_asked(
    tmp_path_factory, width, height, size, orientation
):
    folder, exif = tmp_path_factory.mktemp("one"), Image.Exif()
    exif[274] = orientation
    Image.new("RGB", (width, height)).save(folder / "a.jpg", exif=exif)
    (picture,) = PictureFiles(folder).read([0], size)
    scale = min(1, size / min(width, height))
    upright = (height, width) if orientation == 1 else (width, height)
    assert min(picture.shape[1:]) >= min(size, width, height)
    assert picture.shape[1:] == pytest.approx([side * scale for side in upright], abs=1)


def test_the_pixels_are_those_of_load_image_folder(folder):
    files = PictureFiles(folder)
    torch.testing.assert_close(files.read([3, 0], 64), read_pictures(files.paths[3::-3]))


def test_digests_follow_the_content_and_an_unchanged_file_is_not_read_again(folder, store, counted):
    shutil.copy(folder / "red/0.png", folder / "copy.png")
    files = PictureFiles(folder, store)
    before = dict(zip(files.names, files.digests(), strict=True))
    assert before["copy.png"] == before["red/0.png"]
    assert len(set(before.values())) == len(before) - 1

    edited, hashed = folder / "red/1.png", counted(picture_files, "_content")
    stat, content = edited.stat(), edited.read_bytes()
    edited.write_bytes(content[:-1] + b"x")
    os.utime(edited, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = dict(zip(files.names, PictureFiles(folder, store).digests(), strict=True))
    assert [name for name in before if before[name] != after[name]] == ["red/1.png"]
    assert hashed == [edited]


def test_a_picture_that_is_replaced_meanwhile_is_not_taken_for_the_old_one(folder):
    files = PictureFiles(folder)
    files.paths[0].touch()
    assert len(files.read([0], 32)) == 1
    swatch("red", 99).save(files.paths[0])
    with pytest.raises(UserError, match=r"'blue/0.png' changed since"):
        files.read([0], 32)


def test_a_second_run_reads_nothing_and_a_new_photo_is_all_that_is_read(
    folder, store, pixels, counted
):
    first = find_groups(PictureFiles(folder, store), pixels, THREE, store)
    assert pictures_of(first.report) == SORTED
    decoded = counted(picture_files, "decode_pictures")
    assert find_groups(PictureFiles(folder, store), pixels, THREE, store).report == first.report
    assert decoded == []

    moved = folder.rename(folder.with_name("moved"))
    swatch("red", 99).save(moved / "red/5.png")
    more = find_groups(PictureFiles(moved, store), pixels, THREE, store)
    assert pictures_of(more.report)[-1] == [*SORTED[-1], "red/5.png"]
    assert decoded == [[moved / "red/5.png"]]


def test_one_error_names_every_damaged_picture_and_the_work_is_kept(folder, store, pixels, counted):
    for number in range(5, 60):
        swatch("green", 100 + number).save(folder / f"green/{number}.png")
    damaged = {folder / "blue/0.png": 0, folder / "red/4.png": 200}
    sound = {path: path.read_bytes() for path in damaged}
    for path, length in damaged.items():
        path.write_bytes(sound[path][:length])
    with pytest.raises(UserError, match=r"(?s)2 of the 70 .*blue/0.png.*red/4.png"):
        find_groups(PictureFiles(folder, store), pixels, THREE, store)

    for path, content in sound.items():
        path.write_bytes(content)
    decoded = counted(picture_files, "decode_pictures")
    find_groups(PictureFiles(folder, store), pixels, THREE, store)
    assert sum(map(len, decoded)) <= 2 * 8  # the two batches that held them


def test_a_link_to_nothing_is_named_as_a_damaged_picture(folder, store, pixels):
    (folder / "gone.png").symlink_to(folder / "nowhere")
    with pytest.raises(UserError, match=r"Cannot read the picture .*gone.png"):
        find_groups(PictureFiles(folder, store), pixels, THREE, store)


def test_one_batch_is_read_while_the_caller_has_the_one_before_and_no_more():
    asked, second = [], threading.Event()

    class Watched(InMemory):
        def read(self, indices, size):
            asked.append(list(indices))
            if len(asked) == 2:
                second.set()
            return super().read(indices, size)

    batches = in_batches(Watched(torch.arange(7.0).view(7, 1, 1, 1)), [6, 5, 3, 2, 0], 1, chunk=2)
    first = next(batches)
    assert second.wait(60)
    assert asked == [[6, 5], [3, 2]]
    for indices, pictures in [first, *batches]:
        assert [int(picture) for picture in pictures] == indices
    assert asked == [[6, 5], [3, 2], [0]]


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_a_damaged_store_only_costs_time(folder, store, pixels, kept):
    expected = find_groups(PictureFiles(folder, store), pixels, THREE, store).report
    for file in store.folder.iterdir():
        file.write_bytes(file.read_bytes()[:kept])
    assert find_groups(PictureFiles(folder, store), pixels, THREE, store).report == expected


def test_a_store_that_cannot_be_written_is_mentioned_once(folder, store, pixels, caplog):
    store.folder.touch()
    assert (
        pictures_of(find_groups(PictureFiles(folder, store), pixels, THREE, store).report) == SORTED
    )
    assert caplog.text.count("Cannot keep a file") == 1


def test_the_store_is_bounded_without_being_listed_for_each_picture(tmp_path, monkeypatch, counted):
    monkeypatch.setattr(feature_folder, "WRITES_BETWEEN_TIDYING", 10)
    listings = counted(feature_folder.Store, "tidy")
    store = FeatureFolder(tmp_path, most_bytes=5000)
    for number in range(31):
        store.save(f"{number:x}", {"features": torch.full((200,), float(number))})
    assert len(listings) == 4
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 6000
    assert store.load("0") is None
    assert store.load("1e")["features"].mean() == 30
