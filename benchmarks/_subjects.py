"""Single garments as subjects, each seen in a few shifted views, and a judge of their likeness."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from comfy.ldm.modules.attention import BasicTransformerBlock
from torch import Tensor

from ..demo.garments import GARMENTS, TINTS, Split, enlarged, read_split
from ..demo.judge import judge
from ..demo.model import Checkpoint, blank_checkpoint, networks
from ..kernels.rng import generator_for

SUBJECTS, VIEWS, LINE_UP = 5, 5, 100
MARGIN = 3  # the largest shift, in pixels. The garments have a border of four
SHIFTS = list(itertools.product(range(-MARGIN, MARGIN + 1), repeat=2))


class Verdicts(NamedTuple):
    own: Tensor  # [B], whether the subject is the nearest of its line-up
    tints: Tensor  # [B], indices into TINTS


@dataclass(frozen=True)
class Subject:
    word: str  # its class
    picture: Tensor  # [1, 64, 64], grey
    line_up: Tensor  # [100, 1, 64, 64]: garments of its class, itself first
    shifts: tuple[tuple[int, int], ...]  # the first `VIEWS` of them are for training

    def views(self, tint: str = "white") -> Tensor:
        """The pictures to train on [5, 3, 64, 64]."""
        return self._seen(self.shifts[:VIEWS], tint)

    def new_views(self, count: int, tint: str = "white") -> Tensor:
        """Up to 44 views [count, 3, 64, 64], none of which is trained on."""
        return self._seen(self.shifts[VIEWS : VIEWS + count], tint)

    def caption(self, tint: str = "white") -> str:
        return f"a photo of a {tint} {self.word}"

    def judged(self, samples: Tensor) -> Verdicts:
        """Of samples [B, 3, 64, 64]. Nearness is correlation, at the best shift."""
        grey = samples.float().cpu().amax(1, keepdim=True)  # each tint leaves one channel whole
        moved = torch.stack([_outline(grey.roll(shift, (2, 3))) for shift in SHIFTS])
        nearness = (moved @ _outline(self.line_up).T).amax(0)
        return Verdicts(nearness.argmax(1) == 0, judge(samples)[1])

    def _seen(self, shifts: tuple[tuple[int, int], ...], tint: str) -> Tensor:
        grey = torch.stack([self.picture.roll(shift, (1, 2)) for shift in shifts])
        return grey * torch.tensor(TINTS[tint])[:, None, None]


def subjects(seed: int, split: Split, *, one_class: bool = False) -> list[Subject]:
    """Five garments, drawn at random. "train" is for tuning, and "t10k" for reports.

    Those of one class stand in each other's line-ups.
    """
    generator = generator_for("subjects", seed, split, one_class)
    grey, labels = read_split(split)
    order = torch.randperm(len(labels), generator=generator)
    classes = torch.randperm(len(GARMENTS), generator=generator)[:SUBJECTS].tolist()
    found = []
    for number, label in enumerate(classes[:1] * SUBJECTS if one_class else classes):
        line_up = enlarged(grey[order[labels[order] == label][:LINE_UP].roll(-number)])
        shifts = tuple(SHIFTS[i] for i in torch.randperm(len(SHIFTS), generator=generator))
        found.append(Subject(GARMENTS[label], line_up[0], line_up, shifts))
    return found


def training_pictures(chosen: list[Subject]) -> tuple[Tensor, list[str]]:
    """Every view [25, 3, 64, 64] with its caption. Picture `i` shows subject `i // VIEWS`."""
    captions = [subject.caption() for subject in chosen for _ in range(VIEWS)]
    return torch.cat([subject.views() for subject in chosen]), captions


def _outline(grey: Tensor) -> Tensor:
    """[B, 1, 64, 64] to unit vectors [B, 1024] without their mean."""
    flat = F.avg_pool2d(grey, 2).flatten(1)
    return F.normalize(flat - flat.mean(1, keepdim=True))


@torch.no_grad()
def rescaled(checkpoint: Checkpoint, seed: int) -> Checkpoint:
    """A copy of the demo model that computes the same with other weights.

    In each transformer block, what one layer scales by ten or by a tenth the next one undoes.
    """
    copy = blank_checkpoint()
    networks(copy).load_state_dict(networks(checkpoint).state_dict())
    generator = generator_for("rescaled", seed)

    def trade(raised: list[Tensor], lowered: list[Tensor]) -> None:
        factor = 10.0 if torch.rand((), generator=generator) < 0.5 else 0.1
        for weight in raised:
            weight.mul_(factor)
        for weight in lowered:
            weight.div_(factor)

    for block in networks(copy)["unet"].modules():
        if isinstance(block, BasicTransformerBlock):
            first, second = block.attn1, block.attn2
            gated, _, last = block.ff.net
            for attention in (first, second):
                trade([attention.to_q.weight], [attention.to_k.weight])
                trade([attention.to_v.weight], [attention.to_out[0].weight])
            trade([values.chunk(2)[0] for values in gated.parameters()], [last.weight])
            for norm, readers in (
                (block.norm1, [first.to_q, first.to_k, first.to_v]),
                (block.norm2, [second.to_q]),
                (block.norm3, [gated.proj]),
            ):
                trade([norm.weight, norm.bias], [reader.weight for reader in readers])
    return copy
