"""Where the pack's files lie: off the import path, and within Windows' 260 characters."""

import subprocess
import sys
from pathlib import PureWindowsPath

import open_clip
import timm

from concept_discovery.demo.host import PACK
from concept_discovery.networks.extractors import open_clip_models, timm_models
from concept_discovery.networks.extractors.source import FOLDER, Source

LONGEST_PATH = 259  # and a closing zero
HOME = PureWindowsPath(r"C:\Users\Twenty Letters Named")
# The portable build, where Explorer unpacks it.
PORTABLE = HOME / r"Downloads\ComfyUI_windows_portable_nvidia\ComfyUI_windows_portable\ComfyUI"
FIND = """
import importlib, importlib.util, sys
import concept_discovery

sys.path[:0] = ["."]
importlib.invalidate_caches()
for name in sys.argv[1:]:
    print(name, getattr(importlib.util.find_spec(name), "origin", None))
print(importlib.util.find_spec("concept_discovery.kernels").name)
"""


def test_started_in_the_packs_folder_none_of_its_folders_hides_a_package():
    names = ["api", *(each.parent.name for each in PACK.glob("*/__init__.py"))]
    command = [sys.executable, "-X", "utf8", "-c", FIND, *names]
    *lines, own = subprocess.check_output(command, cwd=PACK, encoding="utf-8").splitlines()
    assert len(lines) == len(names) and "kernels" in names
    for name, origin in (line.split(" ", 1) for line in lines):
        assert origin not in (str(PACK / name / "__init__.py"), str(PACK / "api.py"))
    assert own == "concept_discovery.kernels"


def test_the_packs_own_files_fit_with_their_bytecode():
    files = [path.relative_to(PACK) for path in PACK.glob("[!.]*/**/*")]
    longest = max((str(path) for path in files if "__pycache__" not in path.parts), key=len)
    compiled = f"{longest}/__pycache__.cpython-314-pytest-9.0.0"
    assert len(str(PORTABLE / "custom_nodes" / "concept-discovery-main" / compiled)) <= LONGEST_PATH


def test_the_weights_of_every_extractor_fit_in_the_hubs_cache_and_in_the_hosts_folder():
    repositories = {
        timm_models.PREFIX + name: timm.models.get_pretrained_cfg(name).hf_hub_id
        for name in timm.list_pretrained()
    } | {
        open_clip_models.PREFIX + "/".join(pair): open_clip.get_pretrained_cfg(*pair)["hf_hub"]
        for pair in open_clip.list_pretrained()
    }
    for name, repository in repositories.items():
        by_hand = PORTABLE / "models" / FOLDER / Source(name, []).file_name
        cached = HOME / ".cache/huggingface/hub" / f"models--{repository}".replace("/", "--")
        downloaded = cached / "snapshots" / ("0" * 40) / "open_clip_pytorch_model.bin"
        assert max(len(str(by_hand)), len(str(downloaded))) <= LONGEST_PATH, name
