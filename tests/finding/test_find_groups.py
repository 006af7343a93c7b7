"""Through the node on a real server, the command and the Python API."""

import io
import json
import subprocess
import sys

import pytest
from graphs import node
from PIL import Image
from swatches import SORTED, pictures_of, swatch, write_swatches

from concept_discovery import api
from concept_discovery.cli import main
from concept_discovery.demo.server import JobError
from concept_discovery.demo.thumbnails import write_scenes

PLAIN = ["--features", "pixels", "--num-groups", "3"]


def graph(extractor="pixels", **inputs):
    return {
        "features": node("ConceptFeatures", extractor=extractor),
        "groups": node("ConceptGroups", features=["features", 0], **{"num_groups": 3} | inputs),
    }


def report(outputs):
    return json.loads(outputs["groups"]["text"][0])


def was_cached(server, graph):
    messages = dict(server.wait(server.queue(graph))["status"]["messages"])
    return "groups" in messages["execution_cached"]["nodes"]


def test_the_node_runs_alone_shows_its_sheet_and_notices_a_new_picture(server):
    folder, job = write_swatches(server.data / "input" / "growing"), graph(folder="growing")
    outputs = server.run(job)
    assert pictures_of(report(outputs)) == SORTED
    sheet = Image.open(io.BytesIO(server.download(outputs["groups"]["images"][0])))
    assert sheet.width > 5 * 128
    assert len(list((server.data / "user/concept_discovery/features").iterdir())) > 15
    assert was_cached(server, job)
    swatch("red", 99).save(folder / "red/5.png")
    assert pictures_of(report(server.run(job)))[-1] == [*SORTED[-1], "red/5.png"]


def test_wired_pictures_take_the_place_of_the_folder(server):
    write_swatches(server.data / "input" / "wired")
    job = graph(folder="no such folder", images=["load", 0], names=["load", 1])
    job["load"] = node("ConceptLoadImages", folder="wired", max_size=512)
    job["text"] = node("PreviewAny", source=["groups", 2])
    assert pictures_of(json.loads(server.run(job)["text"]["text"][0])) == SORTED
    assert was_cached(server, job)

    del job["groups"]["inputs"]["images"]
    with pytest.raises(JobError, match="Wire both, or neither"):
        server.run(job)


def test_a_folder_that_comes_over_a_wire_is_looked_at_on_every_run(server):
    folder = write_swatches(server.data / "input" / "named")
    job = graph(folder=["name", 0]) | {"name": node("PrimitiveString", value="named")}
    assert pictures_of(report(server.run(job))) == SORTED
    (folder / "red/4.png").unlink()
    assert pictures_of(report(server.run(job)))[-1] == SORTED[-1][:-1]


def test_an_extractor_that_reads_text_suggests_the_names(server):
    found = report(server.run(graph("open_clip/demo-clip", folder="garments", num_groups=5)))
    assert {group["suggestions"][0] for group in found["groups"]} >= {"trousers", "sneaker", "bag"}


def test_a_folder_outside_the_hosts_is_refused(server):
    outside = write_swatches(server.data / "outside")
    for folder in ("../outside", str(outside)):
        with pytest.raises(JobError, match="leads outside"):
            server.run(graph(folder=folder))
    with pytest.raises(JobError, match=r"There is no folder 'missing'.*garments"):
        server.run(graph(folder="missing"))


def test_the_command_needs_neither_comfyui_nor_diffusers(folder, tmp_path):
    program = (
        "import sys; sys.modules.update(comfy=None, diffusers=None, accelerate=None);"
        "from concept_discovery.cli import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", program, "group", str(folder), *PLAIN]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    assert pictures_of(json.loads(done.stdout)) == SORTED
    assert "15 pictures in 3 groups" in done.stderr


