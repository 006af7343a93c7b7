from dataclasses import replace

import pytest
import torch
from gan_checkpoints import generator_of, load
from seeded import normal

from concept_discovery.benchmarks import matching_claims as claims
from concept_discovery.demo.training.gan import WEIGHTS
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet, Source
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.matching.descent import ATTEMPT, Descent, descend
from concept_discovery.kernels.matching.generator import Style, render
from concept_discovery.kernels.matching.mmd import Discrepancy
from concept_discovery.kernels.matching.objective import Objective
from concept_discovery.kernels.matching.reach import Reach
from concept_discovery.kernels.matching.search import CPU, MatchSettings, Networks, match
from concept_discovery.kernels.matching.similarity import Similarity
from concept_discovery.kernels.matching.spaces import search_space
from concept_discovery.kernels.matching.weights import concept_inputs, sweep_weights
from concept_discovery.kernels.matching.whitening import DAMPING, MOMENTUM, Whitened
from concept_discovery.kernels.pictures import thumbnail
from concept_discovery.networks.extractors import load_extractor

QUICK = MatchSettings(count=2, steps=5, pool=32)
BRIEFLY = {"trials": 4, "steps": 30}
EQUAL = torch.ones(1, 3)


@pytest.fixture(scope="module")
def pictures(networks):
    return list(networks.gan(normal("inputs", (3, networks.gan.z_size))))


def test_the_default_ends_far_below_its_start_with_latents_near_the_prior(networks, pictures):
    found = match(networks, pictures, EQUAL, MatchSettings(count=3))
    report = found.report
    assert report["mmd2"] < report["mmd2_start"] / 4 < report["mmd2_random"] / 4
    assert found.latents.codes.square().mean(1).max().sqrt() <= MatchSettings.max_drift + 1e-5


def test_the_default_stops_early_once_it_has_converged(networks, pictures):
    colour = replace(networks, mixture=[(load_extractor("colour"), 1)])
    report = match(colour, pictures[:1], torch.ones(1, 1), MatchSettings(count=1, pool=32)).report
    assert report["converged"]
    assert report["steps"] < MatchSettings().descent.most_steps
    assert report["mmd2"] < report["mmd2_start"] / 100


def test_the_papers_method_is_plain_adam_from_random_latents(networks, pictures):
    settings = replace(QUICK, method="paper", steps=8, seed=3)
    found = match(networks, pictures, EQUAL, settings)
    [width], x = found.report["widths"], torch.stack(pictures).flatten(1)

    def mean_kernel(a, b):
        return (1 + (a[:, None] - b).square().sum(-1) / width**2).rsqrt().mean()

    z = networks.gan.sample(2, torch.Generator().manual_seed(3)).requires_grad_()
    adam = torch.optim.Adam([z], lr=0.05)
    for _ in range(8):
        adam.zero_grad()
        y = networks.gan(z).flatten(1)
        (mean_kernel(y, y) - 2 * mean_kernel(x, y)).backward()
        adam.step()
        z.data.clamp_(-3.5, 3.5)
    torch.testing.assert_close(found.latents.codes, z.detach(), atol=1e-3, rtol=0)


def test_whitened_steps_follow_the_full_covariance_matrix():
    gradients = torch.nn.functional.normalize(normal("gradients", (4, 10)))
    points = torch.zeros(1, 1, 10)
    optimiser = Whitened([points])
    optimiser.param_groups[0]["lr"] = 1
    for scale, gradient in enumerate(gradients, start=1):
        points.zero_()
        points.grad = scale * gradient.view_as(points)
        optimiser.step()
    variances, axes = torch.linalg.eigh(gradients.T @ gradients / 4 + DAMPING * torch.eye(10))
    momentum = MOMENTUM ** torch.arange(3, -1, -1) @ gradients
    expected = -axes @ (axes.T @ momentum / variances.sqrt())
    assert torch.cosine_similarity(points[0, 0], expected, dim=0) > 0.99999


def test_a_uniform_prior_is_clamped_to_1(networks, pictures):
    uniform = replace(networks, gan=load(WEIGHTS, "uniform"))
    found = match(uniform, pictures, EQUAL, replace(QUICK, method="paper", steps=20))
    assert found.latents.codes.abs().max() == 1


