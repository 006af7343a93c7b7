"""One training step with LoRAs that already change the model."""

from dataclasses import replace

import torch

from concept_discovery.benchmarks._steps import random_trainer
from concept_discovery.kernels.rng import generator_for


def trainer_under_way(backend, concepts=2):
    trainer = random_trainer(backend, concepts, learn="lora")
    for number, values in enumerate(trainer.learned):
        drawn = torch.randn(values.shape, generator=generator_for("values", number))
        values.data.copy_(drawn)
    return trainer


def batch_of(trainer):
    return trainer.draw(replace(trainer.recipe, batch_size=2), "two lengths")


def gradient_of(backend):
    with backend.loaded(gradients=True):
        trainer = trainer_under_way(backend)
        trainer.set_gradients(batch_of(trainer))
    return torch.cat(trainer.gradients()).cpu()


def mismatch(ours, theirs):
    return float((ours - theirs).norm() / theirs.norm())
