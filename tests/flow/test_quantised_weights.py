"""Gradients through quantised weights are those of the same weights unpacked."""

import json

import comfy.ops
import comfy.quant_ops
import pytest
import torch
import torch.nn.functional as F
from flow_steps import gradient_of, mismatch
from second_device import second_device

from concept_discovery.backends.comfy.choosing import backend_for
from concept_discovery.backends.memory import Plan
from concept_discovery.backends.patching import wrapped_forward
from concept_discovery.backends.weights import weight_bytes
from concept_discovery.benchmarks.agreement import disagreement, measure
from concept_discovery.demo.families import random_checkpoint
from concept_discovery.demo.flow_families import random_flow_checkpoint, unfilled_flow_model
from concept_discovery.kernels.errors import UserError

FP8 = torch.float8_e4m3fn
OLDER_HOST = hasattr(comfy.ops, "scaled_fp8_ops")
FORMATS = ["fp8", "fast fp8", *(["scaled fp8"] if OLDER_HOST else []), *comfy.quant_ops.QUANT_ALGOS]


def packed(weight, kind):
    """A layer's tensors in a file of that kind, and the weight that they stand for."""
    if kind in ("fp8", "fast fp8"):
        return {"weight": weight}, weight
    if OLDER_HOST:
        scale = weight.abs().max() / 448
        values, name = (
            (weight / scale).to(FP8),
            "scale_weight" if "scaled" in kind else "weight_scale",
        )
        return {"weight": values, name: scale}, values.float() * scale
    layout = comfy.quant_ops.QUANT_ALGOS[kind]["comfy_tensor_layout"]
    options = {"scale": "recalculate"} if "float8" in kind else {}
    tensor = comfy.quant_ops.QuantizedTensor.from_float(weight, layout, **options)
    stated = torch.tensor(list(json.dumps({"format": kind}).encode()), dtype=torch.uint8)
    return {**tensor.state_dict("weight"), "comfy_quant": stated}, tensor.dequantize()


@torch.inference_mode()
def quantised_and_unpacked(family, kind):
    """Loaded as the host loads such a file."""
    unpacked = random_flow_checkpoint(family)
    network, cast = unpacked.model.model.diffusion_model, kind in ("fp8", "fast fp8")
    for weight in network.parameters() if cast else ():
        weight.copy_(weight.to(FP8))
    file, layers = dict(network.state_dict()), {}
    for path, layer in network.named_modules():
        if isinstance(layer, torch.nn.Linear) and ("layers" in path or "blocks" in path):
            tensors, plain = packed(layer.weight.clone(), kind)
            layer.weight.copy_(plain)
            file |= {f"{path}.{name}": each for name, each in tensors.items()}
            layers[path] = {"format": kind}
    if cast:
        operations = comfy.ops.manual_cast if kind == "fp8" else comfy.ops.fp8_ops
    elif kind == "scaled fp8":
        operations = comfy.ops.scaled_fp8_ops()
    else:
        operations = comfy.ops.mixed_precision_ops(layers, torch.float32)
    dtype = FP8 if cast else torch.float32
    model = unfilled_flow_model(
        family, dtype=dtype, compute_dtype=torch.float32, operations=operations
    )
    for path in layers if kind == "scaled fp8" else ():
        model.model.diffusion_model.get_submodule(path).weight.data = file[f"{path}.weight"]
    model.model.diffusion_model.load_state_dict(file, strict=False)
    return unpacked._replace(model=model), unpacked


@pytest.fixture(autouse=True)
def without_trials(force_plan):
    force_plan(Plan(4, checkpointing=True))


def assert_same_gradient(family, kind):
    quantised, unpacked = (backend_for(*each, 64) for each in quantised_and_unpacked(family, kind))
    assert weight_bytes(quantised.denoiser) < weight_bytes(unpacked.denoiser)
    ours, theirs = gradient_of(quantised), gradient_of(unpacked)
    assert F.cosine_similarity(ours, theirs, dim=0) > 0.99 and mismatch(ours, theirs) < 1e-4
    return quantised


def test_every_family_trains_through_fp8(family):
    assert_same_gradient(family, "float8_e4m3fn")


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_of_the_hosts_gives_the_gradient_and_passes_the_check(kind, data):
    backend = assert_same_gradient("Z-Image", kind)
    with backend.loaded(gradients=True):
        assert backend.check_gradient().mismatch < 0.01


def test_a_fingerprint_sees_a_packed_weights_scale(data):
    checkpoint, _ = quantised_and_unpacked("Z-Image", "float8_e4m3fn")
    before = backend_for(*checkpoint).fingerprint()
    weight = checkpoint.model.model.diffusion_model.layers[0].attention.out.weight
    with torch.inference_mode():
        getattr(weight, weight.__tensor_flatten__()[0][-1]).mul_(2)
    assert backend_for(*checkpoint).fingerprint() != before


@pytest.mark.parametrize("kind", ["fp8", "float8_e4m3fn"])
def test_quantised_weights_can_be_streamed(kind, force_plan, data):
    expected = gradient_of(backend_for(*quantised_and_unpacked("Z-Image", kind)[1], 64))
    force_plan(Plan(1, checkpointing=True, text_on_cpu=True, streamed=2**30))
    with second_device():
        streamed = gradient_of(backend_for(*quantised_and_unpacked("Z-Image", kind)[0], 64))
    assert mismatch(streamed, expected) < 1e-4


def test_stable_diffusion_trains_through_an_fp8_unet_and_text_encoder(data):
    quantised, unpacked = random_checkpoint("SDXL", dtype=FP8), random_checkpoint("SDXL")
    quantised.model.set_model_compute_dtype(torch.float32)
    with torch.inference_mode():
        unpacked.model.model.load_state_dict(quantised.model.model.state_dict())
        unpacked.clip.cond_stage_model.load_state_dict(quantised.clip.cond_stage_model.state_dict())
    ours, theirs = (measure(backend_for(*each, 64)) for each in (quantised, unpacked))
    assert max(disagreement(ours, theirs).values()) < 1e-4


def test_a_kernel_without_a_backward_pass_is_refused_with_the_file_to_use(data):
    backend = backend_for(*quantised_and_unpacked("Z-Image", "fp8")[0], 64)
    attention = backend.denoiser.layers[0].attention
    with (
        wrapped_forward([attention], lambda own: torch.no_grad()(own.forward)),
        backend.loaded(gradients=True),
        pytest.raises(UserError, match=r"quantised weights. Train on its bf16 or fp8 file"),
    ):
        backend.check_gradient()
