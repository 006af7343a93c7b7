"""Other trainers run on the demo model, and the benchmarks' subjects and judge are sound."""

import pytest
import torch

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.backends.diffusers.diffusion import DiffusersBackend
from concept_discovery.benchmarks._peers import (
    Options,
    diffusers_recipe,
    train_lora_node,
    with_lora,
)
from concept_discovery.benchmarks._subjects import rescaled, subjects
from concept_discovery.benchmarks.agreement import disagreement, measure
from concept_discovery.demo.garments import TINTS
from concept_discovery.demo.model import networks
from concept_discovery.demo.stock import generate
from concept_discovery.demo.to_diffusers import to_diffusers


def drawn(checkpoint):
    return generate(checkpoint, "a photo of a bag", steps=2)


def test_the_demo_model_gives_the_same_numbers_in_diffusers(demo):
    theirs = DiffusersBackend(to_diffusers(demo))
    gaps = disagreement(measure(ComfyBackend(*demo)), measure(theirs))
    assert max(gaps.values()) < 1e-3, gaps


@pytest.mark.filterwarnings("ignore:In CPU autocast")
@pytest.mark.parametrize("peer", [train_lora_node, diffusers_recipe])
def test_a_peer_trains_a_lora_that_the_stock_loader_applies_whole(demo, peer, caplog):
    pictures = torch.rand(2, 3, 64, 64, generator=torch.manual_seed(0))
    weights, _ = peer(pictures, "a photo of a bag", Options(0.01, 2, 4))(2)
    assert (drawn(with_lora(demo, weights)) - drawn(demo)).abs().max() > 0.01
    assert "not loaded" not in caplog.text


def test_a_rescaled_model_has_other_weights_and_draws_the_same(demo):
    other = rescaled(demo, seed=0)
    pairs = zip(*(networks(each)["unet"].parameters() for each in (other, demo)), strict=True)
    ratios = {round(float((new.norm() / old.norm()).log10().detach())) for new, old in pairs}
    assert ratios >= {-1, 1}
    torch.testing.assert_close(drawn(other), drawn(demo), atol=1e-4, rtol=0)


@pytest.mark.usefixtures("unseen_set")
def test_the_judge_knows_a_subject_in_any_view_and_tint_from_others_of_its_class():
    first, second, *_ = subjects(0, "train", one_class=True)
    views = torch.cat([first.new_views(n + 1, tint)[-1:] for n, tint in enumerate(TINTS)])
    assert first.judged(views).own.all()
    assert first.judged(views).tints.tolist() == list(range(len(TINTS)))
    assert not second.judged(views).own.any()
