import pytest
import torch

from concept_discovery.kernels.concepts.composition.hybrids import hybrid_warning
from concept_discovery.kernels.concepts.composition.parser import parse_terms
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet
from concept_discovery.kernels.diffusion.lora import Lora

VECTORS = {"l": torch.ones(1, 4)}
CONCEPTS = ConceptSet.without_pictures(
    "SD1",
    *(Concept(name, VECTORS) for name in ("cat", "dog")),
    *(Concept(name, {}, lora=Lora({}), trigger=name) for name in ("bag", "boot")),
    Concept("ink", {}, "look", lora=Lora({})),
    *(Concept(name, VECTORS, "part") for name in ("oven", "sink")),
)
LEFT = torch.tensor([[[1.0, 0.0]]])


def warning(prompt):
    return hybrid_warning(parse_terms(prompt, CONCEPTS, {1: LEFT, 2: 1 - LEFT}))


@pytest.mark.parametrize(
    "prompt",
    [
        "a <cat> AND fog AND a <dog> :0.3",
        "<cat> AND_PERP <dog>",
        "<cat> AND <dog> MASK(0.5 1)",
        "<cat> MASK(1) AND <dog> AREA(0 0.6)",
        "<cat> STEPS(0, 0.6) AND <dog> STEPS(0.4, 1)",
    ],
)
def test_two_subjects_in_one_place_are_named_with_a_prompt_that_parts_them(prompt):
    problem, advice = warning(prompt).split(": ")
    assert problem.startswith("<cat> and <dog> share a place")
    assert len(parse_terms(advice, CONCEPTS)) == 2
    assert not warning(advice)


def test_two_subjects_loras_in_one_term_are_named():
    assert warning("a <bag> beside a <boot>").startswith("<bag> and <boot> are in one term")


@pytest.mark.parametrize(
    "prompt",
    [
        "<bag> AND <ink>",
        "<bag> in the style of <ink>",
        "<oven> AND <sink>",
        "<cat> AND <dog> :-0.5",
        "<cat> AND a dog",
        "<bag> at sea AND <bag> by night",
        "a <cat> beside a <dog> AND a <dog> at sea",
        "<cat> MASK(1) AND <dog> MASK(2)",
        "<cat> MASK(0 0.55) AND <dog> MASK(0.45 1)",
        "<cat> STEPS(0, 0.5) AND <dog> STEPS(0.5, 1)",
    ],
)
def test_what_makes_no_hybrid_gets_no_warning(prompt):
    assert warning(prompt) == ""
