"""Let a conditioning wrap the host's sampler without costing a copy of the model.

A host that pages weights swaps in an unpaged model for a conditioning with a `hooks` entry, or with
a ControlNet whose `get_extra_hooks` lists any, because hooks may patch weights. The hooks that it
registers, though, it takes from the ControlNet's `extra_hooks`. Ours patches no weight, so it
travels there, on an entry of its own that the wrapper takes out before anything is loaded.
"""

from collections.abc import Callable
from copy import copy
from typing import Any, NoReturn

import torch
from comfy.controlnet import ControlBase
from comfy.hooks import HookGroup, TransformerOptionsHook
from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ...kernels.errors import UserError

Entry = dict[str, Any]  # one item of a conditioning, as the sampler holds it

CARRIER = "concept_hook_carrier"


def carrying(wrapper: Callable[..., Tensor]) -> dict[str, Any]:
    """The options of an entry that has the host call `wrapper` around a whole sampling."""
    hook = TransformerOptionsHook({"wrappers": {WrappersMP.OUTER_SAMPLE: {__name__: [wrapper]}}})
    return {CARRIER: True, "control": _Control(hook), "model_conds": {CARRIER: Unhooked()}}


def without_carriers(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if CARRIER not in entry]


class _Control(ControlBase):
    """It steers nothing. Tiling nodes copy every ControlNet and crop its hint, so it has one."""

    def __init__(self, hook: TransformerOptionsHook) -> None:
        super().__init__()
        self.set_cond_hint(torch.zeros(1, 3, 64, 64), strength=0.0)
        self.extra_hooks = HookGroup()
        self.extra_hooks.add(hook)

    def get_extra_hooks(self) -> list[HookGroup]:
        return []

    def copy(self) -> "_Control":
        return copy(self)


class Unhooked:
    """A model input that the wrapper takes out. Without that, the picture would be wrong."""

    def process_cond(self, *_: Any, **__: Any) -> NoReturn:
        raise UserError(
            "The Concept AND Composer's terms cannot be summed here, nor its LoRAs applied: a node "
            "removed the conditioning's ControlNets, one of which does that, or this sampler "
            "ignores hooks. Wire past that node, or use KSampler or SamplerCustomAdvanced."
        )
