"""Ask the diffusion model which concepts, or words, explain the pictures best."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ...diffusion.backend import Prompt
from ...diffusion.denoiser import Denoiser
from ...progress import Observer, Progress
from ...rng import generator_for
from ...workers import Workers
from ..concept import Concept, rivals_among
from ..prompts import plain_prompt
from ..weights import Query, Solution, solve
from .dataset import Dataset

AT_ONCE = 32  # queries between two reports of progress


@dataclass(frozen=True)
class Scorer:
    """The classifier's solver, put to a data set. `weights` and `candidates` are [E, K].

    A row without candidates is never asked about, and costs nothing.
    """

    denoiser: Denoiser
    dataset: Dataset
    seed: int
    workers: Workers
    observe: Observer

    def reassign(self, concepts: Sequence[Concept], weights: Tensor, candidates: Tensor) -> Tensor:
        """A row moves to its best concepts if the paired test is sure, or if it had none yet.

        No concept gives up its last row.
        """
        weights = weights.clone()
        for row, solution in self._rows(concepts, candidates, "Placing the pictures"):
            moved = torch.zeros(len(concepts)).index_fill(0, torch.tensor(solution.leaders), 1)
            empties = (weights[row] > moved) & (weights.sum(0) == 1)
            if not weights[row].any() or (solution.decided and not empties.any()):
                weights[row] = moved
        return weights

    def weigh(self, concepts: Sequence[Concept], weights: Tensor, candidates: Tensor) -> Tensor:
        """With the weights that minimise the loss, in each row that has candidates."""
        weights = weights.clone()
        for row, solution in self._rows(concepts, candidates, "Solving the weights"):
            weights[row] = solution.weights
        return weights

    def compare(self, choices: Sequence[Sequence[Prompt]], every: bool = False) -> list[Solution]:
        """For each concept, how its own choice of prompts explains its pictures taken together.

        With `every`, the losers get every draw too, so that they are ranked.
        """
        self.denoiser.backend.remember([prompt for prompts in choices for prompt in prompts])
        solutions = []
        for concept, prompts in enumerate(choices):
            rows = self.dataset.members[:, concept].nonzero()[:, 0]
            rows = rows[torch.randperm(len(rows), generator=generator_for(self.seed, "words"))]
            query = Query(self.dataset.latents(rows), [range(len(prompts))])
            progress = Progress("Trying the words", concept, len(choices))
            solutions += self._solve(prompts, [query], progress, every)
        return solutions

    def _rows(
        self, concepts: Sequence[Concept], candidates: Tensor, stage: str
    ) -> list[tuple[int, Solution]]:
        prompts = list(map(plain_prompt, concepts))
        rivals = rivals_among([each.role for each in concepts])
        rows, solutions = candidates.any(1).nonzero()[:, 0], []
        queries = [
            Query([latent], [[k for k in role if own[k]] for role in rivals])
            for latent, own in zip(self.dataset.latents(rows), candidates[rows], strict=True)
        ]
        for done in range(0, len(queries), AT_ONCE):
            progress = Progress(stage, done, len(queries))
            solutions += self._solve(prompts, queries[done : done + AT_ONCE], progress)
        return list(zip(rows.tolist(), solutions, strict=True))

    def _solve(
        self,
        prompts: Sequence[Prompt],
        queries: Sequence[Query],
        progress: Progress,
        every: bool = False,
    ) -> list[Solution]:
        return solve(
            self.denoiser,
            prompts,
            queries,
            seed=self.seed,
            exhaustive=every,
            workers=self.workers,
            between_batches=partial(self.observe, progress),
        )
