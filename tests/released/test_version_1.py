"""What the release of format version 1 stored, after a card was renamed, opens whole and runs."""

import json
import shutil
from pathlib import Path

import pytest
from graphs import node
from safetensors.torch import load_file

from concept_discovery.demo.examples import on_the_demo
from concept_discovery.formats.concept_sets import set_tensors
from concept_discovery.formats.library import load_concepts, save_concepts

STORED = Path(__file__).parent / "version_1"


@pytest.fixture(scope="module")
def host(server):
    shutil.copytree(STORED / "objects", server.data / "models" / "embeddings" / "objects")
    (latents := server.data / "output" / "gan_latents").mkdir(parents=True)
    shutil.copy(STORED / "latents.safetensors", latents)
    return server


def test_the_set_keeps_every_tensor_name_and_setting_in_the_new_format(tmp_path):
    old = load_concepts(STORED / "objects")
    new = load_concepts(save_concepts(old, "new", [tmp_path]).files[-1])
    stored, now = load_file(STORED / "objects" / "objects.concepts"), set_tensors(new)
    del stored["typicality"]  # which only steered the training
    assert {k: v.tolist() for k, v in now.items()} == {k: v.tolist() for k, v in stored.items()}
    assert (new.names, new.settings) == (["boot", "c2"], old.settings)
    assert [picture.name for picture in new.pictures] == ["01.png", "02.png", "03.png"]
    for k, concept in enumerate(new.concepts, 1):
        assert (concept.templates, concept.resolution) == (("a sketch of a {}",), 64)
        (exported,) = load_concepts(STORED / "objects" / f"objects_c{k}.safetensors").concepts
        assert exported.identity == concept.identity


@pytest.mark.parametrize("source", ["discovered", "loaded"])
def test_the_workflow_runs_with_its_rename_and_leaves_the_old_files_alone(host, source):
    graph = on_the_demo(json.loads((STORED / "workflow_api.json").read_bytes()))
    graph["3"]["inputs"] |= {"steps": 2, "features": ["pixels", 0]}
    graph["9"]["inputs"]["steps"] = 2
    graph["pixels"] = node("ConceptFeatures", extractor="pixels")
    if source == "loaded":
        graph["3"] = node("ConceptLoad", name="objects")
        del graph["5"]
    outputs = host.run(graph)
    (name,) = outputs["4"]["name"]
    assert outputs["4"]["text"] == [f"embedding:{name}_boot", f"embedding:{name}_c2"]
    assert outputs["11"]["images"]
    for path in (host.data / "models" / "embeddings" / "objects").iterdir():
        assert path.read_bytes() == (STORED / "objects" / path.name).read_bytes()


def test_the_latents_draw_what_they_drew(host):
    def drawn(**how):
        graph = {
            "gan": node("KMMLoadGAN", gan_name="dcgan_garments.pth"),
            "latents": node("KMMLoadLatents", name="latents.safetensors"),
            "drawn": node("KMMGenerate", gan=["gan", 0], count=2, **how),
            "pixels": node("PreviewAny", source=["drawn", 0]),
        }
        return host.run(graph)["pixels"]

    assert drawn(seed=0, latents=["latents", 0]) == drawn(seed=5) != drawn(seed=0)
