"""Time and memory of discovery, at a usual size and at ten times that."""

import contextlib
import io
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torchvision.utils import save_image

from ..cli import main as command
from ..demo.families import random_checkpoint
from ..demo.garments import GARMENTS, unseen_set
from ..demo.model import load_checkpoint
from ..demo.to_diffusers import to_diffusers
from ..kernels.concepts.discovery.loop import ROUND
from ..nodes.discovery import DiscoverConcepts
from ..nodes.sockets import to_image
from ._discovery_methods import dinov2
from .concept_sizes import Work, measured

SIZES = ((25, 5), (250, 50))  # pictures and concepts


def node(pictures: torch.Tensor, concepts: int, _: Path) -> Work:
    """With DINOv2, until just after the pictures are reassigned."""
    inputs = load_checkpoint()._asdict() | {"images": to_image(pictures), "features": dinov2()}
    inputs |= {"num_concepts": concepts, "steps": ROUND + 1, "resolution": 0}
    return partial(DiscoverConcepts.execute, **{name: [value] for name, value in inputs.items()})


def from_files(pictures: torch.Tensor, concepts: int, root: Path) -> Work:
    """diffusers cannot build the demo's UNet, so the command gets a small random one."""
    to_diffusers(random_checkpoint("SD1")).save_pretrained(root / "model")
    (root / "pictures").mkdir()
    for number, picture in enumerate(pictures):
        save_image(picture, root / "pictures" / f"{number}.png")
    options = {"model": root / "model", "out": root / "out", "num-concepts": concepts}
    options |= {"steps": 5, "samples": 0, "features": "pixels", "resolution": 64}
    flags = [f"--{name}={value}" for name, value in options.items()]
    return partial(command, ["discover", str(root / "pictures"), *flags])


def main() -> None:
    for title, prepare in {"node": node, "command": from_files}.items():
        for count, concepts in SIZES:
            pictures = unseen_set(GARMENTS[::2], count // 5, seed=41).pictures
            with TemporaryDirectory() as root, contextlib.redirect_stdout(io.StringIO()):
                cost = measured(prepare(pictures, concepts, Path(root)))
            print(f"{title:8}{count:4} pictures {concepts:3} concepts {cost}", flush=True)
