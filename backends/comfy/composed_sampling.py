"""Make the host's sampler sum the terms of a composed prompt, which it would otherwise average.

A hook on the conditioning wraps the host's batched model call. Each term is predicted on its own in
that one call, and the composed result goes back in the positive's place. Guidance and whatever
patches it then run as for any prompt.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

import torch
from comfy.patcher_extension import WrapperExecutor, WrappersMP, add_wrapper
from comfy.samplers import CFGGuider, get_area_and_mult
from torch import Tensor

from ...kernels.concepts.composition.terms import ALL_STEPS, Term, compose
from ...kernels.errors import UserError
from .hook_carrier import without_carriers

Entry = dict[str, Any]  # one item of a conditioning, as the sampler holds it

# Our keys in an entry: the Term that it encodes, or what else it is.
TERM, BASE, NEGATIVE = "concept_term", "concept_base", "concept_negative"
NEGATIVE_LABEL = 1  # in the host's `cond_or_uncond`
LIMITS = {"area", "mask", "timestep_start", "timestep_end"}  # keys that the host's nodes set


def sample_composed(executor: WrapperExecutor, *args: Any, **kwargs: Any) -> Tensor:
    """Runs around a whole sampling, whose conditioning and options are its own copies."""
    guider = executor.class_obj
    for name, entries in guider.conds.items():
        parts = _parts(without_carriers(entries))
        guider.conds[name] = [entry for part in parts for entry in _prepared(part)]
    for entry in guider.conds.get("negative", []):
        if _is_composed(entry):
            raise UserError(
                "The Concept AND Composer's `positive` is wired to the sampler's negative. Wire it "
                "to the positive, and give the terms that you do not want a negative weight."
            )
        entry[NEGATIVE] = True
    wrapper = partial(_predict, guider)
    add_wrapper(WrappersMP.CALC_COND_BATCH, wrapper, guider.model_options, is_model_options=True)
    return executor(*args, **kwargs)


def _is_composed(entry: Entry) -> bool:
    return TERM in entry or BASE in entry


def _parts(entries: list[Entry]) -> Iterator[list[Entry]]:
    """What Conditioning Combine put together: whole compositions, and single ordinary entries."""
    part: list[Entry] = []
    for entry in entries:
        if part and TERM not in part[-1] and not (BASE in part[-1] and BASE in entry):
            yield part
            part = []
        part.append(entry)
    if part:
        yield part


def _prepared(part: list[Entry]) -> list[Entry]:
    base = [entry for entry in part if BASE in entry]
    if base and not any(entry["cross_attn"].any() for entry in part):
        # After Zero Out all the terms are the same, so one pass stands for them.
        return [{key: value for key, value in entry.items() if key != BASE} for entry in base]
    return part


@dataclass
class _Batch:
    """The conditionings for one model call. The host predicts each in its own slot."""

    slots: list[list[Entry] | None] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)  # the slot that each stands in for

    def add(self, entries: list[Entry] | None, label: int) -> int:
        self.slots.append(entries)
        self.labels.append(label)
        return len(self.slots) - 1

    def add_part(self, entries: list[Entry], label: int) -> int:
        """`_blend` fills the gaps with "default" entries, so the host must not."""
        return self.add([{k: v for k, v in e.items() if k != "default"} for e in entries], label)

    def apply(self, wrapper: Callable[..., Tensor] | None, model: Any, call: Entry) -> Tensor:
        """Patches such as IP-Adapter's tell positive from negative by slot, and know no others."""
        labels = [self.labels[slot] for slot in call["cond_or_uncond"]]
        call["c"]["transformer_options"]["cond_or_uncond"] = labels
        if wrapper is not None:
            return wrapper(model, call | {"cond_or_uncond": labels})
        return model(call["input"], call["timestep"], **call["c"])


@dataclass(frozen=True)
class _Planned:
    """A part's slots in the batch. An ordinary entry is a base without terms."""

    base: int
    terms: dict[Term, int]
    coverage: Tensor
    fills_gaps: bool

    def prediction(self, outputs: list[Tensor]) -> Tensor:
        base, inside = outputs[self.base], self.coverage != 0
        terms = [torch.where(inside, outputs[slot], base) for slot in self.terms.values()]
        return compose(base, list(self.terms), terms)


def _predict(
    guider: CFGGuider,
    executor: WrapperExecutor,
    model: Any,
    conds: list[list[Entry] | None],
    x: Tensor,
    sigma: Tensor,
    options: dict[str, Any],
) -> list[Tensor]:
    """As the host's `calc_cond_batch`: a denoised latent for each conditioning."""
    batch, composed, negative = _Batch(), {}, None
    for label, entries in enumerate(conds):
        if entries and NEGATIVE in entries[0]:
            negative = label
        elif entries and any(map(_is_composed, entries)):
            # The host copies the negative's areas into the positive, with only its first term.
            composed[label] = [entry for entry in entries if NEGATIVE not in entry]
        batch.add(None if label in composed else entries, label)
    if composed and negative is None and guider.conds.get("negative"):
        negative = batch.add(guider.conds["negative"], NEGATIVE_LABEL)  # left out at cfg 1

    def plan(part: list[Entry], label: int) -> Iterator[_Planned]:
        base = [entry for entry in part if TERM not in entry]
        if (coverage := _coverage(base, x, sigma)) is None:
            return
        terms = {
            term: batch.add_part(list(entries), label)
            for term, entries in groupby(part, lambda entry: entry.get(TERM))
            if term is not None and _is_due(term, model.model_sampling, sigma)
        }
        if BASE not in base[0]:
            slot = batch.add_part(base, label)
        else:
            slot = batch.add_part(base, NEGATIVE_LABEL) if negative is None else negative
        yield _Planned(slot, terms, coverage, "default" in base[0])

    plans = {
        label: [planned for part in _parts(entries) for planned in plan(part, label)]
        for label, entries in composed.items()
    }
    relabelled = partial(batch.apply, options.get("model_function_wrapper"))
    outputs = executor(
        model, batch.slots, x, sigma, options | {"model_function_wrapper": relabelled}
    )
    return [_blend(plans[i], outputs) if plans.get(i) else outputs[i] for i in range(len(conds))]


def _is_due(term: Term, sampling: Any, sigma: Tensor) -> bool:
    """A range leaves out its end, so that one term can take over exactly where another stops."""
    if term.steps == ALL_STEPS:
        return True
    start, end = map(sampling.percent_to_sigma, term.steps)
    return end < float(sigma[0]) <= start


def _coverage(entries: list[Entry], x: Tensor, sigma: Tensor) -> Tensor | None:
    """How strongly the host would weigh these entries at each place. None outside their steps."""
    if len(entries) == 1 and LIMITS.isdisjoint(entries[0]):
        return torch.full_like(x, entries[0].get("strength", 1.0))
    found = [each for entry in entries if (each := get_area_and_mult(entry, x, sigma)) is not None]
    coverage = torch.zeros_like(x)
    for each in found:
        height, width, top, left = each.area or (*x.shape[-2:], 0, 0)
        coverage[..., top : top + height, left : left + width] += each.mult
    return coverage if found else None


def _blend(parts: list[_Planned], outputs: list[Tensor]) -> Tensor:
    """The host's weighted average, in which a whole composition counts as one entry."""
    gaps = torch.ones_like(outputs[0]) - sum(part.coverage for part in parts if not part.fills_gaps)
    total, weights = torch.zeros_like(gaps), torch.full_like(gaps, 1e-37)
    for part in parts:
        weight = gaps.relu() if part.fills_gaps else part.coverage
        total += weight * part.prediction(outputs)
        weights += weight
    return total / weights
