import csv
import io
import json
import shutil

import pytest
from graphs import discovery_graph, example, node
from PIL import Image

from concept_discovery.cli import main
from concept_discovery.demo.server import JobError

DEMO_CLIP = "open_clip/demo-clip"


@pytest.fixture(scope="module")
def saved(server):
    """The name of a saved set."""
    return server.run(discovery_graph(name="to_classify"))["save"]["name"][0]


@pytest.fixture
def sorting(server, saved):
    """The example, on six pictures of which two are in subfolders."""
    folder = server.data / "input" / "to sort"
    for number, name in enumerate(
        ["=1+1.png", "é 猫.PNG", "a.png", "b.png", "x/a.png", "y/a.png"], 1
    ):
        if not (path := folder / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder.parent / "garments" / f"{number:02}.png", path)
    graph = example("sort_pictures")
    graph["2"]["inputs"]["name"] = saved
    graph["3"]["inputs"]["folder"] = graph["6"]["inputs"]["originals"] = folder.name
    return graph


def rows_of(server, outputs):
    table = server.download(outputs["6"]["files"][0]).decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(table)))


def test_the_sorting_example_gives_a_table_a_sheet_and_copies_of_the_files(server, sorting):
    originals = {p: p.read_bytes() for p in (server.data / "input" / "to sort").rglob("*.*")}
    sorting["6"]["inputs"]["copies"] = True
    sorting["report"] = node("PreviewAny", source=["4", 2])
    sorting["labels"] = node("PreviewAny", source=["4", 0])
    outputs = server.run(sorting)
    rows, report = rows_of(server, outputs), json.loads(outputs["report"]["text"][0])
    assert [row["label"] for row in rows] == report["labels"] == outputs["labels"]["text"]
    assert [row["picture"] for row in rows][:2] == ["'=1+1.png", "a.png"]
    assert [len(weights) for weights in report["weights"]] == [len(report["concepts"])] * 6
    assert Image.open(io.BytesIO(server.download(outputs["5"]["images"][0]))).height > 128
    copies = list((server.data / "output" / outputs["6"]["text"][0]).glob("*/*"))
    assert sorted(copy.parent.name for copy in copies) == sorted(report["labels"])
    assert sorted(copy.read_bytes() for copy in copies) == sorted(originals.values())
    assert all(path.read_bytes() == content for path, content in originals.items())


def test_another_label_is_picked_without_classifying_again(server, sorting):
    sorting["6"]["inputs"]["name"] = "picked"
    labels = [row["label"] for row in rows_of(server, server.run(sorting))]
    sorting["7"]["inputs"]["label"] = f"<{labels[0]}>"
    entry = server.wait(server.queue(sorting))
    assert "4" in dict(entry["status"]["messages"])["execution_cached"]["nodes"]
    assert len(entry["outputs"]["8"]["images"]) == labels.count(labels[0])
    sorting["7"]["inputs"]["label"] = "not sure"
    assert not server.run(sorting).get("8", {}).get("images")
    sorting["7"]["inputs"]["label"] = "c9"
    with pytest.raises(JobError, match="Choose from: c1, c2, c3"):
        server.run(sorting)


def test_the_probe_labels_with_the_loaders_subfolders(server, sorting):
    sorting["4"]["inputs"]["probe"] = True
    sorting["6"]["inputs"].update(copies=True, originals="")
    sorting["7"]["inputs"]["label"] = "x"
    outputs = server.run(sorting)
    rows = rows_of(server, outputs)
    assert {row["label"] for row in rows} <= {"x", "y"}
    assert [row["given class"] for row in rows] == ["", "", "", "", "x", "y"]
    assert len(list((server.data / "output" / outputs["6"]["text"][0]).glob("[xy]/*.png"))) == 6


@pytest.mark.parametrize("label", ["c1", ""])
def test_turning_on_the_probe_is_the_only_change_needed(server, sorting, label):
    sorting["4"]["inputs"]["probe"] = True
    sorting["7"]["inputs"]["label"] = label
    outputs = server.run(sorting)
    rows = rows_of(server, outputs)
    leaders = [max(("c1", "c2", "c3"), key=lambda c: row[f"weight of {c}"]) for row in rows]
    labels = [row["label"] for row in rows]
    expected = leaders.count("c1") if label else max(map(labels.count, "xy"))
    assert len(outputs["8"]["images"]) == expected > 0


