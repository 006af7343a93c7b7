import comfy.model_management
import pytest
import torch

from concept_discovery.demo.flow_families import FLOW_FAMILIES, in_host


@pytest.fixture(params=FLOW_FAMILIES)
def family(request, data):
    if not in_host(request.param):
        pytest.skip(f"This host has no {request.param}")
    return request.param


@pytest.fixture(autouse=True)
def unloaded():
    yield
    with torch.inference_mode():
        comfy.model_management.unload_all_models()  # which takes a loader's patches off the weights
