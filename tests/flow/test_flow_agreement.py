"""Each flow family, against diffusers and against ComfyUI's stock nodes."""

import logging

import nodes
import pytest
import torch
from flow_reference import velocity
from flow_steps import batch_of, mismatch, trainer_under_way

from concept_discovery.backends.comfy.choosing import backend_for
from concept_discovery.backends.comfy.folders import embedding_roots, lora_roots
from concept_discovery.backends.memory import Plan
from concept_discovery.demo.flow_families import random_flow_checkpoint
from concept_discovery.demo.stock import encode_text
from concept_discovery.formats.library import save_concepts
from concept_discovery.formats.loras import read_lora
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet
from concept_discovery.kernels.diffusion.backend import Sampling, plain_text
from concept_discovery.kernels.diffusion.denoiser import Denoiser, sigma_at
from concept_discovery.kernels.diffusion.lora import Factors, Lora
from concept_discovery.kernels.diffusion.sampling import sample


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def merged(weights, lora):
    layers = {f"lora_unet_{key.removesuffix('.weight').replace('.', '_')}": key for key in weights}
    changes = {layers[name]: up @ down for name, (down, up) in lora.layers.items()}
    return {key: weight + changes.get(key, 0) for key, weight in weights.items()}


def test_the_loss_and_a_loras_gradient_are_those_of_diffusers(family):
    """There the LoRA is added to the weights, and the loss is flow matching's, on the velocity."""
    checkpoint = random_flow_checkpoint(family)
    backend, ours = backend_for(*checkpoint, 96), []
    with backend.loaded_as(True, Plan(4)):
        trainer = trainer_under_way(backend)
        batch = batch_of(trainer)
        for backend.plan in (Plan(4), Plan(1, checkpointing=True)):
            ours.append((trainer.set_gradients(batch), torch.cat(trainer.gradients())))
    weights = {key: own.clone() for key, own in backend.denoiser.state_dict().items()}
    prompts, losses = list(map(plain_text, batch.prompts(trainer.concepts()))), []
    assert len({len(prompt.split()) for prompt in prompts}) > 1
    for row, concept in batch.needed.nonzero().tolist():
        latent, drawn = batch.examples[row].latent.values[None], batch.noise[row]
        t = 1 - 1 / (1 + sigma_at(backend, batch.levels[row, None]))
        ((states, extras),) = encode_text(checkpoint, prompts[batch.prompt_of[row, concept]])
        text = states.clone(), {k: v.clone() for k, v in extras.items() if v is not None}
        adapted = merged(weights, trainer.learners[concept].lora(averaged=False))
        predicted = velocity(family, adapted, latent.lerp(drawn, t), t, text)
        losses.append(((predicted - (drawn - latent)) * (1 - t)).square().mean().log())
    loss = torch.stack(losses).mean()
    gradient = torch.cat(torch.autograd.grad(loss, trainer.learned))
    for our_loss, our_gradient in ours:
        assert our_loss == pytest.approx(loss.item(), abs=1e-3)  # a logarithm
        assert mismatch(our_gradient, gradient) < 1e-3


def test_a_saved_lora_predicts_in_the_stock_loader_as_it_did_in_training(family, caplog):
    checkpoint = random_flow_checkpoint(family)
    backend = backend_for(*checkpoint, 64)

    def prediction(backend, gradients, *loras):
        with backend.loaded_as(gradients, Plan(1)), torch.no_grad():
            text = backend.encode_prompts([("a photo of a bag", *loras)])
            return backend.predict_noise(noise(1, *backend.latent_shape), torch.ones(1), text)

    with backend.loaded_as(True, Plan(1)):
        trained = trainer_under_way(backend, concepts=1).learners[0].lora(averaged=False)
    lora = Lora({k: Factors(*(t.detach().half() for t in v)) for k, v in trained.layers.items()})
    concepts = ConceptSet.without_pictures(
        backend.family, Concept("c1", {}, lora=lora, trigger="bag")
    )
    path = save_concepts(concepts, "flow", embedding_roots()[:1], (), lora_roots()).loras["c1"]
    seen = prediction(backend, True, lora)
    assert mismatch(prediction(backend, True), seen) > 0.01

    with caplog.at_level(logging.WARNING), torch.inference_mode():
        name = str(path.relative_to(lora_roots()[0]))
        (model,) = nodes.LoraLoaderModelOnly().load_lora_model_only(checkpoint.model, name, 1.0)
    assert not caplog.messages
    assert len(model.patches) == len(lora.layers)
    assert mismatch(prediction(backend_for(model, *checkpoint[1:], 64), False), seen) < 1e-5
    read = read_lora(path)
    assert (read.family, read.trigger, read.lora.identity) == (backend.family, "bag", lora.identity)


def test_samples_are_those_of_the_stock_sampler(family):
    checkpoint = random_flow_checkpoint(family)
    backend = backend_for(*checkpoint, 64)
    embedded, start = backend.sampling.embedded, noise(1, *backend.latent_shape)
    with backend.loaded_as(False, Plan(4)):
        ours = sample(Denoiser(backend), [["a bag"]], start, Sampling(4, 3.5, embedded))[0]
    prompts = encode_text(checkpoint, "a bag"), encode_text(checkpoint, "")
    with torch.inference_mode():
        empty = {"samples": torch.zeros_like(checkpoint.vae.encode(torch.ones(1, 64, 64, 3)))}
        cfg = 1.0 if embedded else 3.5  # which is the host's own default for embedded guidance
        (latent,) = nodes.KSampler().sample(
            checkpoint.model, 0, 4, cfg, "euler", "simple", *prompts, empty
        )
        theirs = nodes.VAEDecode().decode(checkpoint.vae, latent)[0].movedim(-1, 1)
    assert mismatch(backend.decode_latents(ours), theirs) < 5e-3


def test_pictures_are_encoded_each_on_its_own_as_the_stock_node_does(family):
    checkpoint, pictures = random_flow_checkpoint(family), noise(2, 3, 64, 96).sigmoid()
    ours = backend_for(*checkpoint, 64).encode_pictures(pictures)
    with torch.inference_mode():
        (last,) = nodes.VAEEncode().encode(checkpoint.vae, pictures[1:].movedim(1, -1))
    theirs = checkpoint.model.model.process_latent_in(last["samples"])
    assert ours.ndim == 4 and mismatch(ours[1], theirs.squeeze()) < 1e-5