def test_a_label_that_no_picture_can_get_is_refused_before_the_classification(server, sorting):
    sorting["4"]["inputs"].update(probe=True, seed=2)
    sorting["7"]["inputs"]["label"] = "z"
    with pytest.raises(JobError, match=r"^Not started.*Choose from: x, y, no match, not sure, c1"):
        server.run(sorting)


def test_sorting_by_groups_takes_their_extractor_and_feeds_the_classifiers_followers(
    server, sorting
):
    graph = {key: sorting[key] for key in "35678"}
    graph["colour"] = node("ConceptFeatures", extractor="colour")
    graph["groups"] = node("ConceptGroups", folder="garments", num_groups=3, features=["colour", 0])
    graph["4"] = node("ConceptSortByGroups", groups=["groups", 0], images=["3", 0], names=["3", 1])
    graph["6"]["inputs"].update(name="by groups", copies=True)
    graph["7"]["inputs"]["label"] = ""
    outputs = server.run(graph | {"report": node("PreviewAny", source=["groups", 2])})
    groups = json.loads(outputs["report"]["text"][0])["groups"]
    group_of = {picture: group["name"] for group in groups for picture in group["pictures"]}
    rows = {row["picture"]: row["label"] for row in rows_of(server, outputs)}
    copies = {"a.png": "03.png", "b.png": "04.png", "x/a.png": "05.png", "y/a.png": "06.png"}
    assert [rows[name] for name in copies] == [group_of[name] for name in copies.values()]
    labels = list(rows.values())
    assert len(outputs["6"]["files"]) == 7
    assert len(outputs["8"]["images"]) == max(map(labels.count, labels))
    assert outputs["4"]["summary"][0].startswith("6 pictures labelled\n")


@pytest.mark.parametrize("outside", [{"name": "../up"}, {"originals": "../input", "copies": True}])
def test_save_labels_reaches_only_the_hosts_folders(server, sorting, outside):
    sorting["6"]["inputs"].update(outside)
    with pytest.raises(JobError, match="leads outside"):
        server.run(sorting)


@pytest.fixture
def impostors(server, sorting):
    """A folder with the same names, in which one is another picture."""
    folder = server.data / "input" / "impostors"
    shutil.copytree(folder.with_name("to sort"), folder, dirs_exist_ok=True)
    shutil.copy(folder.with_name("garments") / "20.png", folder / "b.png")
    return folder.name


@pytest.mark.parametrize(
    ("inputs", "cause", "when_queued"),
    [
        ({"name": " "}, "needs at least one letter", True),
        ({"originals": "nowhere"}, "There is no folder 'nowhere'", True),
        ({"originals": "garments"}, "has no picture '=1+1.png'", False),
        ({"originals": "impostors"}, "'b.png' in the folder 'impostors' is not the picture", False),
    ],
)
def test_what_cannot_be_saved_is_not_classified(
    server, sorting, impostors, inputs, cause, when_queued
):
    sorting["4"]["inputs"]["seed"] = 1  # not in the cache
    sorting["6"]["inputs"].update(inputs, copies=True)
    answer = server.post("/prompt", prompt=sorting).json()
    assert (cause in str(answer["node_errors"])) == when_queued
    event, details = server.wait(answer["prompt_id"])["status"]["messages"][-1]
    assert (event, details["node_id"]) == ("execution_error", "4")
    assert cause in details["exception_message"]


def test_the_wrong_originals_are_refused_also_after_the_classification(server, sorting, impostors):
    sorting["6"]["inputs"].update(name="wrong", originals="not needed without copies")
    server.run(sorting)
    sorting["6"]["inputs"].update(copies=True, originals=impostors)
    with pytest.raises(JobError, match=r"^'b\.png' in the folder 'impostors' is not the picture"):
        server.run(sorting)
    assert not (server.data / "output" / "wrong_2").exists()


def test_pictures_that_other_nodes_changed_are_copied_from_their_loaders_folder_only(
    server, sorting, impostors
):
    sorting["negative"] = node("ImageInvert", image=["3", 0])
    sorting["4"]["inputs"].update(images=["negative", 0], max_draws=1)
    sorting["6"]["inputs"].update(copies=True, originals="to sort/")
    _, *copies = server.run(sorting)["6"]["files"]
    originals = (server.data / "input" / "to sort").rglob("*.*")
    assert sorted(map(server.download, copies)) == sorted(p.read_bytes() for p in originals)
    sorting["typed once"] = node("PrimitiveString", value="to sort")
    sorting["3"]["inputs"]["folder"] = sorting["6"]["inputs"]["originals"] = ["typed once", 0]
    assert len(server.run(sorting)["6"]["files"]) == 1 + len(copies)
    sorting["6"]["inputs"]["originals"] = impostors
    with pytest.raises(JobError, match="is not the picture"):
        server.run(sorting)


