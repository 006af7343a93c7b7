"""How often a demo model draws the garment and the tint that it is asked for."""

import argparse
from statistics import fmean

import torch

from ..demo.checkpoints import LOADERS
from ..demo.garments import GARMENTS, TINTS
from ..demo.judge import judge
from ..demo.model import Checkpoint
from ..demo.stock import generate
from ._subjects import subjects


def prompt_following(checkpoint: Checkpoint, count: int) -> torch.Tensor:
    """Whether the judge names the garment and the tint: bool [garments, tints, count, 2]."""
    right = torch.empty(len(GARMENTS), len(TINTS), count, 2, dtype=torch.bool)
    for g, garment in enumerate(GARMENTS):
        for t, tint in enumerate(TINTS):
            prompt, seed = f"a photo of a {tint} {garment}", g * len(TINTS) + t
            garments, tints = judge(generate(checkpoint, prompt, count=count, seed=seed))
            right[g, t] = torch.stack([garments == g, tints == t], dim=1)
    return right


@torch.inference_mode()
def detail_kept(checkpoint: Checkpoint, seeds: int) -> float:
    """The share of unseen garments that are still nearest to themselves after the VAE."""
    vae, shares = checkpoint.vae, []
    for subject in (each for seed in range(seeds) for each in subjects(seed, "t10k")):
        decoded = vae.decode(vae.encode(subject.new_views(2).movedim(1, -1))).movedim(-1, 1)
        shares.append(float(subject.judged(decoded).own.float().mean()))
    return fmean(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=LOADERS, default="sd")
    checkpoint = LOADERS[parser.parse_args().model]()
    print(f"told from 99 others of its class after the VAE: {detail_kept(checkpoint, 10):.0%}")
    right = prompt_following(checkpoint, count=8)
    garments, tints = right.float().mean((0, 1, 2))
    print(f"garment {garments:.1%}, tint {tints:.1%}, both {right.all(-1).float().mean():.1%}")
    for garment, share in zip(GARMENTS, right[..., 0].float().mean((1, 2)), strict=True):
        print(f"  {garment}: {share:.0%}")
