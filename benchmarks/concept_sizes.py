"""Time and memory of what uses a concept set, at a usual size and at ten times that."""

import argparse
import contextlib
import io
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch
from torch import Tensor
from torchvision.utils import save_image

from ..backends.resident import Resident
from ..cli import main as command
from ..demo.families import random_checkpoint
from ..demo.garments import GARMENTS, TINTS, unseen_set
from ..demo.model import Checkpoint, load_checkpoint
from ..demo.scenes import word_concepts
from ..demo.stock import generate
from ..demo.to_diffusers import to_diffusers
from ..demo.training.clip import FOLDER as DEMO_CLIP
from ..formats.labels import save_labels
from ..formats.library import save_concepts
from ..kernels.concepts.concept import ConceptSet, Source
from ..kernels.pictures import square, thumbnail
from ..kernels.progress import unobserved
from ..networks.extractors import load_extractor
from ..nodes.classification import ConceptClassifier, ConceptEvaluate, ConceptName
from ..nodes.composition import ConceptANDComposer, ConceptAttentionMaps, ConceptEdit
from ..nodes.sockets import to_image
from ._timing import clock

SIZES = ((25, 5), (25, 50), (250, 5))  # pictures and concepts. Freed memory lingers, so it rises.
STREAMS = ((100, 5), (1000, 5))
DIFFERENT = 25  # pictures. Larger jobs repeat them, and so are just as hard.
SIDE = 512

Work = Callable[[], Any]


def measured(work: Work) -> str:
    """Seconds, and the most memory that the process holds meanwhile."""
    process, finished = psutil.Process(), threading.Event()
    peaks = [process.memory_info().rss]

    def watch() -> None:
        while not finished.wait(0.01):
            peaks.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    started = clock()
    try:
        work()
    finally:
        finished.set()
    return f"{clock() - started:7.3f} s {max(peaks) / 2**20:6,.0f} MiB"


class Jobs:
    """Each method prepares the work for so many pictures and concepts."""

    def __init__(self, root: Path) -> None:
        self.root, self.demo = root, load_checkpoint()
        self.different = square(unseen_set(GARMENTS[5:], DIFFERENT // 5, seed=40).pictures, SIDE)
        self.clip = Resident(load_extractor("open_clip/demo-clip", roots=[DEMO_CLIP.parent]))
        self.small = cache(self._small_model)

    def classifier(self, pictures: int, concepts: int) -> Work:
        return self._on_pictures(ConceptClassifier, pictures, concepts)

    def maps(self, pictures: int, concepts: int) -> Work:
        """With one concept's outputs, or those would hide all other memory."""
        return self._on_pictures(ConceptAttentionMaps, pictures, concepts, only=_phrases(1)[0])

    def saving(self, pictures: int, concepts: int) -> Work:
        results = self._on_pictures(ConceptClassifier, 5, concepts, max_draws=1)().args[3]
        predictions = results.predictions * (pictures // 5)
        results = replace(results, predictions=predictions, pictures=self._pictures(pictures))
        return partial(save_labels, results, self.root / "sorted", True, None, False, unobserved)

    def naming(self, pictures: int, concepts: int) -> Work:
        return partial(ConceptName.execute, self._with_pictures(pictures, concepts), self.clip)

    def evaluating(self, pictures: int, concepts: int) -> Work:
        inputs = {"class_names": [", ".join(_phrases(concepts))], "features": [self.clip]}
        images = [to_image(picture) for picture in self._pictures(pictures)]
        return partial(ConceptEvaluate.execute, images=images, **inputs)

    def editing(self, pictures: int, concepts: int) -> Work:
        found = self._with_pictures(pictures, concepts)
        renames = "\n".join(f"{name} = my {name}" for name in found.names)
        return partial(ConceptEdit.execute, found, ", ".join(found.names), renames, found)

    def composing(self, _: int, concepts: int) -> Work:
        """A term for each concept, and one picture sampled from them."""
        found = word_concepts(self.demo, *_phrases(concepts))
        prompt = " AND ".join(f"<{name}> :{1 / concepts}" for name in found.names)
        compose = partial(ConceptANDComposer.execute, self.demo.clip, prompt, "", found)
        return lambda: generate(self.demo, *compose().args)

    def command(self, pictures: int, concepts: int) -> Work:
        """diffusers cannot build the demo's UNet, so it gets a small random one and one draw."""
        saved = save_concepts(word_concepts(self.small(), *_phrases(concepts)), "set", [self.root])
        (folder := self.root / f"pictures_{saved.name}").mkdir()
        for number in range(pictures):
            (folder / f"{number}.jpg").hardlink_to(self.root / f"{number % DIFFERENT}.jpg")
        paths = {"model": "model", "concepts": saved.name, "out": "out"}
        options = [f"--{option}={self.root / path}" for option, path in paths.items()]
        return partial(command, ["classify", str(folder), "--max-draws=1", *options])

    def _small_model(self) -> Checkpoint:
        to_diffusers(small := random_checkpoint("SD1")).save_pretrained(self.root / "model")
        for number, picture in enumerate(self.different):
            save_image(picture, self.root / f"{number}.jpg")
        return small

    def _pictures(self, count: int) -> list[Tensor]:
        return [self.different[number % DIFFERENT] for number in range(count)]

    def _with_pictures(self, pictures: int, concepts: int) -> ConceptSet:
        sources = tuple(Source("", thumbnail(picture)) for picture in self._pictures(pictures))
        weights = torch.rand(pictures, concepts, generator=torch.Generator().manual_seed(0))
        found = word_concepts(self.demo, *_phrases(concepts))
        return replace(found, pictures=sources, weights=weights)

    def _on_pictures(self, node: Any, pictures: int, concepts: int, **options: Any) -> Work:
        found = word_concepts(self.demo, *_phrases(concepts))
        inputs = self.demo._asdict() | {"concepts": found} | options
        images = [to_image(picture) for picture in self._pictures(pictures)]
        return partial(node.execute, images=images, **{k: [v] for k, v in inputs.items()})


def _phrases(count: int) -> list[str]:
    """Up to 50 different things that the demo model knows, the pictures' garments first."""
    return [f"{tint} {garment}" for tint in TINTS for garment in GARMENTS[::-1]][:count]


@torch.inference_mode()
def main() -> None:
    kinds = [name for name in vars(Jobs) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--long", action="store_true", help="100 and 1,000 pictures instead")
    options = parser.parse_args()
    with TemporaryDirectory() as root:
        jobs = Jobs(Path(root))
        for kind in options.only:
            for pictures, concepts in ((5, 5), *(STREAMS if options.long else SIZES)):
                with contextlib.redirect_stdout(io.StringIO()):
                    cost = measured(getattr(jobs, kind)(pictures, concepts))
                if pictures > 5:  # the first run only warms up
                    print(f"{kind:12}{pictures:5} pictures {concepts:3} concepts {cost}")
