"""The same results on a device other than the CPU."""

import torch
from second_device import second_device

from concept_discovery.backends.comfy.attention import ComfyAttentionBackend
from concept_discovery.backends.comfy.composed_conditioning import encode_composition
from concept_discovery.demo.model import load_checkpoint
from concept_discovery.demo.stock import generate
from concept_discovery.kernels.concepts.analysis.maps import MapSettings, concept_maps


def test_sampling_and_both_kinds_of_map(demo, word_concepts):
    concepts, masks = word_concepts("boot", "red"), {1: torch.eye(8)[None]}

    def results(checkpoint):
        prompt = "<boot> AND <red> MASK(1) AND_PERP bag :-1 STEPS(0, 0.5)"
        conditioning = encode_composition(checkpoint.clip, prompt, "", concepts, masks)
        pictures = generate(checkpoint, *conditioning, steps=2)
        backend = ComfyAttentionBackend(*checkpoint)
        kinds = (MapSettings(method, steps=1) for method in ("denoising", "attention"))
        return [pictures, *(concept_maps(backend, concepts, pictures, kind)[0] for kind in kinds)]

    with second_device():
        there = results(load_checkpoint())
    torch.testing.assert_close(there, results(demo), atol=1e-3, rtol=0)
