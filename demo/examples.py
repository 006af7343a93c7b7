"""Run a workflow that was made for a real model on the demo's models."""

import argparse
import json
from typing import Any

from .garments import RESOLUTION
from .host import PACK
from .server import Graph, node

FOLDER = PACK / "workflows"
# Each example's name, title and description, in the order of the Templates list.
LISTED = json.loads((PACK / "js" / "examples.json").read_text(encoding="utf-8"))
NAMES = [name for name, _, _ in LISTED]
LENGTHS = {  # by node type: the inputs that are in pixels, and the side of the examples' pictures
    "EmptyLatentImage": {"width": 512, "height": 512},
    "EmptySD3LatentImage": {"width": 1024, "height": 1024},
    "GrowMask": {"expand": 512},
}
FLOW_LOADERS = ("UNETLoader", "CLIPLoader", "VAELoader")  # as the flow demo's outputs are ordered
DEMO_CLIP = "open_clip/demo-clip"

# The demo's stand-ins for what a user would download or bring, by input and value.
STAND_INS = {
    ("folder", "pictures"): "garments",
    ("folder", "new pictures"): "garments",
    ("folder", "paintings"): "garments",
    ("folder", "scenes"): "garments",
    ("folder", "references"): "garments",
    ("folder", "faces"): "garments",
    ("folder", "generated"): "garments",
    ("originals", "pictures"): "garments",
    ("originals", "new pictures"): "garments",
    ("ignore_colour", "False"): True,  # each kind of garment comes in every tint
    ("gan_name", "ffhq.pkl"): "dcgan_garments.pth",
    ("extractor", "timm/resnet18.a1_in1k"): "pixels",
    ("layer", "layer1"): "",
    ("extractor", "timm/resnet50.tv_in1k"): DEMO_CLIP,
    ("extractor", "open_clip/ViT-B-32/openai"): DEMO_CLIP,
}


def chosen_names(description: str | None) -> list[str]:
    """The examples that the command line names, or all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="EXAMPLE", help="all, if none is given")
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"js/examples.json does not list {', '.join(unknown)}")
    return names or NAMES


def workflow(name: str) -> dict[str, Any]:
    """An example as the template browser offers it."""
    return json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))


def api_version(name: str) -> Graph:
    return json.loads((FOLDER / "api" / f"{name}.json").read_text(encoding="utf-8"))


def example(name: str) -> Graph:
    """An example in the API format, with the demo's models and pictures in place of the user's."""
    return on_the_demo(api_version(name))


def settings_in(name: str, kind: str) -> dict[str, Any]:
    """The widgets' values on an example's one node of that type, as the demo runs it."""
    (inputs,) = (each["inputs"] for each in example(name).values() if each["class_type"] == kind)
    return {key: value for key, value in inputs.items() if not isinstance(value, list)}


def on_the_demo(graph: Graph) -> Graph:
    links = {}
    for key, each in list(graph.items()):
        if each["class_type"] in FLOW_LOADERS:
            links[str([key, 0])] = ["flow", FLOW_LOADERS.index(graph.pop(key)["class_type"])]
            graph["flow"] = node("ConceptDemoFlowCheckpoint")
    for each in graph.values():
        inputs = each["inputs"]
        for name, value in inputs.items():
            inputs[name] = links.get(str(value)) or STAND_INS.get((name, str(value)), value)
        if each["class_type"] == "CheckpointLoaderSimple":
            each.update(class_type="ConceptDemoCheckpoint", inputs={})
        for length, made_for in LENGTHS.get(each["class_type"], {}).items():
            inputs[length] = inputs[length] * RESOLUTION // made_for
    return graph
