"""Small made-up sets."""

import torch

from concept_discovery.kernels.concepts.concept import Concept, ConceptSet, Source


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


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*")}
