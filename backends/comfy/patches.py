"""The patches that nodes have put on a model, by names that a user will know them by."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from comfy.model_patcher import ModelPatcher
from torch.utils._pytree import tree_leaves

from ..checking import Removal
from ..patching import name_of, replaced

KINDS = ("patches", "patches_replace", "wrappers")  # of the transformer options that hold code


def removable(backend: Any) -> dict[str, Removal]:
    """Those in a backend's `transformer_options`, each with a way to do without it for a while."""
    places = defaultdict(set)
    for kind in KINDS:
        for place, held in backend.transformer_options.get(kind, {}).items():
            for patch in tree_leaves(held):
                places[name_of(patch)].add(place)
    return {
        f"the patch {name} ({', '.join(sorted(own))})": partial(_without, backend, name)
        for name, own in places.items()
    }


def built_in(patcher: ModelPatcher) -> list[str]:
    """Those that the host builds into the network as it loads it."""
    code = {key for key, patch in patcher.object_patches.items() if callable(patch)}
    wrappers = {name_of(each) for each in tree_leaves(patcher.weight_wrapper_patches)}
    return [
        *(f"the injected patch {key}" for key in patcher.injections),
        *(f"the patch that replaces {key}" for key in sorted(code - {"model_sampling"})),
        *(f"the patch {name} on its weights" for name in sorted(wrappers)),
    ]


@contextmanager
def _without(backend: Any, name: str) -> Iterator[None]:
    def rest(held: Any) -> Any:
        if isinstance(held, dict):
            kept = {key: rest(each) for key, each in held.items()}
            return {key: each for key, each in kept.items() if each is not None}
        if isinstance(held, list):
            return [each for each in held if rest(each) is not None]
        return None if name in map(name_of, tree_leaves(held)) else held

    options = backend.transformer_options
    fewer = {kind: rest(options[kind]) for kind in KINDS if kind in options}
    with replaced(backend, "transformer_options", options | fewer):
        yield
