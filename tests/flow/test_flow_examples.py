"""From a folder to pictures, labels and masks on the flow demo model, through a server."""

import io
import json

import pytest
import torch
from graphs import example, node
from PIL import Image
from torchvision.transforms.functional import to_tensor

from concept_discovery.demo.judge import judge
from concept_discovery.demo.server import JobError
from concept_discovery.demo.things import THINGS, views, write_things
from concept_discovery.formats.library import load_concepts

SAVED = "z_image_objects"
MODELS = {"model": ["flow", 0], "clip": ["flow", 1], "vae": ["flow", 2]}


def pictures_of(server, output):
    files = (io.BytesIO(server.download(entry)) for entry in output["images"])
    return torch.stack([to_tensor(Image.open(file).convert("RGB")) for file in files])


def own_pictures(concepts, index):
    names = [concepts.pictures[n].name for n in concepts.strongest_pictures(index)[:5]]
    return torch.stack([to_tensor(views()[name].convert("RGB")) for name in names])


@pytest.fixture(scope="module")
def graph(server):
    """The Z-Image example. Its later runs reuse the training."""
    write_things(server.data / "input" / THINGS)
    graph = example("z_image") | {"pixels": node("ConceptFeatures", extractor="pixels")}
    features = {"features": ["pixels", 0]}
    graph["2"]["inputs"] |= features | {"folder": THINGS, "num_groups": 5, "ignore_colour": False}
    graph["3"]["inputs"] |= features | {"steps": 40, "samples": 0}
    graph["8"]["inputs"]["batch_size"] = 4
    return graph


@pytest.fixture(scope="module")
def drawn(server, graph):
    return pictures_of(server, server.run(graph)["11"])


@pytest.fixture(scope="module")
def concepts(server, drawn):
    return load_concepts(server.data / "models" / "embeddings" / SAVED)


def test_the_example_draws_its_first_concept_at_cfg_1(drawn, concepts):
    own = [own_pictures(concepts, index).mean(0).flatten() for index in range(5)]
    assert concepts.family == "Z-Image"
    assert torch.cdist(drawn.flatten(1), torch.stack(own)).argmin(1).tolist() == [0] * 4
    assert (judge(drawn)[1] == judge(own_pictures(concepts, 0))[1].mode().values).all()


def test_the_saved_lora_draws_the_same_through_the_stock_nodes(server, graph, drawn, concepts):
    (file,) = (loras := server.data / "models" / "loras").rglob("*c1.safetensors")
    name, text = str(file.relative_to(loras)), f"a photo of a {concepts.concepts[0].trigger}"
    stock = {"model": ["lora", 0], "positive": ["text", 0], "negative": ["text", 0]}
    changes = {
        "lora": node("LoraLoaderModelOnly", model=["flow", 0], lora_name=name, strength_model=1),
        "text": node("CLIPTextEncode", clip=["flow", 1], text=text),
        "9": node("KSampler", **graph["9"]["inputs"] | stock),
    }
    again = pictures_of(server, server.run(graph | changes)["11"])
    assert (again - drawn).abs().mean() < 2e-3


def test_the_saved_set_sorts_the_folder(server, concepts):
    inputs = MODELS | {"concepts": ["set", 0], "images": ["folder", 0]}
    sorting = {
        "flow": node("ConceptDemoFlowCheckpoint"),
        "set": node("ConceptLoad", name=SAVED),
        "folder": node("ConceptLoadImages", folder=THINGS, max_size=64),
        "sort": node("ConceptClassifier", **inputs),
        "report": node("PreviewAny", source=["sort", 2]),
    }
    weights = json.loads(server.run(sorting)["report"]["text"][0])["weights"]
    assert (torch.tensor(weights).argmax(1) == concepts.weights.argmax(1)).float().mean() >= 0.85

    with pytest.raises(JobError, match=r"Z-Image.*SD1"):
        server.run(sorting | {"flow": node("ConceptDemoCheckpoint")})


def test_a_map_finds_its_thing_at_either_end_of_a_wide_picture(server, concepts):
    thing = concepts.pictures[concepts.strongest_pictures(0)[0]].name
    (folder := server.data / "input" / "wide").mkdir()
    for left in (0, 64):
        (wide := Image.new("RGB", (128, 64))).paste(views()[thing], (left, 0))
        wide.save(folder / f"{left}.png")
    inputs = example("inpaint_concept")["9"]["inputs"] | MODELS | {"features": ["pixels", 0]}
    inputs |= {"concepts": ["set", 0], "images": ["folder", 0]}
    outputs = server.run(
        {
            "flow": node("ConceptDemoFlowCheckpoint"),
            "set": node("ConceptLoad", name=SAVED),
            "folder": node("ConceptLoadImages", folder="wide", max_size=128),
            "pixels": node("ConceptFeatures", extractor="pixels"),
            "maps": node("ConceptAttentionMaps", **inputs),
            "masks": node("MaskToImage", mask=["maps", 1]),
            "shown": node("PreviewImage", images=["masks", 0]),
        }
    )
    halves = pictures_of(server, outputs["shown"]).unflatten(3, (2, 64)).mean((1, 2, 4))
    assert (halves.diag() > 3 * halves.fliplr().diag()).all()
