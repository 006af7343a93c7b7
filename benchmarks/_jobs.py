"""A short graph for each node that can work for long, on a server with the demo's files."""

import io
from typing import Any

from PIL import Image

from ..demo.examples import DEMO_CLIP
from ..demo.run import stock_sampling
from ..demo.server import Graph, Server, node

SET = "short_jobs"
MODEL = {"model": ["checkpoint", 0], "clip": ["checkpoint", 1], "vae": ["checkpoint", 2]}
# Every graph holds all of these, so the host keeps them and any damage to them lasts.
LOADERS = {
    "checkpoint": node("ConceptDemoCheckpoint"),
    "few": node("ConceptLoadImages", folder="corners", max_size=64),
    "many": node("ConceptLoadImages", folder="garments", max_size=64),
    "pixels": node("ConceptFeatures", extractor="pixels"),
    "reader": node("ConceptFeatures", extractor=DEMO_CLIP),
    "gan": node("KMMLoadGAN", gan_name="dcgan_garments.pth"),
    "concepts": node("ConceptLoad", name=SET),
}


def short_jobs(seed: int = 0) -> dict[str, Graph]:
    """By the class of the node with the id "work". `saving_job` must have run before them."""
    words = ", ".join(f"{word} {seed}" for word in ("bag", "dress", "sneaker"))
    on_pictures = {**MODEL, "concepts": ["concepts", 0], "images": ["few", 0], "seed": seed}
    matching = {"gan": ["gan", 0], "features": ["pixels", 0], "images": ["few", 0], "seed": seed}
    matching |= {"steps": 6, "pool": 8}
    reader = ["reader", 0]
    jobs = [
        _shown(0, "ConceptLoadImages", folder="corners", max_size=63 - seed % 32),
        _shown(0, "ConceptAttentionMaps", **on_pictures, steps=2, features=["pixels", 0]),
        _shown(1, "ConceptClassifier", **on_pictures, max_draws=2),
        _shown(0, "KMMLatentMatch", **matching, count=2, weights=""),
        _shown(0, "KMMWeightSweep", **matching, points=2),
        _shown(0, "KMMGenerate", gan=["gan", 0], count=20, seed=seed),
        _told(1, "ConceptName", features=reader, concepts=["concepts", 0], words=words),
        _told(
            0,
            "ConceptEvaluate",
            features=reader,
            images=["many", 0],
            class_names="",
            threshold=seed / 1000,
        ),
        {"work": _discovery(seed), "show": node("PreviewImage", images=["work", 1])},
        {
            "sorted": node("ConceptClassifier", **on_pictures, max_draws=1),
            "work": node("ConceptSaveLabels", results=["sorted", 3], name="labels", copies=True),
        },
        _composition(seed),
    ]
    return {job["work"]["class_type"]: LOADERS | job for job in jobs}


def saving_job(name: str = SET, seed: int = 0) -> Graph:
    save = node("ConceptSave", concepts=["discover", 0], name=name)
    return LOADERS | {"discover": _discovery(seed), "work": save}


def stock_job(run: int) -> Graph:
    """The same pictures from the host's own nodes. The spaces only get it past the cache."""
    graph = stock_sampling("red:bag" + " " * run)
    graph["empty"]["inputs"]["batch_size"] = 1
    return LOADERS | graph


def outcome(server: Server, graph: Graph) -> list[Any]:
    """The pixels, the other files and the reports that a graph ends with."""
    found: list[Any] = []
    outputs = server.run(graph)
    for output in (outputs[name] for name in ("work", "show", "save") if name in outputs):
        pictures = (io.BytesIO(server.download(each)) for each in output.get("images", []))
        found += [Image.open(picture).tobytes() for picture in pictures]
        found += [server.download(each) for each in output.get("files", [])]
    return found + list(outputs.get("show", {}).get("text", []))


def _shown(output: int, class_type: str, **inputs: Any) -> Graph:
    show = node("PreviewImage", images=["work", output])
    return {"work": node(class_type, **inputs), "show": show}


def _told(output: int, class_type: str, **inputs: Any) -> Graph:
    return {"work": node(class_type, **inputs), "show": node("PreviewAny", source=["work", output])}


def _discovery(seed: int) -> dict[str, Any]:
    settings = {"find": "subjects", "method": "fast", "resolution": 0, "samples": 0, "seed": seed}
    wires = {**MODEL, "images": ["few", 0], "features": ["pixels", 0]}
    return node("DiscoverConcepts", **wires, **settings, num_concepts=2, steps=4)


def _composition(seed: int) -> Graph:
    """The composer itself is quick. Its work is done inside the host's sampler."""
    graph = stock_sampling("composed:composed")
    graph["empty"]["inputs"]["batch_size"] = 1
    graph["work"] = graph.pop("sampler")
    graph["work"]["inputs"].update(seed=seed, steps=4, negative=["positive", 1])
    graph["decode"]["inputs"]["samples"] = ["work", 0]
    graph["positive"] = node(
        "ConceptANDComposer",
        clip=MODEL["clip"],
        concepts=["concepts", 0],
        prompt="a photo of a <c1> AND <c2> :0.5 AND red",
        negative="",
    )
    return graph
