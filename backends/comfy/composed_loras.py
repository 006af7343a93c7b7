"""Run each entry of a conditioning with its own LoRAs, in whatever batches the host makes.

The LoRAs travel among an entry's model inputs. For a step they are replaced by a number, which the
host, and any patch that tiles the batch, repeats and joins as it does the text.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple
from uuid import uuid5

import comfy.model_management
import torch
from comfy.conds import CONDRegular
from comfy.model_patcher import ModelPatcher
from comfy.patcher_extension import WrappersMP
from comfy.samplers import CFGGuider, encode_model_conds
from torch import Tensor

from ...kernels.diffusion.lora import Factors, Lora
from ...kernels.errors import UserError
from ..lora_hooks import LoraHooks
from .hook_carrier import Entry, Unhooked
from .lora_layers import denoiser_layers

LORAS = "concept_loras"  # among an entry's `model_conds`
MOST_OF_FREE_MEMORY = 0.25  # a larger LoRA comes to the device one layer at a time
TEXT, POOLED = "c_crossattn", ("y", "clip_text_pooled")  # the model inputs that a prompt becomes


class Reencoded(NamedTuple):
    """The negative prompt's encoding, and what a LoRA's text-encoder layers make of it."""

    plain: Tensor
    adapted: Entry  # its `cross_attn` and `pooled_output`


@dataclass(frozen=True, eq=False)
class PromptLoras(Unhooked):
    """What is left to do of a prompt's LoRAs once its text is encoded."""

    denoiser: Mapping[Lora, Lora]  # each LoRA's layers in the denoiser
    negatives: Sequence[Reencoded] = ()


class Inseparable(Tensor):
    """An encoding that may not be taken from its conditioning, as the LoRAs would stay behind.

    Conditioning Concat appends its `conditioning_from` to another, and Average cuts it to length.
    """

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        appended = func is torch.cat and args and not isinstance(args[0][0], cls)
        cut = func is Tensor.__getitem__ and isinstance(args[1], tuple)
        if appended or cut:
            raise UserError(
                "This node would take the Concept AND Composer's text and leave out its LoRAs. "
                "Wire the composer to `conditioning_to`, or write all the text in its prompt."
            )
        return super().__torch_function__(func, types, args, kwargs)


def loras_of(entry: Entry) -> PromptLoras | None:
    return entry["model_conds"].get(LORAS)


def without_loras(entry: Entry) -> Entry:
    return entry | {"model_conds": {k: v for k, v in entry["model_conds"].items() if k != LORAS}}


class RowLoras(ExitStack):
    """For one sampling. Its hooks leave the model when the context ends."""

    def __init__(self, guider: CFGGuider, noise: Tensor) -> None:
        super().__init__()
        self._guider, self._noise = guider, noise
        self._model, self._options = guider.model_patcher, guider.model_options
        self._needed = any(map(loras_of, chain(*guider.conds.values())))
        self._numbers: dict[tuple[PromptLoras | None, ...], int] = {}
        self._texts: dict[tuple[CONDRegular, int], Entry] = {}
        self._on_device: dict[tuple[Lora, torch.device], Lora] = {}
        self._hooks: dict[ModelPatcher, LoraHooks] = {}
        if self._needed:  # a compiled model would pass over the hooks
            wrappers = self._options["transformer_options"].get("wrappers", {})
            wrappers.get(WrappersMP.APPLY_MODEL, {}).pop("torch.compile", None)

    def numbered(self, entry: Entry, added: PromptLoras | None = None) -> Entry:
        """The entry for a step. A negative's may get the LoRAs of a term `added` to its own."""
        if not self._needed:
            return entry
        number = self._numbers.setdefault((loras_of(entry), added), len(self._numbers))
        inputs = entry["model_conds"] | {LORAS: CONDRegular(torch.tensor([number]))}
        if TEXT in inputs and (added or loras_of(entry)):
            if (key := (inputs[TEXT], number)) not in self._texts:
                self._texts[key] = self._text_inputs(entry, number, added)
            inputs |= self._texts[key]
        if added is None:
            return entry | {"model_conds": inputs}
        # Patches such as EasyCache keep a pass's earlier results under its `uuid`.
        return entry | {"model_conds": inputs, "uuid": uuid5(entry["uuid"], str(number))}

    def around(self, model: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """The host's `apply_model`, for a batch of numbered entries."""

        def apply(x: Tensor, sigma: Tensor, **inputs: Any) -> Tensor:
            with self.applying(inputs.pop(LORAS, None), x.device):
                return model(x, sigma, **inputs)

        return apply

    @contextmanager
    def applying(self, numbers: Tensor | None, device: torch.device) -> Iterator[None]:
        if numbers is None:
            yield
            return
        model = self._options.get("multigpu_clones", {}).get(device, self._model)
        if model not in self._hooks:
            self._hooks[model] = self.enter_context(LoraHooks(partial(denoiser_layers, model)))
        known = list(self._numbers)
        with self._hooks[model].applying([self._row(known[n], device) for n in numbers.tolist()]):
            yield

    def _row(self, prompts: Sequence[PromptLoras | None], device: torch.device) -> list[Lora]:
        """A LoRA that both prompts name counts once."""
        own = {lora: part for each in prompts if each for lora, part in each.denoiser.items()}
        for lora, part in own.items():
            if (lora, device) not in self._on_device:
                self._on_device[lora, device] = _moved(part, device)
        return [self._on_device[lora, device] for lora in own]

    def _text_inputs(self, entry: Entry, number: int, added: PromptLoras | None) -> Entry:
        """The model's inputs for the entry's text, made again under its LoRAs.

        Anima runs layers of its denoiser for that. The composer's own negative also gets the
        encoding that the `added` LoRAs give it.
        """
        # The host's copy of an entry for another's area has its inputs, but not its encoding.
        text, known = entry["model_conds"][TEXT], chain(*self._guider.conds.values())
        source = next((each for each in known if each["model_conds"].get(TEXT) is text), entry)
        negatives = added.negatives if added else ()
        encoding = source["cross_attn"]
        own = next(
            (n.adapted for n in negatives if torch.equal(n.plain.to(encoding), encoding)), {}
        )
        device, side = self._model.load_device, "negative" if added else "positive"
        noise, convert = self._noise.to(device), self._model.model.extra_conds
        with self.applying(torch.tensor([number]), device):
            (made,) = encode_model_conds(
                convert, [source | own], noise, device, side, latent_image=noise
            )
        changed = (TEXT, *POOLED) if own else (TEXT,)
        return {key: each for key, each in made["model_conds"].items() if key in changed}


def _moved(lora: Lora, device: torch.device) -> Lora:
    size = sum(each.nbytes for factors in lora.layers.values() for each in factors)
    if size > MOST_OF_FREE_MEMORY * comfy.model_management.get_free_memory(device):
        return lora
    layers = lora.layers.items()
    return Lora({name: Factors(*(each.to(device) for each in own)) for name, own in layers})
