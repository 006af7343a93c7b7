"""Read a GAN checkpoint, whatever its file is called, as the blueprint of a generator."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import safe_open

from ...kernels.errors import UserError
from ...kernels.matching.generator import Blueprint
from ...kernels.pickles import check_torch_reads_safely
from ..torch_files import (
    head,
    is_safetensors,
    is_torch_file,
    listing,
    read_torch_file,
    unpacked_size,
)
from .nvidia import from_pickle
from .records import read_records
from .state_dicts import check_keys, from_state_dicts

SUFFIXES = (".bin", ".ckpt", ".pkl", ".pt", ".pth", ".safetensors", ".sft")
SUPPORTED = (
    "DCGAN state dicts, the checkpoints of Mescheder et al., StyleGAN2 (NVIDIA's PyTorch and "
    "TensorFlow pickles, rosinality's checkpoints, safetensors) and StyleGAN3"
)
LARGEST_FILE = 4 * 2**30


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Complete the reason that a file is no generator with its name and the supported formats."""
    try:
        yield
    except UserError as error:
        raise UserError(
            f"Cannot load the GAN '{path.name}': {error}. The supported formats are {SUPPORTED}."
        ) from error


def read_gan(path: Path) -> Blueprint:
    try:
        return _read(path)
    except (UserError, PermissionError):
        raise
    except Exception as error:  # damaged data can make a parser raise anything
        raise UserError(
            "it is damaged, cut short, or holds objects other than weights, which are never run"
        ) from error


def _read(path: Path) -> Blueprint:
    if unpacked_size(path) > LARGEST_FILE:
        raise UserError(f"it holds more than {LARGEST_FILE >> 30} GiB")
    if is_safetensors(path):
        with safe_open(path, "pt") as file:
            settings = json.loads((file.metadata() or {}).get("init_kwargs", "{}"))
            names = file.keys()
            check_keys(" ".join(names))
            return from_state_dicts({name: file.get_tensor(name) for name in names}, settings)
    if is_torch_file(path):
        check_keys(listing(path).decode("latin-1"))
        return from_state_dicts(read_torch_file(path))
    if head(path).startswith(pickle.PROTO):
        check_torch_reads_safely()
        return from_pickle(read_records(path))
    raise UserError("it is not a checkpoint")
