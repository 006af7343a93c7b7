"""Whether the classifier tells five garments of one class apart on the flow demo model.

The likeness benchmark's stored run is used or made.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Final

import torch

from ..demo.flow_model import load_checkpoint
from ..demo.host import PACK
from . import likeness
from ._stored import StoredRuns, code_version
from ._subjects import subjects
from .lora_terms import concepts_of, told_apart

CASE: Final = "one-class"
SPLIT: Final = "t10k"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--results", type=Path, default=PACK / ".host" / "likeness-benchmark")
    options = parser.parse_args()
    stored = StoredRuns(options.results / "flow", code_version())
    for seed in options.seeds:
        run = partial(likeness.run, CASE, seed, SPLIT, stored, "flow")
        print(stored.row(f"{CASE}-{SPLIT}-{seed}", run), flush=True)
        concepts = concepts_of(CASE, seed, SPLIT, stored)
        with torch.inference_mode():
            share = told_apart(load_checkpoint(), concepts, subjects(seed, SPLIT, one_class=True))
        print(f"Seed {seed}: {share:.0%} of new views classified rightly", flush=True)
