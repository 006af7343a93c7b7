"""Concepts with random LoRAs, and the same LoRAs through the stock loader."""

from copy import deepcopy

import comfy.model_management
import comfy.sd

from concept_discovery.demo.loras import random_lora
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet


def lora_concepts(checkpoint, family="SD1", size=0.2):
    """<a> changes the text encoders too, and <b> is of another rank."""
    model, clip, _ = checkpoint
    return ConceptSet.without_pictures(
        family,
        Concept("a", {}, lora=random_lora(model, clip, 1, size=size), trigger="boot"),
        Concept("b", {}, lora=random_lora(model, None, 2, rank=3, size=size), trigger="red bag"),
    )


def file_of(concept, down="lora_down", up="lora_up"):
    file = {}
    for name, own in concept.lora.layers.items():
        file[f"{name}.{down}.weight"] = own.down
        file[f"{name}.{up}.weight"] = own.up.view(*own.up.shape, *[1] * (own.down.ndim - 2))
    return file


def stock_loaded(checkpoint, *concepts):
    model, clip, _ = checkpoint
    for concept in concepts:
        model, clip = comfy.sd.load_lora_for_models(model, clip, file_of(concept), 1.0, 1.0)
    return checkpoint._replace(model=model, clip=clip)


def patched_unet(checkpoint):
    """A copy with the checkpoint's patches in its weights."""
    comfy.model_management.load_models_gpu([checkpoint.model], force_full_load=True)
    return deepcopy(checkpoint.model.model.diffusion_model)
