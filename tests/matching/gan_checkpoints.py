"""Write seeded generators in the file formats of their authors.

`authors_outputs.json` holds, for each case, the tensors' names and shapes in the authors' own
network, and pixels that their code drew from those seeded weights.
"""

import argparse
import json
import pickle
import tempfile
from collections import OrderedDict
from pathlib import Path

import torch
from safetensors.torch import save_file
from seeded import seeded

from concept_discovery.formats.gans import explained, read_gan
from concept_discovery.networks.gans import build_generator

CASES = json.loads((Path(__file__).parent / "authors_outputs.json").read_text())
SMALL = ["dcgan", "mescheder-celeba-hq", "stylegan2-ada", "stylegan2-tensorflow", "stylegan3-t"]
NAMES_THE_FORMATS = "DCGAN.*Mescheder.*StyleGAN2.*StyleGAN3"


def load(path, prior="normal", classes=0):
    with explained(path):
        return build_generator(read_gan(path), prior, classes)


def tensors_of(name):
    return {key: seeded(key, tuple(shape)) for key, shape in CASES[name]["shapes"].items()}


def generator_of(name):
    with tempfile.TemporaryDirectory() as folder:
        return load(write(name, Path(folder) / "gan"))


def write(name, path, tensors=None, form=None):
    """Beside the generator, each file holds the unaveraged copy that must not be taken."""
    tensors, case = tensors or tensors_of(name), CASES[name]
    unaveraged = {key: torch.zeros(()).expand_as(value) for key, value in tensors.items()}
    match form or case["format"]:
        case "dcgan":
            torch.save(tensors, path)
        case "mescheder":
            parts = {"generator": unaveraged, "generator_test": tensors}
            content = {k: {f"module.{n}": t for n, t in part.items()} for k, part in parts.items()}
            torch.save({"it": 5, **content}, path, _use_new_zipfile_serialization=False)
        case "rosinality":
            average = seeded("latent_avg", (len(tensors["style.1.bias"]),))
            extras = {"latent_avg": average, "args": argparse.Namespace(size=16)}
            torch.save({"g": unaveraged, "g_ema": tensors, **extras}, path)
        case "safetensors":
            save_file(tensors, path, {"init_kwargs": json.dumps(case["settings"])})
        case "nvidia":
            copies = {"G": unaveraged, "G_ema": tensors}
            dump({k: persistent(copy, case["settings"]) for k, copy in copies.items()}, path)
        case "tensorflow":
            copies = (unaveraged, unaveraged, tensors)
            dump(tuple(tensorflow_network(copy, case["settings"]) for copy in copies), path)
    return path


def _reconstruct_persistent_obj(meta):
    raise AssertionError("the reader called what the pickle names")


class Persistent:
    def __init__(self, state, source):
        self.meta = {"type": "class", "version": 6, "module_src": source, "state": state}

    def __reduce__(self):
        return _reconstruct_persistent_obj, (self.meta,)


class Network:
    def __init__(self, **state):
        vars(self).update(state)


def persistent(tensors, settings, source=""):
    nested = settings.get("synthesis_kwargs")
    clamp = settings.get("conv_clamp", 256) if nested is None else nested.get("conv_clamp")
    children = dict.fromkeys(key.partition(".")[0] for key in tensors if "." in key)
    own = {
        k: torch.nn.Parameter(v, requires_grad=False) for k, v in tensors.items() if "." not in k
    }
    state = {
        "_init_kwargs": settings,
        "_parameters": OrderedDict(own),
        "_buffers": OrderedDict(absent=None),
        "_modules": OrderedDict(
            (child, persistent(below(tensors, f"{child}."), settings, source)) for child in children
        ),
        "conv_clamp": clamp,
    }
    return Persistent(state, source)


def tensorflow_network(tensors, settings):
    def network(variables, **components):
        arrays = [(name, value.numpy()[()]) for name, value in variables.items()]
        return Network(version=4, static_kwargs=settings, components=components, variables=arrays)

    parts = {name: network(below(tensors, f"{name}/")) for name in ("mapping", "synthesis")}
    return network({key: value for key, value in tensors.items() if "/" not in key}, **parts)


def below(tensors, prefix):
    return {key.removeprefix(prefix): v for key, v in tensors.items() if key.startswith(prefix)}


def dump(content, path):
    path.write_bytes(pickle.dumps(content, protocol=4))
