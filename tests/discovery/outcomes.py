"""Setting up, comparing and cutting short runs of discovery."""

from dataclasses import replace

import comfy.model_management
import torch

from concept_discovery.kernels.grouping.by_hand import confirmed_groups
from concept_discovery.kernels.pictures import InMemory

CANCEL = comfy.model_management.InterruptProcessingException


def assert_same(first, second, tolerance=0):
    """Of two concept sets."""
    vectors = [[dict(concept.vectors) for concept in each.concepts] for each in (first, second)]
    torch.testing.assert_close(*vectors, atol=tolerance, rtol=0)
    loras = [[dict(c.lora.layers) for c in each.concepts if c.lora] for each in (first, second)]
    torch.testing.assert_close(*loras, atol=tolerance, rtol=0)
    torch.testing.assert_close(first.weights, second.weights, atol=100 * tolerance, rtol=0)


def raise_at(step, error=CANCEL, stage="Training"):
    def observe(progress):
        if progress.stage == stage and progress.done == step:
            raise error

    return observe


def grouped(pictures, labels, doubtful=(), suggestions=()):
    """Subjects by their labels, of which -1 is a stray. All get the same suggestions."""
    members = torch.as_tensor(labels)[:, None] == torch.arange(int(max(labels)) + 1)
    groups = confirmed_groups(InMemory(pictures), members)
    asked = torch.isin(torch.arange(len(labels)), torch.tensor(doubtful).long())
    suggested = tuple(replace(group, suggestions=suggestions) for group in groups.groups)
    return replace(groups, groups=suggested, doubtful=asked, confirmed=~asked)
