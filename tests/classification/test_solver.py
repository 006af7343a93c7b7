"""One solver answers every question about which prompts explain which pictures."""

from dataclasses import dataclass, field

import pytest
import torch
import torch.nn.functional as F

from concept_discovery.demo.garments import GARMENTS
from concept_discovery.kernels.concepts.weights import MOST_DRAWS, Query, solve
from concept_discovery.kernels.diffusion.buckets import encode
from concept_discovery.kernels.diffusion.denoiser import Denoiser
from concept_discovery.kernels.workers import Workers

WORDS = ("trousers", "sneaker", "bag", "shirt", "coat", "pullover")
PROMPTS = [[f"a photo of a {word}"] for word in WORDS]


@dataclass(frozen=True)
class InTurn(Workers):
    """Workers that run one after another. The last one has seen what all of them hold."""

    held: list = field(default_factory=list)

    def gathered(self, own):
        self.held.append(own)
        return self.held


@pytest.fixture(scope="module")
def drawn(demo_backend, unseen_set):
    """Two latents of each garment, of which the second is in a wider bucket."""
    pictures, garments, _ = unseen_set(WORDS, each=2, seed=11)
    pairs = (pictures[garments == GARMENTS.index(word)] for word in WORDS)
    return [encode(demo_backend, [first, F.pad(second, (8, 8))]) for first, second in pairs]


def solved(backend, queries, **options):
    with backend.loaded(gradients=False):
        denoiser = Denoiser(backend)
        solutions = solve(denoiser, PROMPTS, queries, **options)
    assert denoiser.forward == sum(each.passes for each in solutions)
    return solutions


def test_each_picture_is_weighed_among_its_own_candidates(demo_backend, drawn):
    queries = [Query(drawn[0][:1], [[2, 0]]), Query(drawn[1][1:], [[0, 1, 4]])]
    trousers, sneaker = solved(demo_backend, queries)
    assert (trousers.leaders, sneaker.leaders) == ((0,), (1,))
    assert trousers.decided and trousers.passes < 2 * MOST_DRAWS
    assert trousers.weights[[0, 2]].sum() == sneaker.weights[[0, 1, 4]].sum() == pytest.approx(1)


def test_several_pictures_in_several_buckets_give_one_answer(demo_backend, drawn):
    solutions = solved(demo_backend, [Query(own, [range(6)]) for own in drawn[:3]])
    assert [each.leaders for each in solutions] == [(0,), (1,), (2,)]
    mixed = Query([drawn[0][0], drawn[1][0]], [[0, 1, 2]])
    (both,) = solved(demo_backend, [mixed], max_draws=6, exhaustive=True)
    assert both.weights[:2].min() > 0.2 > both.weights[2]
    assert not both.decided and both.passes == 3 * 6


def test_a_picture_without_rivals_costs_nothing(demo_backend, drawn):
    (solution,) = solved(demo_backend, [Query(drawn[0], [[3], [1]])])
    assert (solution.leaders, solution.passes, solution.decided) == ((3, 1), 0, True)
    assert solution.weights.tolist() == pytest.approx([0, 0.5, 0, 0.5, 0, 0])


def test_one_draw_decides_nothing(demo_backend, drawn):
    (solution,) = solved(demo_backend, [Query(drawn[0], [[0, 1]])], max_draws=1)
    assert (solution.passes, solution.decided) == (2, False)


@pytest.mark.parametrize("count", [2, 7])
def test_workers_give_the_result_of_one(demo_backend, drawn, count):
    queries, held = [Query([each], [[3, 4, 5]]) for own in drawn[3:] for each in own], []
    for rank in range(count):
        shared = solved(demo_backend, queries, max_draws=5, workers=InTurn(rank, count, held))
    for one, many in zip(solved(demo_backend, queries, max_draws=5), shared, strict=True):
        assert (one.leaders, one.passes, one.decided) == (many.leaders, many.passes, many.decided)
        torch.testing.assert_close(one.weights, many.weights, atol=1e-3, rtol=0)
