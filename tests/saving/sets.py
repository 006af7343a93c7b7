"""Small made-up sets."""

from dataclasses import replace

import torch

from concept_discovery.kernels.concepts.concept import Concept, ConceptSet, Source
from concept_discovery.kernels.diffusion.lora import Factors, Lora

LAYER = "lora_unet_mid_block_attentions_0_transformer_blocks_0_attn1_to_q"


def made_up(weights=((1, 0), (0.5, 0.5), (0, 0), (1, 0)), roles=("subject",) * 2, seed=0):
    random = torch.Generator().manual_seed(seed)

    def picture():
        return torch.randint(256, (3, 128, 128), generator=random, dtype=torch.uint8)

    concepts = tuple(
        Concept(f"c{number}", {"l": torch.randn(1, 8, generator=random)}, role, picture())
        for number, role in enumerate(roles, 1)
    )
    pictures = tuple(Source(f"{number}.png", picture()) for number in range(len(weights)))
    return ConceptSet("SD1", concepts, pictures, torch.tensor(weights, dtype=torch.float))


def with_loras(concepts, rank=2, keep_vectors=False):
    """From a rank of 256, a LoRA's file is large enough for a hard link."""
    random = torch.Generator().manual_seed(0)

    def with_lora(concept):
        down, up = torch.randn(2, rank, 1024, generator=random).half()
        learned = {} if keep_vectors else {"vectors": {}, "trigger": "ohwx bag"}
        return replace(concept, lora=Lora({LAYER: Factors(down, up.T)}), **learned)

    return replace(concepts, concepts=tuple(map(with_lora, concepts.concepts)))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*")}