def test_labels_are_saved_again_only_when_something_of_them_is_gone(server, sorting):
    sorting["6"]["inputs"].update(name="again", copies=True)
    first = server.run(sorting)["6"]
    assert server.run(sorting)["6"] == first
    shutil.rmtree(server.data / "output" / "again")
    assert server.run(sorting)["6"] == first
    assert all(map(server.download, first["files"]))
    next((server.data / "output" / "again").glob("*/*")).unlink()
    assert server.run(sorting)["6"]["text"] == ["again_2"]


def test_a_batch_brings_home_the_sorted_copies(server, sorting, tmp_path):
    photos = shutil.copytree(server.data / "input" / "to sort", tmp_path / "photos")
    (photos / "b.png").rename(photos / "well... b..png")
    sorting["6"]["inputs"].update(name="batch", copies=True)
    (file := tmp_path / "workflow.json").write_text(json.dumps(sorting), "utf-8")
    for out in (tmp_path / "first", tmp_path / "second"):
        options = ["--server", server.url, "--out", str(out), "--folders", str(photos)]
        assert main(["queue", str(file), *options]) == 0
        copies = sorted(copy.read_bytes() for copy in out.glob("photos/batch/*/*"))
        assert copies == sorted(path.read_bytes() for path in photos.rglob("*.*"))
        assert (out / "photos" / "batch" / "labels.csv").is_file()
        shutil.rmtree(server.data / "output" / "batch")


def test_the_classifier_needs_only_its_five_inputs(server, sorting):
    needed = ("model", "clip", "vae", "concepts", "images")
    sorting["4"]["inputs"] = {name: sorting["4"]["inputs"][name] for name in needed}
    assert rows_of(server, server.run(sorting))[0]["picture"] == "picture 1"


def test_the_naming_example_saves_embeddings_under_their_new_names(server, saved):
    graph = example("name_concepts")
    graph["1"]["inputs"]["name"] = saved
    graph["2"]["inputs"]["extractor"] = DEMO_CLIP
    outputs = server.run(graph | {"report": node("PreviewAny", source=["3", 1])})
    report = json.loads(outputs["report"]["text"][0])
    assert f"c2: {report['concepts'][1]} (Nearest: " in outputs["3"]["summary"][0]
    assert list(report["names"]) == ["c1", "c2", "c3"]
    stems = [name.replace(" ", "_") for name in report["concepts"]]
    assert outputs["5"]["text"] == [f"embedding:named_{stem}" for stem in stems]
    assert not set(report["concepts"]) & {"c1", "c2", "c3"}


@pytest.fixture
def judging(saved):
    graph = example("evaluate_concepts")
    for each in graph.values():
        if each["class_type"] == "ConceptLoad":
            each["inputs"]["name"] = saved
    graph["2"]["inputs"]["extractor"] = "timm/resnet18.a1_in1k"
    graph["5"]["inputs"]["extractor"] = DEMO_CLIP
    graph["6"]["inputs"]["class_names"] = "tshirt, trousers, pullover, dress, coat, sneaker, bag"
    return graph


def test_the_evaluation_example_reports_for_both_judges(server, judging):
    outputs = server.run(judging)
    resnet, clip = (json.loads(outputs[key]["text"][0]) for key in "36")
    assert resnet["accuracy"] == 0  # no garment is a geyser or a mosque
    assert clip["accuracy"] > 0.8
    assert sum(resnet["counts"].values()) == sum(clip["counts"].values()) == 25


def test_a_judge_that_does_not_know_a_sets_names_says_so_and_stops_no_other(server, judging):
    judging["3"]["inputs"]["class_names"] = judging["6"]["inputs"]["class_names"]
    outputs = server.run(judging)
    resnet, clip = (json.loads(outputs[key]["text"][0]) for key in "36")
    assert "accuracy" not in resnet
    assert resnet["diversity"] > 0
    assert "'tshirt' is not one of ImageNet's" in resnet["unjudged"] in outputs["3"]["summary"][0]
    assert clip["accuracy"] > 0.8
