import csv
import shutil

import pytest
import torch

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.cli import main
from concept_discovery.demo.families import random_checkpoint
from concept_discovery.demo.host import PACK
from concept_discovery.demo.to_diffusers import to_diffusers
from concept_discovery.formats.library import save_concepts
from concept_discovery.formats.picture_folders import list_pictures
from concept_discovery.formats.pictures import read_pictures
from concept_discovery.kernels.concepts.classification.classifier import classify
from concept_discovery.kernels.concepts.classification.settings import ClassifierSettings
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A small model in both libraries, three concepts, and the command's options for them."""
    root, checkpoint = tmp_path_factory.mktemp("classify"), random_checkpoint("SD1")
    to_diffusers(checkpoint).save_pretrained(root / "model")
    backend = ComfyBackend(*checkpoint, resolution=64)
    found = (Concept(word, backend.word_vectors(word)) for word in ("cat", "dog", "barn"))
    concepts = ConceptSet.without_pictures("SD1", *found)
    save_concepts(concepts, "set", [root])
    return backend, concepts, ["--model", str(root / "model"), "--concepts", str(root / "set")]


@pytest.fixture
def pictures(tmp_path):
    for number, name in enumerate(["a.png", "b.png", "x/1.png", "y/1.png"], 1):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PACK / "demo" / "pictures" / f"{number:02}.png", path)
    return tmp_path / "in"


def rows_of(folder):
    with (folder / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_command_agrees_with_the_host_and_keeps_earlier_results(prepared, pictures, tmp_path):
    backend, concepts, options = prepared
    command = ["classify", str(pictures), "--out", str(tmp_path), "--max-draws", "3", *options]
    assert main([*command, "--copies"]) == main([*command, "--probe"]) == 0
    rows, paths = rows_of(tmp_path / "sorted"), list_pictures(pictures)
    loaded = read_pictures(list(paths.values()))
    expected = classify(backend, concepts, loaded, ClassifierSettings(max_draws=3)).report
    weights = [[float(row[f"weight of {name}"]) for name in concepts.names] for row in rows]
    torch.testing.assert_close(weights, list(map(list, expected["weights"])), atol=0.01, rtol=0)
    assert [row["picture"] for row in rows] == list(paths)
    assert sorted(p.parent.name for p in tmp_path.glob("sorted/*/*")) == sorted(expected["labels"])
    assert (tmp_path / "sorted" / "sheet.png").is_file()
    assert [row["given class"] for row in rows_of(tmp_path / "sorted_2")] == ["x", "y", "", ""]


def test_a_broken_picture_is_named_and_the_rest_are_labelled(prepared, pictures, tmp_path, capsys):
    (pictures / "b.png").write_bytes((pictures / "b.png").read_bytes()[:100])
    assert main(["classify", str(pictures), "--out", str(tmp_path), *prepared[2]]) == 1
    said = capsys.readouterr().err
    assert "in/b.png" in said
    assert "1 of 4 pictures could not be read" in said
    assert [row["picture"] for row in rows_of(tmp_path / "sorted")] == [
        "a.png",
        "x/1.png",
        "y/1.png",
    ]


def test_results_are_not_written_among_the_pictures(prepared, pictures, capsys):
    assert main(["classify", str(pictures), "--out", str(pictures / "out"), *prepared[2]]) == 1
    assert "among the pictures" in capsys.readouterr().err
    assert not (pictures / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--name", " "], "needs at least one letter"), (["--out", "file"], "Cannot save results")],
)
def test_what_cannot_be_saved_is_refused_before_the_model_is_read(
    prepared, pictures, tmp_path, monkeypatch, capsys, options, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    command = ["classify", str(pictures), "--out", "out", *prepared[2], "--model", "./missing"]
    assert main([*command, *options]) == 1
    assert message in capsys.readouterr().err


def test_a_folder_of_which_nothing_can_be_read_ends_with_that_cause(prepared, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.png").touch()
    assert main(["classify", str(tmp_path / "in"), "--out", str(tmp_path), *prepared[2]]) == 1
    assert "1 of 1 pictures could not be read" in capsys.readouterr().err
