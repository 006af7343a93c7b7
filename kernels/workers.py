"""Processes that share one job, as under `accelerate launch`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor

from .errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    """This process's place in torch.distributed's default group. By default it works alone."""

    rank: int = 0
    count: int = 1

    def share(self, items: int) -> Tensor:
        """The indices that fall to this process. There may be none."""
        return torch.arange(items).tensor_split(self.count)[self.rank]

    def total(self, values: Tensor) -> Tensor:
        """The sum over all processes, in place."""
        if self.count > 1:
            distributed.all_reduce(values)
        return values

    def gathered(self, own: T) -> list[T]:
        """What each process holds, in the order of their ranks."""
        everyones = [own] * self.count
        if self.count > 1:
            distributed.all_gather_object(everyones, own)
        return everyones

    def check_same(self, inputs: object) -> None:
        """Processes that were given different inputs would sum gradients that mean nothing."""
        if self.count > 1 and any(each != inputs for each in self.gathered(inputs)):
            raise UserError("Every machine needs the same pictures, model and options.")

    def on_first(self, work: Callable[[], T]) -> T:
        """Run `work` in the first process only, and give every process its result or refusal."""
        if self.count == 1:
            return work()
        try:
            outcome: list[Any] = [work() if self.rank == 0 else None]
        except UserError as refusal:
            outcome = [refusal]
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], UserError):
            raise outcome[0]
        return outcome[0]


ALONE = Workers()