def test_the_command_writes_what_the_api_finds_and_replaces_nothing(folder, tmp_path, capsys):
    (folder / "red/4.png").rename(folder / "red/猫.png")
    out, cache = tmp_path / "out", tmp_path / "cache"
    for name in ("groups", "groups_2"):
        assert main(["group", str(folder), *PLAIN, "--out", str(out), "--cache", str(cache)]) == 0
        files = [out / name / "sheet.png", out / name / "report.json"]
        assert capsys.readouterr().out.splitlines() == list(map(str, files))
    assert len(list(cache.glob("features/*"))) > 15

    store = api.FeatureFolder(tmp_path / "store")
    features, settings = api.Resident(api.load_extractor("pixels")), api.GroupSettings(3)
    groups = api.find_groups(api.PictureFiles(folder, store), features, settings, store)
    assert json.loads(files[1].read_text(encoding="utf-8")) == groups.report
    assert Image.open(files[0]).tobytes() == api.group_sheet(groups).tobytes()


@pytest.mark.parametrize(
    ("find", "roles"),
    [("looks", {"look"}), ("subjects and looks", {"subject", "look"})],
)
def test_the_node_finds_and_names_looks(server, find, roles):
    outputs = server.run(graph("open_clip/demo-clip", folder="garments", find=find, num_groups=4))
    groups = report(outputs)["groups"]
    assert {group["role"] for group in groups} == roles
    assert all(group["pictures"] and group["suggestions"] for group in groups)


def test_the_node_finds_parts(server):
    write_scenes(server.data / "input" / "scenes")
    groups = report(server.run(graph(folder="scenes", find="parts")))["groups"]
    assert [group["role"] for group in groups] == ["part"] * 3
    assert sum(len(group["pictures"]) for group in groups) > 6  # a scene has several


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--num-groups", "-1"], "0 or more"),
        (["--num-groups", "16"], "15"),
        (["--features", "nothing"], "There is no extractor"),
        (["--out", "pictures/out"], "--out lies among the pictures"),
    ],
)
def test_the_command_says_what_to_change(folder, monkeypatch, capsys, options, message):
    monkeypatch.chdir(folder.parent)
    assert main(["group", "pictures", *PLAIN, *options]) == 1
    assert message in capsys.readouterr().err


def board_of(server, job):
    """Runs it. Returns a function that asks what the page would ask about its board."""
    server.wait(queued := server.queue(job))
    key = server.post("/concept_discovery/job", job_id=queued).json()["groups"]
    return lambda **question: server.post("/concept_discovery/board", key=key, **question).json()


def test_written_edits_shape_the_report_and_recompute_no_features(server):
    write_swatches(server.data / "input" / "written")
    store = server.data / "user/concept_discovery/features"
    server.run(graph(folder="written"))
    files = {path: path.stat().st_ino for path in store.iterdir()}  # a write makes a new one
    edits = "<cool>: group of blue/0.png\ngroup of green/0.png\ndrop: red/4.png"
    edited = report(server.run(graph(folder="written", edits=edits)))
    assert [group["name"] for group in edited["groups"]] == ["cool", "c3"]
    assert pictures_of(edited) == [SORTED[0] + SORTED[1], SORTED[2][:-1]]
    assert {path: path.stat().st_ino for path in store.iterdir()} == files
    with pytest.raises(JobError, match=r"Line 1 of `edits`: '4\.png' could be 'blue/4\.png' or"):
        server.run(graph(folder="written", edits="drop: 4.png"))


def test_corrections_follow_a_folder_over_a_wire_at_another_size_and_reach_no_other(server):
    write_swatches(server.data / "input" / "first")
    ask = board_of(server, graph(folder="first"))
    drawn = ask(edits="")
    split = ask(edits="", drawn=drawn["board"], action={"verb": "split", "group": "c1"})
    names = [tile["name"] for tile in drawn["tiles"]]
    expected = sorted(sorted(names[tile] for tile in group["tiles"]) for group in split["groups"])
    assert len(expected) == 4

    job = graph(images=["load", 0], names=["load", 1], edits=split["edits"])
    job["load"] = node("ConceptLoadImages", folder="first", max_size=64)
    assert pictures_of(report(server.run(job))) == expected

    other = write_swatches(server.data / "input" / "second")
    for seed, name in enumerate(names, 100):
        swatch(name.split("/")[0], seed).save(other / name)
    assert pictures_of(report(server.run(graph(folder="second", edits=split["edits"])))) == SORTED
    assert (
        "for other pictures"
        in board_of(server, graph(folder="second"))(edits=split["edits"])["note"]
    )
