"""A changed file is noticed whatever its size and date say, and an unchanged one is not read."""

import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from concept_discovery.formats import changes
from concept_discovery.formats.files import file_stamp

TICK = 0.02  # longer than a step of any system's clock for files


def overwrite(path, content):
    """In place, as `cp -p` and `rsync --inplace -t` do, keeping the dates."""
    before = path.stat()
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (path.stat().st_size, path.stat().st_mtime_ns) == (before.st_size, before.st_mtime_ns)


@pytest.fixture(scope="module")
def on_a_memory_card(tmp_path_factory):
    """Stamps content as on FAT, which keeps no time of change."""
    path = tmp_path_factory.mktemp("card") / "a.bmp"

    def stamp(content, among=1):
        path.write_bytes(content)
        os.utime(path, (1e9, 1e9))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(changes, "_change_time", lambda *_: 0)
            return changes.signs_of_change(path, among)

    return stamp


def test_one_changed_byte_is_noticed_with_the_size_and_date_kept(tmp_path):
    (path := tmp_path / "a.bmp").write_bytes(bytes(100_000))
    first = file_stamp(path)
    path.read_bytes()
    time.sleep(TICK)
    assert file_stamp(path) == first
    overwrite(path, bytes(54_321) + b"\1")
    assert file_stamp(path) != first


def test_two_folders_that_swap_names_are_noticed(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.bmp").write_text(name)
        os.utime(tmp_path / name / "1.bmp", (1e9, 1e9))
    first = file_stamp(tmp_path / "a" / "1.bmp")
    (tmp_path / "a").rename(tmp_path / "old")
    (tmp_path / "b").rename(tmp_path / "a")
    assert file_stamp(tmp_path / "a" / "1.bmp") != first


def test_a_file_is_not_read_where_it_has_a_time_of_change(tmp_path, monkeypatch):
    (path := tmp_path / "a.bmp").write_bytes(bytes(10))
    monkeypatch.setattr(changes, "_checksum", lambda *_: pytest.fail("It was read"))
    assert file_stamp(path) == file_stamp(path)


@given(st.integers(1, 300).flatmap(lambda size: st.tuples(st.just(size), st.integers(0, size - 1))))
def test_without_a_time_of_change_any_byte_of_a_small_folder_counts(on_a_memory_card, place):
    size, at = place
    changed = bytes(at) + b"\1" + bytes(size - at - 1)
    assert on_a_memory_card(bytes(size)) == on_a_memory_card(bytes(size))
    assert on_a_memory_card(bytes(size)) != on_a_memory_card(changed)


def test_without_a_time_of_change_a_large_folder_is_sampled_from_end_to_end(on_a_memory_card):
    size = 700_000
    first = on_a_memory_card(bytes(size), among=10_000)
    for start, length in ((0, 1), (size - 1, 1), (123_456, size // 7)):
        changed = bytes(start) + b"\1" * length + bytes(size - start - length)
        assert on_a_memory_card(changed, among=10_000) != first