@pytest.mark.parametrize("weights", [EQUAL, sweep_weights(3, 2)])
def test_less_memory_gives_the_same_latents(networks, pictures, weights):
    whole, chunked = (
        match(networks, pictures, weights, replace(QUICK, steps=2, memory=memory))
        for memory in (2**30, 0)
    )
    assert (whole.report["chunk"], chunked.report["chunk"]) == (2 * len(weights), 1)
    torch.testing.assert_close(whole.latents.codes, chunked.latents.codes, atol=1e-3, rtol=0)


def test_the_order_of_the_inputs_does_not_matter(networks, pictures):
    there, back = (
        match(networks, pair, sweep_weights(2, 3), replace(QUICK, count=1)).latents.codes
        for pair in (pictures[:2], pictures[1::-1])
    )
    torch.testing.assert_close(there, back.flip(0), atol=1e-3, rtol=0)


def test_a_poor_start_gives_way_to_others_and_the_search_goes_on_from_the_best():
    seen = []

    def evaluate(points):
        seen.append(points.flatten().tolist())
        return points.abs().sum((1, 2)).double(), torch.zeros_like(points)

    def restart(points, attempt):
        return points.where(points < 2, {1: 3.0, 2: 4.0}[attempt])

    descent = Descent(torch.optim.SGD, rate=0, most_steps=4 * ATTEMPT, attempts=3)
    list(descend(evaluate, torch.clone, torch.tensor([5.0, 1]).view(2, 1, 1), descent, restart))
    assert seen[::ATTEMPT] == [[5, 1], [3, 1], [4, 1], [3, 1], [3, 1]]


def test_only_an_output_that_serves_no_input_is_restarted():
    inputs, pool = torch.tensor([[0.0], [10]]), torch.tensor([[1.0], [4], [6], [5], [12]])
    reach = Reach(Similarity.fitted("linear", [1], [inputs], [pool]), inputs, pool)
    outputs = torch.tensor([[0.1], [-9]])
    assert reach.restarts(outputs, torch.tensor([True, True]), attempt=1) == {1: 2}
    assert reach.restarts(outputs, torch.tensor([True, False]), attempt=1) == {}


@pytest.mark.parametrize("count", [1, 3])
def test_an_input_unlike_the_gans_pictures_is_beyond_it(networks, pictures, count):
    inputs = [pictures[0], pictures[1], normal("noise", (3, 4, 4)).sigmoid(), pictures[2]]
    weights = torch.tensor([[0.0, 1, 1, 1]])
    report = match(networks, inputs, weights, MatchSettings(count=count)).report
    assert report["beyond"] == [2]
    assert (report["restarts"] > 0) == (count == 3)


def test_the_objectives_gradient_is_that_of_its_losses(networks):
    inputs, points = normal("x", (3, 32)), normal("points", (2, 2, 32))
    similarity = Similarity.fitted("gaussian", [1], [inputs], [points[0]])
    discrepancy = Discrepancy(similarity, inputs, torch.tensor([[0.5, 0.5, 0], [0.2, 0, 0.8]]))
    space = search_space(networks.gan, Style(), CPU, "Z")
    found = Objective(torch.tanh, discrepancy, space, 0.3, points, memory=0)(points)
    free = points.clone().requires_grad_()
    losses = discrepancy(free.tanh()) * (1 + 0.3 * free.square().mean((1, 2)))
    torch.testing.assert_close(found, (losses, torch.autograd.grad(losses.sum(), free)[0]))


def test_a_weight_of_0_equals_leaving_the_picture_out(networks, pictures):
    zero = match(networks, pictures, torch.tensor([[2.0, 0, 2]]), QUICK)
    without = match(networks, pictures[::2], torch.ones(1, 2), QUICK)
    assert torch.equal(zero.latents.codes, without.latents.codes)


def test_the_pool_is_kept_until_something_it_depends_on_changes(pictures):
    networks, before = claims.demo_networks("pixels"), torch.get_rng_state()
    first, again = (match(networks, pictures, EQUAL, QUICK) for _ in range(2))
    assert torch.equal(first.latents.codes, again.latents.codes)
    assert torch.equal(before, torch.get_rng_state())
    others = [
        match(networks, pictures[:1], torch.ones(1, 1), replace(QUICK, kernel="linear")),
        match(networks, pictures, EQUAL, replace(QUICK, seed=1)),
        match(networks, pictures, EQUAL, replace(QUICK, style=Style(truncation=1))),
        match(replace(networks, mixture=[(load_extractor("colour"), 1)]), pictures, EQUAL, QUICK),
    ]
    reused = [found.report["pool_reused"] for found in (first, again, *others)]
    assert reused == [False, True, True, False, False, False]


