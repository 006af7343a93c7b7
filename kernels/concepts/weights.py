"""Pictures' best weights over fixed prompts, from as few forward passes as their answers need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from ..diffusion.backend import Conditioning, Prompt
from ..diffusion.buckets import Latent, places_of
from ..diffusion.denoiser import NOT_FINITE, Denoiser, Noised, add_noise
from ..diffusion.noise import SCORING
from ..errors import UserError
from ..rng import generator_for
from ..workers import ALONE, Workers
from .sequential_test import NO_ROLE, SequentialTest

FIRST_ROUND = 3  # draws: the fewest whose spread says anything
LATER_ROUNDS = 2  # testing after every draw would stop more often on a lucky run
MOST_DRAWS = 16  # a picture that is still in doubt by then lies between its candidates
GOLDEN_RATIO = (5**0.5 - 1) / 2  # stepping by it covers the levels evenly, wherever one stops


@dataclass(frozen=True)
class Query:
    """Which prompts explain a picture? Of several pictures, the draws take each in turn."""

    latents: Sequence[Latent]
    candidates: Sequence[Sequence[int]]  # for each role, indices of prompts
    baseline: int | None = None  # a prompt that gets no weight, and only has to be beaten


@dataclass(frozen=True, eq=False)
class Solution:
    weights: Tensor  # [P], with a sum of 1, of which every role has an equal share
    leaders: tuple[int, ...]  # the heaviest prompt of each role
    decided: bool  # the paired test was sure of them
    confidence: float  # the least share that a leader has, of its role or against the baseline
    unexplained: float  # the baseline's weight against the leaders
    passes: int
    signed: Tensor  # [P]: weights that may be negative. Zeros, unless the test was exhaustive


@torch.no_grad()
def solve(
    denoiser: Denoiser,
    prompts: Sequence[Prompt],
    queries: Sequence[Query],
    max_draws: int = MOST_DRAWS,
    seed: int = 0,
    *,
    exhaustive: bool = False,
    workers: Workers = ALONE,
    between_batches: Callable[[], None] = lambda: None,
) -> list[Solution]:
    """Draw noise for each query until its test is decided. The backend must be loaded.

    A draw depends on the seed and the latent's shape alone, so no answer depends on another query.
    `exhaustive` gives every candidate every draw, for answers that are compared with each other.
    """
    mine = [queries[index] for index in workers.share(len(queries)).tolist()]
    tests = [_begin(query, exhaustive) for query in mine]
    pending = [pair for pair in zip(mine, tests, strict=True) if not pair[1].decided]
    conditioning = denoiser.backend.encode_prompts(prompts) if pending else Conditioning({})
    draw = partial(_draw, denoiser, conditioning, seed, between_batches)
    start, stop, before = 0, max_draws if exhaustive else FIRST_ROUND, denoiser.forward
    while pending and start < max_draws:
        draw(pending, range(start, min(stop, max_draws)))
        for _, test in pending:
            test.review(narrow=stop < max_draws)
        pending = [pair for pair in pending if not pair[1].decided]
        start, stop = stop, stop + LATER_ROUNDS
    own = [_solution(test, len(prompts), exhaustive) for test in tests]
    solutions = list(chain(*workers.gathered(own)))
    denoiser.forward = before + sum(each.passes for each in solutions)
    return solutions


def shared_draws(draws: range, shape: Sequence[int], seed: int) -> tuple[Tensor, Tensor]:
    """The noise [D, C, H, W] and levels [D] of those draws."""
    noise = [torch.randn(*shape, generator=generator_for(seed, "classify", d)) for d in draws]
    spread = (0.5 + GOLDEN_RATIO * torch.tensor(draws)) % 1
    return torch.stack(noise), SCORING.at(spread)


def grams_of(
    denoiser: Denoiser, noised: Noised, conditioning: Conditioning, prompts: Tensor
) -> Tensor:
    """G [B, C, C] for B noised latents, and C rows of the conditioning for each [B, C].

    It is in float64 on the CPU. The residuals are nearly equal, and what counts is how they differ.
    """
    passes = noised[torch.arange(len(prompts)).repeat_interleave(prompts.shape[1])]
    scores = denoiser.predict(
        passes.noisy, passes.sigma, conditioning, prompts.flatten(), passes.sizes
    )
    residuals = (scores - passes.noise).reshape(*prompts.shape, -1).cpu().double()
    if not residuals.isfinite().all():
        raise UserError(NOT_FINITE)
    return residuals @ residuals.mT / residuals.shape[-1]


def _begin(query: Query, exhaustive: bool) -> SequentialTest:
    pairs = [(prompt, role) for role, own in enumerate(query.candidates) for prompt in own]
    pairs += [] if query.baseline is None else [(query.baseline, NO_ROLE)]
    prompts, roles = torch.tensor(pairs).T
    if exhaustive or len(pairs) > len(query.candidates):
        return SequentialTest(prompts, roles)
    # With no rivals the roles' shares are the weights, whatever the residuals.
    return SequentialTest(prompts, roles, torch.eye(len(pairs)).double()[None], decided=True)


def _draw(
    denoiser: Denoiser,
    conditioning: Conditioning,
    seed: int,
    between_batches: Callable[[], None],
    pending: Sequence[tuple[Query, SequentialTest]],
    draws: range,
) -> None:
    """Add those draws to every test, in batches of one bucket."""
    rows = [(test, q.latents[d % len(q.latents)], d) for q, test in pending for d in draws]
    for places in places_of((latent.shape, len(test.prompts)) for test, latent, _ in rows):
        first, latent, _ = rows[places[0]]
        noise, levels = shared_draws(draws, latent.shape, seed)
        at_once = denoiser.backend.passes_at_once // len(first.prompts) or 1
        for few in torch.tensor(places).split(at_once):
            between_batches()
            tests, latents, numbers = zip(*(rows[place] for place in few), strict=True)
            chosen = torch.tensor(numbers) - draws.start
            noised = add_noise(denoiser.backend, latents, noise[chosen], levels[chosen])
            prompts = torch.stack([test.prompts for test in tests])
            grams = grams_of(denoiser, noised, conditioning, prompts)
            for test, gram in zip(tests, grams, strict=True):
                test.add(gram[None])


def _solution(test: SequentialTest, prompts: int, exhaustive: bool) -> Solution:
    def of_all(values: Tensor) -> Tensor:
        return values.new_zeros(prompts).index_put((test.prompts,), values)

    weights = test.weights()
    leaders = test.leaders(weights)
    share, unexplained = len(leaders) * weights[leaders].min(), test.unexplained(leaders)
    return Solution(
        of_all(weights),
        tuple(test.prompts[leaders].tolist()),
        test.decided,
        min(float(share), 1 - unexplained),
        unexplained,
        test.passes,
        of_all(test.signed_weights()) if exhaustive else torch.zeros(prompts),
    )
