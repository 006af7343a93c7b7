"""Write workflows/*.jpg from what each example puts out on the demo's models."""

import io
import math
import tempfile
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from ..formats.library import load_concepts
from ..sheets.layout import PAPER, captioned, column, grid, row, text, tile
from .examples import FOLDER, chosen_names, example
from .garments import GARMENTS
from .host import PACK
from .server import Graph, Server, node, running_server
from .things import THINGS, starter, write_things

SIDE, MARGIN = 400, 16
SMALL, ACROSS = 68, 5  # a concept's tile, and how many fit side by side
CAPTION = "Made with the tiny demo models"

STARTER = "start_here"
SAVED_BY = {"objects": STARTER, "styles": "discover_styles"}  # the sets that other examples load

# The node that a thumbnail shows, where that is not the example's first Save Image.
SHOWN = {
    STARTER: "4",
    "find_groups": "sheet",
    "save_training_set": "sheet",
    "sort_by_groups": "5",
    "discover_objects": "4",
    "discover_styles": "4",
    "subjects_and_looks": "4",
    "scene_parts": "8",
    "inpaint_concept": "10",
    "sort_pictures": "5",
    "name_concepts": "5",
    "evaluate_concepts": "13",
    "kmm_blend": "7",
    "kmm_triangle": "5",
    "kmm_concept": "7",
    "kmm_generate": "3",
    "kmm_interpolate": "frames",
}
# By node type: settings that fill a thumbnail, and words that the demo's models know.
CHANGES: dict[str, dict[str, Any]] = {
    "DiscoverConcepts": {"steps": 60, "samples": 1},
    "EmptyLatentImage": {"batch_size": 9},
    "EmptySD3LatentImage": {"batch_size": 9},
    "KSampler": {"steps": 12, "cfg": 4},
    "KMMGenerate": {"count": 16},
    "ConceptEvaluate": {"class_names": "trousers, pullover, dress, sneaker, bag"},
    "ConceptName": {"words": ", ".join(GARMENTS)},
}
# By example and node: the pictures that suit it.
OWN_CHANGES: dict[tuple[str, str], dict[str, Any]] = {
    ("subjects_and_looks", "3"): {"num_concepts": 10, "looks": 5},
    ("scene_parts", "2"): {"folder": "scenes"},
    ("save_training_set", "1"): {"folder": THINGS, "ignore_colour": False},
    ("sort_by_groups", "1"): {"num_groups": 5},
    ("z_image", "2"): {"folder": THINGS, "ignore_colour": False},
    ("krea_2", "2"): {"folder": THINGS, "ignore_colour": False},
    ("krea_2", "7"): {"prompt": "a photo of a <c2>"},
    ("compose_regions", "4"): {"batch_size": 2},
    ("inpaint_concept", "8"): {"image": "two.png"},
    ("evaluate_concepts", "1"): {"folder": THINGS},
    ("evaluate_concepts", "12"): {"class_names": ""},
}


def write_scenes(folder: Path) -> None:
    """Six scenes, each of four sample pictures."""
    samples = [Image.open(path) for path in sorted((PACK / "demo" / "pictures").iterdir())]
    folder.mkdir(exist_ok=True)
    for number in range(6):
        grid(samples[number:24:6], 2, gap=0).save(folder / f"{number + 1}.png")


def write_pair(data: Path) -> None:
    """The things of the starter's first and last concepts, side by side."""
    concepts = load_concepts(data / "models" / "embeddings" / "objects")
    firsts = (concepts.strongest_pictures(k)[0] for k in (0, len(concepts.concepts) - 1))
    things = [Image.open(data / "input" / THINGS / concepts.pictures[n].name) for n in firsts]
    row(things, gap=0).save(data / "input" / "two.png")


def pictures(server: Server, entries: list[dict[str, str]]) -> Image.Image:
    images = [Image.open(io.BytesIO(server.download(entry))).convert("RGB") for entry in entries]
    across = math.sqrt(len(images) * images[0].height / images[0].width)
    return grid(images, min(len(images), math.ceil(across)), gap=2)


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


def graph_for(server: Server, name: str) -> Graph:
    if name == STARTER:
        return starter(server.data)
    graph = example(name)
    for key, each in list(graph.items()):
        each["inputs"] |= CHANGES.get(each["class_type"], {}) | OWN_CHANGES.get((name, key), {})
        if each["class_type"] == "ConceptGroups":
            graph["sheet"] = node("PreviewImage", images=[key, 1])
        elif each["class_type"] == "KMMInterpolate":
            graph["frames"] = node("PreviewImage", images=[key, 0])
    return graph


def content_of(server: Server, name: str) -> Image.Image:
    graph = graph_for(server, name)
    for each in graph.values():
        if each["class_type"] == "ConceptLoad":
            saved = each["inputs"]["name"]
            if not (server.data / "models" / "embeddings" / saved).exists():
                server.run(graph_for(server, SAVED_BY[saved]))
    if name == "inpaint_concept":
        write_pair(server.data)
    shown = SHOWN.get(name) or next(k for k in graph if graph[k]["class_type"] == "SaveImage")
    outputs = server.run(graph)
    if "images" in outputs[shown]:
        return pictures(server, outputs[shown]["images"])
    return saved_set(server, outputs[shown]["name"][0])


def thumbnail(content: Image.Image) -> Image.Image:
    caption, room = text(CAPTION, size=14), SIDE - 2 * MARGIN
    body = ImageOps.pad(content, (room, room - caption.height), color=PAPER)
    return ImageOps.expand(column([body, caption], gap=0), MARGIN, PAPER)


def write_thumbnails(server: Server, names: list[str]) -> None:
    write_scenes(server.data / "input" / "scenes")
    write_things(server.data / "input" / THINGS)
    for name in names:
        thumbnail(content_of(server, name)).save(FOLDER / f"{name}.jpg", quality=85, optimize=True)
        print(f"Wrote workflows/{name}.jpg", flush=True)


if __name__ == "__main__":
    chosen = chosen_names(__doc__)
    with tempfile.TemporaryDirectory() as folder, running_server(Path(folder)) as running:
        write_thumbnails(running, chosen)