def test_progress_has_previews_and_a_cancelled_pool_is_not_kept(pictures):
    networks, seen = claims.demo_networks("pixels"), []

    def cancel(progress):
        if progress.stage == "Drawing the pool" and progress.done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        match(networks, pictures, EQUAL, MatchSettings(), cancel)
    assert not match(networks, pictures, EQUAL, MatchSettings(steps=12), seen.append).report[
        "pool_reused"
    ]
    previews = [(each.done, each.preview.shape) for each in seen if each.preview is not None]
    assert previews == [(0, (4, 3, 32, 32)), (10, (4, 3, 32, 32))]


def test_blank_pictures_of_odd_sizes_give_a_finite_result(networks):
    blanks = [torch.zeros(3, 1, 1), torch.zeros(3, 90, 41)]
    assert match(networks, blanks, torch.ones(1, 2), QUICK).latents.codes.isfinite().all()


@pytest.mark.parametrize("space", ["Z", "W", "W+"])
@pytest.mark.parametrize("name", ["stylegan2-ada-classes-clamped", "stylegan3-r-classes"])
def test_stylegan_is_matched_in_each_space(name, space):
    gan, style = generator_of(name), Style(label=1)
    wanted = list(gan(gan.codes(normal("wanted", (1, gan.z_size)), style)))
    settings = replace(QUICK, count=1, steps=20, space=space, style=style, pool=8)
    found = match(Networks(gan, [(load_extractor("pixels"), 1)]), wanted, EQUAL[:, :1], settings)
    assert found.report["mmd2"] < 0.7 * found.report["mmd2_start"]
    codes = found.latents.codes
    assert (codes == codes[:, :1]).all() == (space != "W+")
    assert render(gan, found.latents, CPU).shape == (1, 3, *gan.resolution)


def test_whitened_w_has_unit_spread_and_maps_back_to_the_same_codes():
    gan = generator_of("stylegan2-ada")
    space, z = search_space(gan, Style(), CPU, "W+"), normal("many", (5000, gan.z_size))
    points = space.from_z(z)
    torch.testing.assert_close(points[:, 0].T.cov(), torch.eye(16), atol=0.15, rtol=0)
    torch.testing.assert_close(space.codes(points), gan.codes(z, Style()), atol=1e-4, rtol=0)


@pytest.mark.usefixtures("unseen_set")
class TestThePapersClaims:
    def test_weights_move_the_output_from_one_input_to_the_other(self):
        none, light, even, heavy, whole = claims.moved_by_weights(**BRIEFLY).mean(0)
        assert max(none, light) < even < min(heavy, whole)
        assert none <= 0.25
        assert whole >= 0.75

    def test_colour_keeps_the_tint_and_edges_keep_the_shape(self):
        garment, tint = claims.kept_by("colour", **BRIEFLY)
        assert garment < 0.5 < 0.9 < tint
        garment, tint = claims.kept_by("edges", **BRIEFLY)
        assert tint < garment > 0.6

    def test_a_nonlinear_kernel_covers_a_mixed_set_better_than_the_linear_one(self):
        nonlinear = claims.covered_by("inverse multiquadric", **BRIEFLY)
        assert nonlinear > claims.covered_by("linear", **BRIEFLY)


@pytest.fixture
def discovered():
    originals = [torch.full((3, 200, 300), grey) for grey in (0.0, 0.5, 1.0)]
    sources = tuple(Source(f"{i}.png", thumbnail(picture)) for i, picture in enumerate(originals))
    weights = torch.tensor([[0.25, 0.75], [0, 1], [1, 0]])
    return ConceptSet("SD1", (Concept("c1", {}), Concept("c2", {})), sources, weights), originals


def test_a_concept_gives_its_pictures_and_weights_strongest_first(discovered):
    concepts, originals = discovered
    small, weights, names = concept_inputs(concepts, " <c1> ")
    assert names == ["2.png", "0.png"]
    assert ([float(each.mean()) for each in small], weights.tolist()) == ([1, 0], [1, 0.25])
    large, *_ = concept_inputs(concepts, "c1", originals[::-1])
    assert [id(each) for each in large] == [id(originals[2]), id(originals[0])]


def test_a_concept_without_its_pictures_is_an_error(discovered):
    concepts, originals = discovered
    with pytest.raises(UserError, match=r"'2\.png' is not among"):
        concept_inputs(concepts, "c1", originals[:2])
    with pytest.raises(UserError, match="has no pictures"):
        concept_inputs(ConceptSet.without_pictures("SD1", Concept("c1", {})), "c1")
