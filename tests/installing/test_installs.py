"""Each way to install the pack runs discovery, away from the checkout."""

import ast
import io
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
import tomllib
from graphs import discovery_graph, node
from PIL import Image
from pillow_heif import from_pillow

from concept_discovery.demo.families import random_checkpoint
from concept_discovery.demo.host import PACK
from concept_discovery.demo.server import JobError, running_server
from concept_discovery.demo.to_diffusers import to_diffusers
from concept_discovery.formats.library import load_concepts

PROJECT = tomllib.loads((PACK / "pyproject.toml").read_text(encoding="utf-8"))["project"]
# All that the pack or its command can use and ComfyUI does not bring.
OPTIONAL = (
    "accelerate diffusers open_clip peft pi_heif pillow_avif pillow_heif prodigyopt sklearn timm "
    "websocket"
)


def output(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", errors="replace")
    assert done.returncode == 0, done.stderr
    return done.stdout


def git_files(folder, *options):
    return set(output("git", "ls-files", "-z", *options, cwd=folder).split("\0")[:-1])


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it would be committed."""
    if not (PACK / ".git").exists():
        pytest.skip("This is not a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    for name in git_files(PACK, "--cached", "--others", "--exclude-standard") - git_files(
        PACK, "--deleted"
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PACK / name, folder / name)
    author = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=false",
    ]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-verify", "-m", "All"]):
        output("git", *command, cwd=folder)
    return folder


def serve(data, pack, hidden=""):
    """A server that cannot import the checkout. Only the demo model comes from there.

    It is started in the pack's folder, as by a user who has just run pip there.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HIDDEN_PACKAGES", f"concept_discovery {hidden}")
        patch.setenv("WATCHED_PACK", str(pack))
        patch.setenv("EVENTS_LOG", str(data / "events.log"))
        # With a database in memory, newer hosts leave the working directory off the path.
        patch.setenv("COMFYUI_FLAGS", "--cpu --database-url sqlite:///../../comfyui.db")
        packs = {"demo": PACK / "demo", "probe": Path(__file__).parent / "probe"}
        with running_server(data, packs, cwd=pack) as server:
            shutil.copy(data / "events.log", data / "start.log")
            yield server


@pytest.fixture(scope="module")
def cloned(repository, tmp_path_factory):
    data = tmp_path_factory.mktemp("cloned")
    pack = data / "custom_nodes" / "My concepts (v1.2) 猫"
    output("git", "clone", repository.as_uri(), pack, cwd=data)
    yield from serve(data, pack, hidden="pillow_heif")  # which only the tests install


@pytest.fixture(scope="module")
def unpacked(repository, tmp_path_factory):
    """The registry's archive, which is git's files less .comfyignore's, with no pip install."""
    data = tmp_path_factory.mktemp("unpacked")
    pack = data / "custom_nodes" / PROJECT["name"]
    with zipfile.ZipFile(data / "node.zip", "w") as archive:
        for name in git_files(repository) - git_files(
            repository, "-ci", "--exclude-from=.comfyignore"
        ):
            archive.write(repository / name, name)
    shutil.unpack_archive(data / "node.zip", pack)
    yield from serve(data, pack, hidden=OPTIONAL)


@pytest.fixture(params=["cloned", "unpacked"])
def installed(request):
    return request.getfixturevalue(request.param)


def test_an_installed_pack_discovers_and_serves_its_scripts_and_examples(installed):
    installed.run(discovery_graph("corners", "installed", num_concepts=2, samples=0))
    assert load_concepts(installed.data / "models" / "embeddings" / "installed").names == [
        "c1",
        "c2",
    ]
    scripts = {Path(url).name for url in installed.get("/extensions").json()}
    assert scripts >= {path.name for path in (PACK / "js").glob("*.js")}
    examples = [set(names) for names in installed.get("/workflow_templates").json().values()]
    assert {path.stem for path in (PACK / "workflows").glob("*.json")} in examples


def test_starting_makes_no_network_call_and_imports_no_package_that_the_host_has_not(cloned):
    """Imports are what would make it slow. `benchmarks.startup` has the time."""
    events = [line.split(" ", 1) for line in (cloned.data / "start.log").read_text().splitlines()]
    assert [(kind, details) for kind, details in events if kind != "import"] == []
    imported = [ast.literal_eval(name) for _, name in events]
    assert any(name.endswith(".nodes") for name in imported)
    packages = {name for name in imported if "." not in name and os.sep not in name}
    assert packages - sys.stdlib_module_names == set()


def phone_photos(server):
    """A node that reads a folder with a HEIC picture."""
    (server.data / "input" / "phone").mkdir()
    from_pillow(Image.new("RGB", (64, 64), "red")).save(server.data / "input" / "phone" / "a.heic")
    return node("ConceptLoadImages", folder="phone", max_size=64)


def test_the_default_extractor_runs_although_the_server_started_among_the_packs_folders(cloned):
    graph = discovery_graph("corners", "default", num_concepts=2, steps=1, samples=0)
    del graph["discover"]["inputs"]["features"]
    assert cloned.run(graph)["save"]["name"] == ["default"]


def test_heic_is_read_with_the_requirements_alone(cloned):
    outputs = cloned.run({"1": phone_photos(cloned), "2": node("PreviewImage", images=["1", 0])})
    picture = Image.open(io.BytesIO(cloned.download(outputs["2"]["images"][0])))
    assert picture.getpixel((32, 32)) == pytest.approx((255, 0, 0), abs=3)


def test_a_missing_package_stops_only_its_own_feature_and_is_named(unpacked):
    features = {
        "HEIC": phone_photos(unpacked),
        "timm": node("ConceptFeatures", extractor="timm/resnet18.a1_in1k"),
        "open-clip-torch": node("ConceptFeatures", extractor="open_clip/demo-clip"),
    }
    for package, feature in features.items():
        with pytest.raises(JobError, match=f"{package}.*pip install -r requirements.txt"):
            unpacked.run({"1": feature, "2": node("PreviewAny", source=["1", 0])})


def test_the_archive_holds_no_tests_and_no_weights(unpacked):
    names = zipfile.ZipFile(unpacked.data / "node.zip").namelist()
    assert {"LICENSE", "README.md", "pyproject.toml", "requirements.txt"} < set(names)
    assert not [
        name
        for name in names
        if name.startswith("tests/") or name.endswith((".safetensors", ".pth"))
    ]


def test_the_wheel_is_whole_and_its_command_discovers(repository, tmp_path):
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    output(
        *pip, "wheel", "--no-deps", "--no-index", "--no-build-isolation", repository, cwd=tmp_path
    )
    (wheel,) = tmp_path.glob("*.whl")
    packed = {name.removeprefix("concept_discovery/") for name in zipfile.ZipFile(wheel).namelist()}
    assert packed >= git_files(
        repository,
        ":(glob)*.py",
        "backends/diffusers",
        "cli",
        "formats",
        "kernels",
        "networks",
        "sheets",
    )

    # The new environment borrows this one's packages, but does not run its link to the checkout.
    venv.create(home := tmp_path / "venv", symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    alone = ["--no-deps", "--no-index", "--no-compile"]
    output(*pip, "--python", home, "install", *alone, wheel, cwd=tmp_path)
    Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"), "locale")
    to_diffusers(random_checkpoint("SD1")).save_pretrained(tmp_path / "model")
    shutil.copytree(
        PACK / "demo" / "pictures", tmp_path / "photos", ignore=shutil.ignore_patterns("[12]*")
    )
    options = "photos --model model --out out --num-concepts 2 --steps 1 --samples 0"
    options += " --features pixels --precision fp32"
    output(Path(paths["scripts"], "concept-discovery"), "discover", *options.split(), cwd=tmp_path)
    assert load_concepts(tmp_path / "out" / "photos").names == ["c1", "c2"]
