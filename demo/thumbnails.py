"""Write workflows/*.jpg from what each example puts out on the demo's models."""

import io
import json
import math
import tempfile
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from ..formats.library import load_concepts
from ..sheets.layout import PAPER, captioned, column, grid, text, tile
from .examples import FOLDER, example
from .garments import GARMENTS
from .host import PACK
from .server import Server, running_server

SIDE, MARGIN = 400, 16
SMALL, ACROSS = 68, 5  # a concept's tile, and how many fit side by side
CAPTION = "Made with the tiny demo models"

# The node that each thumbnail shows. The first two save the sets that later ones load.
SHOWN = {
    "discover_objects": "4",
    "discover_styles": "4",
    "find_groups": "1",
    "subjects_and_looks": "4",
    "scene_parts": "8",
    "compose_with_text": "7",
    "compose_two_sets": "7",
    "compose_regions": "7",
    "inpaint_concept": "10",
    "sort_pictures": "5",
    "name_concepts": "5",
    "evaluate_concepts": "7",
    "kmm_blend": "7",
    "kmm_triangle": "5",
    "kmm_concept": "7",
    "kmm_generate": "3",
}
# By node type: settings that fill a thumbnail, and words that the demo's models know.
CHANGES: dict[str, dict[str, Any]] = {
    "DiscoverConcepts": {"steps": 60, "samples": 1},
    "EmptyLatentImage": {"batch_size": 9},
    "KSampler": {"steps": 12, "cfg": 4},
    "KMMGenerate": {"count": 16},
    "ConceptEvaluate": {"class_names": "trousers, pullover, dress, sneaker, bag"},
    "ConceptName": {"words": ", ".join(GARMENTS)},
}
# By example and node: the sample pictures show five garments in five tints, and no scenes.
OWN_CHANGES: dict[tuple[str, str], dict[str, Any]] = {
    ("subjects_and_looks", "3"): {"num_concepts": 10, "looks": 5},
    ("scene_parts", "2"): {"folder": "scenes"},
}


def write_scenes(folder: Path) -> None:
    """Six scenes, each of four sample pictures."""
    samples = [Image.open(path) for path in sorted((PACK / "demo" / "pictures").iterdir())]
    folder.mkdir(exist_ok=True)
    for number in range(6):
        grid(samples[number:24:6], 2, gap=0).save(folder / f"{number + 1}.png")


def pictures(server: Server, entries: list[dict[str, str]]) -> Image.Image:
    images = [Image.open(io.BytesIO(server.download(entry))).convert("RGB") for entry in entries]
    return grid(images, math.ceil(math.sqrt(len(images))), gap=2)


def saved_set(server: Server, name: str) -> Image.Image:
    """Each concept's sample and name, above its strongest pictures."""
    concepts, columns = load_concepts(server.data / "models" / "embeddings" / name), []
    room = 3 if len(concepts.concepts) <= ACROSS else 1
    for index, concept in enumerate(concepts.concepts):
        assert concept.thumbnail is not None
        sources = (
            concepts.pictures[n].thumbnail for n in concepts.strongest_pictures(index)[:room]
        )
        sample = captioned(tile(concept.thumbnail, SMALL), concept.name)
        columns.append(column([sample, *(tile(source, SMALL) for source in sources)]))
    return grid(columns, ACROSS, gap=6)


def figures(report: str) -> Image.Image:
    numbers = {name: value for name, value in json.loads(report).items() if type(value) is float}
    return column([text(f"{name}: {value:.2f}", size=32) for name, value in numbers.items()])


def thumbnail(server: Server, name: str) -> Image.Image:
    graph = example(name)
    for key, node in graph.items():
        node["inputs"] |= CHANGES.get(node["class_type"], {}) | OWN_CHANGES.get((name, key), {})
    output = server.run(graph)[SHOWN[name]]
    if "images" in output:
        content = pictures(server, output["images"])
    elif "name" in output:
        content = saved_set(server, output["name"][0])
    else:
        content = figures(output["text"][0])
    caption, room = text(CAPTION, size=14), SIDE - 2 * MARGIN
    body = ImageOps.pad(content, (room, room - caption.height), color=PAPER)
    return ImageOps.expand(column([body, caption], gap=0), MARGIN, PAPER)


def main(data: Path, names: list[str]) -> None:
    with running_server(data) as server:
        write_scenes(data / "input" / "scenes")
        for name in names:
            thumbnail(server, name).save(FOLDER / f"{name}.jpg", quality=85, optimize=True)
            print(f"Wrote workflows/{name}.jpg", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), list(SHOWN))
