"""Installing leaves the host's torch, torchvision, numpy and Pillow as they are.

Each host is an environment that holds only its packages' metadata, which is all that pip reads.
"""

import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import version

import pytest
import tomllib
from packaging.requirements import Requirement

from concept_discovery.demo.host import COMFYUI, PACK

PROJECT = tomllib.loads((PACK / "pyproject.toml").read_text(encoding="utf-8"))["project"]
HOSTS = {
    "oldest": {"torch": "2.3.1+cu121", "torchvision": "0.18.1+cu121", "numpy": "1.25.0"}
    | {"pillow": "10.1.0", "scipy": "1.11.1"},
    "portable": {"torch": "2.5.1+cu124", "torchvision": "0.20.1+cu124", "numpy": "1.26.4"}
    | {"pillow": "11.0.0", "scipy": "1.14.1"},
}


def requirements(lines):
    found = [Requirement(line) for line in lines if line and line[0] != "#"]
    return {each.name.lower(): each for each in found}


def listed_in(folder):
    return requirements((folder / "requirements.txt").read_text(encoding="utf-8").splitlines())


def dist_info(name, release, needs=()):
    """The files that say a package is there, by their paths."""
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {release}"]
    folder = f"{name.replace('-', '_')}-{release}.dist-info"
    return {
        f"{folder}/METADATA": "\n".join([*fields, *(f"Requires-Dist: {each}" for each in needs)]),
        f"{folder}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }


def host_python(home, releases):
    """Packages that have no bearing on the four are there in the release that the tests run on."""
    venv.create(home)
    paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    needs = {
        "torchvision": [f"torch=={releases['torch']}", "numpy", "pillow>=5.3.0"],
        "scipy": ["numpy>=1.21.6,<2.3"],
    }
    others = "huggingface-hub psutil pyyaml regex requests safetensors tqdm transformers"
    for name, release in ({name: version(name) for name in others.split()} | releases).items():
        for path, text in dist_info(name, release, needs.get(name, ())).items():
            (file := home / paths["purelib"] / path).parent.mkdir(exist_ok=True)
            file.write_text(text)
    return home


def empty_torch(folder):
    """Options under which a pip that wants another torch takes an empty one, not gigabytes."""
    newest = {name: version(name).partition("+")[0] for name in ("torch", "torchvision")}
    for name, release in newest.items():
        with zipfile.ZipFile(folder / f"{name}-{release}+zero-py3-none-any.whl", "w") as wheel:
            for path, text in dist_info(name, f"{release}+zero").items():
                wheel.writestr(path, text)
    (folder / "newest.txt").write_text("".join(f"{k}<={v}\n" for k, v in newest.items()))
    return ["--find-links", folder, "--constraint", folder / "newest.txt"]


def would_install(folder, releases, *wanted):
    pip = [sys.executable, "-m", "pip", "--python", host_python(folder / "host", releases)]
    options = ["--dry-run", "--only-binary=:all:", "--report", folder / "report.json"]
    command = [*pip, "install", *options, *empty_torch(folder), *wanted]
    env = os.environ | {"PYTHONPATH": ""}  # what is on it would count as the host's
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr
    report = json.loads((folder / "report.json").read_text(encoding="utf-8"))
    return {each["metadata"]["name"].lower().replace("_", "-") for each in report["install"]}


@pytest.mark.parametrize("host", HOSTS)
def test_pip_adds_the_requirements_and_replaces_nothing(tmp_path, host):
    """ComfyUI-Manager reads requirements.txt, and the registry pyproject.toml."""
    wanted = ["-r", PACK / "requirements.txt", *PROJECT["dependencies"]]
    added = would_install(tmp_path, HOSTS[host], *wanted)
    assert not added & HOSTS[host].keys()
    assert {"open-clip-torch", "scikit-learn", "timm"} < added
    assert added & {"pi-heif", "pillow-heif"}


def test_the_dry_run_shows_a_replacement(tmp_path):
    assert would_install(tmp_path, HOSTS["portable"], "torch>=2.6") == {"torch"}


def test_requirements_add_what_the_host_lacks_and_cannot_drift():
    ours, hosts = listed_in(PACK), listed_in(COMFYUI)
    wanted = requirements(PROJECT["dependencies"])
    for_queue = {"requests", "websocket-client"}
    assert wanted.keys() - hosts.keys() - ours.keys() <= for_queue
    assert ours.items() <= wanted.items()
    assert not ours.keys() & hosts.keys()
    assert not [name for name in wanted.keys() & hosts.keys() if wanted[name].specifier]
    assert all("<" in str(each.specifier) for each in ours.values())
