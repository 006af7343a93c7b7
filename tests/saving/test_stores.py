"""Files that only save time stay within a size and an age."""

import os
import time
from datetime import timedelta

import torch
from hypothesis import given
from hypothesis import strategies as st

from concept_discovery.formats import snapshots
from concept_discovery.formats.stores import Store

DAY = 24 * 3600


def age(path, seconds):
    os.utime(path, (then := time.time() - seconds, then))


@given(st.lists(st.tuples(st.sampled_from("abcde"), st.integers(1, 15)), max_size=12))
def test_a_store_holds_the_latest_file_and_otherwise_keeps_to_its_size(tmp_path_factory, writes):
    store = Store(tmp_path_factory.mktemp("store"), ".x", most_bytes=10)
    for key, size in writes:
        assert store.write(key, bytes(size))
        assert store.read(key) == bytes(size)
        assert sum(path.stat().st_size for path in store.folder.iterdir()) <= max(size, 10)


def test_tensors_that_alone_are_too_large_are_kept_even_as_views_of_each_other(tmp_path):
    store, values = Store(tmp_path, ".x", most_bytes=10), torch.arange(12.0).view(3, 4)
    tensors = {"all": values, "row": values[1], "turned": values.T, "none": values[:0]}
    assert store.write_tensors("old", tensors) and store.write_tensors("new", tensors)
    torch.testing.assert_close(store.read_tensors("new"), tensors)
    assert (store.read_tensors("old"), len(list(tmp_path.iterdir()))) == (None, 1)


def test_a_large_stopped_run_outlasts_two_later_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "MOST_BYTES", 10)
    folder, kept = snapshots.SnapshotFolder(tmp_path), []
    for number, key in enumerate("abcd"):
        folder.save(key, {"value": torch.zeros(10)})
        age(tmp_path / f"{key}.snapshot", 100 - number)
        kept.append("".join(sorted(path.stem for path in tmp_path.iterdir())))
    assert kept == ["a", "ab", "abc", "bcd"]


def test_what_was_unused_for_longest_goes_first(tmp_path):
    store = Store(tmp_path, ".x", most_bytes=2)
    for seconds, key in enumerate("ab"):
        store.write(key, b"1")
        age(tmp_path / f"{key}.x", 100 - seconds)
    store.read("a")
    store.write("c", b"1")
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["a", "c"]


def test_abandoned_files_and_drafts_are_cleared_out_and_nothing_else_is(tmp_path):
    days = {"old.x": 31, "new.x": 29, ".old.partial": 2, ".new.partial": 0, "notes.txt": 99}
    for name, unused in days.items():
        (tmp_path / name).touch()
        age(tmp_path / name, unused * DAY)
    (killed := tmp_path / ".killed.partial").mkdir()
    (killed / "draft").touch()
    age(killed, 2 * DAY)
    Store(tmp_path, ".x", 100, timedelta(days=30)).tidy()
    assert {path.name for path in tmp_path.iterdir()} == {"new.x", ".new.partial", "notes.txt"}
