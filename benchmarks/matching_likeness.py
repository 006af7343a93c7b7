"""Whether the examples' settings find the face GAN's own pictures, and sweep without a jump.

DINOv2 judges, which the search does not use. No seed here served to choose a default.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backends.resident import Resident
from ..kernels.features import extract
from ..kernels.matching.generator import render
from ..kernels.matching.search import CPU, MatchSettings, match
from ..kernels.matching.sweep import sweep
from ..kernels.matching.weights import sweep_weights
from ..kernels.rng import generator_for
from ..networks.extractors import load_extractor
from ..sheets.layout import page, row, tile
from .matching import example_networks

OTHERS, FRAMES = 100, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--singles", type=int, default=10)
    parser.add_argument("--lines", type=int, default=4)
    parser.add_argument("--triangles", type=int, default=0)
    parser.add_argument("--sheet", type=Path, help="a picture of the inputs and the results")
    options = parser.parse_args()
    if "CONCEPT_SAMPLES" not in os.environ:
        print("Skipped: CONCEPT_SAMPLES is not set.")
        return
    networks, judge = example_networks(), Resident(load_extractor(), CPU)
    gan, settings, shown = networks.gan, MatchSettings(count=1), []

    def samples(count: int, *purpose: int | str) -> Tensor:
        return gan(gan.sample(count, generator_for("likeness", *purpose)))

    def seen(pictures: Tensor) -> Tensor:
        return F.normalize(extract(judge, list(pictures)))

    others = seen(samples(OTHERS, "others"))

    def found(outputs: Tensor, inputs: Tensor) -> list[bool]:
        return ((outputs * seen(inputs)).sum(1) > (outputs @ others.T).amax(1)).tolist()

    inputs = samples(options.singles, "singles")
    matches = [match(networks, [each], torch.ones(1, 1), settings) for each in inputs]
    outputs = torch.cat([render(gan, each.latents, CPU) for each in matches])
    print(f"Single inputs found: {sum(found(seen(outputs), inputs))} of {len(inputs)}")
    for key in ("restarts", "beyond"):
        print(f"  with {key}: {sum(bool(each.report[key]) for each in matches)}", flush=True)
    shown += [inputs, outputs]

    corners = []
    shapes = [(2, FRAMES)] * options.lines + [(3, 3)] * options.triangles
    for number, (count, points) in enumerate(shapes):
        inputs, weights = samples(count, "sweep", number), sweep_weights(count, points)
        frames = render(gan, sweep(networks, list(inputs), weights, settings).latents, CPU)
        features = seen(frames)
        corners += found(features[weights.argmax(0)], inputs)
        shown.append(torch.cat([inputs[:1], frames, inputs[1:]]))
        if count == 2:
            steps = features.diff(dim=0).norm(dim=1)
            print(f"A line's largest step: {steps.max() / steps.median():.2f} medians", flush=True)
    print(f"Corners found: {sum(corners)} of {len(corners)}")
    if options.sheet:
        page([row([tile(each, 64) for each in line], 0) for line in shown]).save(options.sheet)
