"""The free memory, with the files that Linux shows in each kind of container."""

from types import SimpleNamespace

import psutil
import pytest

from concept_discovery import system_memory

GIB = 2**30


def version_2(limit, used, cached=0, high="max"):
    stat = f"anon 1\nfile {9 * cached}\ninactive_file {cached // 2}\nactive_file {cached // 2}"
    return {"memory.max": limit, "memory.high": high, "memory.current": used, "memory.stat": stat}


def version_1(limit, used, cached=0):
    stat = f"inactive_file 0\ntotal_inactive_file {cached}\ntotal_active_file 0"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": used, "memory.stat": stat}


SYSTEMS = {
    "no Linux": (None, {}, 64),
    "no limit": ("0::/user", {"user": version_2("max", GIB)}, 64),
    "no limit, version 1": ("4:memory:/", {"memory": version_1(2**63 - 4096, GIB)}, 64),
    "Docker": ("0::/", {"": version_2(8 * GIB, 3 * GIB)}, 5),
    "full of cached files": ("0::/", {"": version_2(8 * GIB, 8 * GIB, cached=6 * GIB)}, 6),
    "Docker, version 1": (
        "5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n0::/",
        {"memory": version_1(8 * GIB, 5 * GIB, cached=GIB)},
        4,
    ),
    "a limit on the job above": (
        "0::/job/step",
        {"job": version_2(16 * GIB, 14 * GIB), "job/step": version_2("max", GIB)},
        2,
    ),
    "throttled": ("0::/a", {"a": version_2("max", 5 * GIB, high=4 * GIB)}, 0),
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, system):
    membership, groups, free = SYSTEMS[system]
    if membership:
        (tmp_path / "cgroup").write_text(f"{membership}\n")
    for group, files in groups.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (tmp_path / group / name).write_text(f"{value}\n")
    monkeypatch.setattr(system_memory, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(system_memory, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GIB))
    assert system_memory.free_memory() == free * GIB
