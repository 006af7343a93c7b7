"""`make demo`: the starter on a real server, from a folder to a LoRA for each thing in it."""

import json
import time
from pathlib import Path

from ..formats.library import load_concepts
from .garments import RESOLUTION
from .host import PACK
from .server import Graph, node, running_server
from .things import THINGS, starter

DATA = PACK / ".host" / "data"
PICTURES_EACH = 8


def stock_sampling(embedding: str) -> Graph:
    """Apart from the demo's loader, only nodes that come with ComfyUI."""
    return {
        "checkpoint": node("ConceptDemoCheckpoint"),
        "positive": node(
            "CLIPTextEncode", clip=["checkpoint", 1], text=f"a photo of a {embedding}"
        ),
        "negative": node("CLIPTextEncode", clip=["checkpoint", 1], text=""),
        "empty": node(
            "EmptyLatentImage", width=RESOLUTION, height=RESOLUTION, batch_size=PICTURES_EACH
        ),
        "sampler": node(
            "KSampler",
            model=["checkpoint", 0],
            positive=["positive", 0],
            negative=["negative", 0],
            latent_image=["empty", 0],
            seed=0,
            steps=12,
            cfg=4.0,
            sampler_name="euler",
            scheduler="normal",
            denoise=1.0,
        ),
        "decode": node("VAEDecode", samples=["sampler", 0], vae=["checkpoint", 2]),
        "save": node(
            "SaveImage",
            images=["decode", 0],
            filename_prefix=f"samples/{embedding.partition(':')[2]}",
        ),
    }


def with_lora(trigger: str, lora: str) -> Graph:
    """The same through the stock Load LoRA."""
    graph = stock_sampling(trigger)
    loaded = {"model": ["checkpoint", 0], "clip": ["checkpoint", 1], "lora_name": lora}
    graph["lora"] = node("LoraLoader", **loaded, strength_model=1.0, strength_clip=1.0)
    graph["sampler"]["inputs"]["model"] = ["lora", 0]
    graph["save"]["inputs"]["filename_prefix"] = f"samples/{Path(lora).stem}"
    return graph


def main() -> None:
    started = time.monotonic()
    print("Starting ComfyUI", flush=True)
    with running_server(DATA) as server:
        print("Grouping 25 unlabelled pictures, and training a LoRA for each thing", flush=True)
        graph = starter(DATA) | {
            "sheet": node("SaveImage", images=["3", 1], filename_prefix="concepts/sheet"),
            "report": node("PreviewAny", source=["3", 2]),
        }
        outputs = server.run(graph)
        saved, (sheet,) = outputs["4"], outputs["sheet"]["images"]
        for trigger, lora in zip(saved["text"], saved["loras"], strict=True):
            print(f"Sampling {lora} with the stock Load LoRA and KSampler", flush=True)
            server.run(with_lora(trigger, lora))
    report, name = json.loads(outputs["report"]["text"][0]), saved["name"][0]
    seconds = time.monotonic() - started
    print(f"\n{report['steps']} steps and {report['cost']:,} passes; {seconds:.0f} s in all")
    for concept in load_concepts(DATA / "models" / "embeddings" / name).concepts:
        print(f"<{concept.name}>", concept.likeness.summary if concept.likeness else "")
    print("Your pictures:", DATA / "input" / THINGS)
    print("LoRAs:        ", DATA / "models" / "loras" / name)
    print("Contact sheet:", DATA / "output" / sheet["subfolder"] / sheet["filename"])
    print("New pictures: ", DATA / "output" / "samples")


if __name__ == "__main__":
    main()
