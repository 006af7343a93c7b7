"""How many passes fit in the memory there is, found by trials that cannot overfill it.

No plan may count on an error: Windows' drivers page a card's memory out, and the system swaps.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch

from ..system_memory import free_memory
from .live_tensors import Usage

MIB, GIB = 2**20, 2**30
MOST_PASSES = 64  # larger batches are no faster
LARGEST_TENSOR = 4 * GIB - 1  # Metal refuses a larger one, or aborts
HEADROOM = 1.25  # for the allocator's fragments
WORKSPACE = 200 * MIB  # for cuDNN and cuBLAS
FIRST_SIDE = 8  # of the first trial's latent


@dataclass(frozen=True)
class Plan:
    passes: int
    checkpointing: bool = False  # recompute each block's activations for its backward pass
    text_on_cpu: bool = False
    loras_on_cpu: bool = False  # in training; each visits the device for its own micro-batch
    streamed: int = 0  # bytes of the denoiser that come from system memory for every pass

    def smaller(self) -> "Plan | None":
        """What to try after running out of memory."""
        if self.passes > 1:
            return replace(self, passes=self.passes // 2)
        return None if self.checkpointing else replace(self, checkpointing=True)


@dataclass
class Trials:
    """One kind of pass, measured on ever larger latents up to the real one.

    Nothing grows faster than unfused attention, with the fourth power of the side. So each trial
    says how large the next can safely be.
    """

    side: int
    run: Callable[[int, int], Usage]  # given a side, and the most bytes that it can take
    most_in_a_tensor: float = torch.inf  # bytes
    measured: dict[int, Usage] = field(default_factory=dict)

    def reach(self, room: float) -> int:
        """The largest side that was seen to fit in `room` bytes with headroom, or 0."""
        fitted, side, bound = 0, min(FIRST_SIDE, self.side), WORKSPACE
        while fitted < self.side and (peak := self._peak(side, bound)) * HEADROOM <= room:
            allowed = side * (self.most_in_a_tensor / self.measured[side].largest) ** 0.25
            safe = int(side * min(2, (room / peak) ** 0.25))
            following = int(min(self.side, allowed, max(side + 1, safe, *self.measured)))
            if following <= side:
                return side
            fitted, side, bound = side, following, round(peak * (following / side) ** 4)
        return fitted

    def passes(self, room: float) -> int:
        """How many of the real size fit together, which may be none."""
        if self.reach(room) < self.side:
            return 0
        one = self.measured[self.side]
        most = min(MOST_PASSES, room / (HEADROOM * one.peak), LARGEST_TENSOR / one.largest)
        return max(1, int(most))

    def _peak(self, side: int, bound: int) -> float:
        if side not in self.measured:
            try:
                self.measured[side] = self.run(side, bound)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                return torch.inf
        return self.measured[side].peak


def shared_memory(device: torch.device, held: int) -> int:
    """Bytes for a device that computes in system memory, of which we have `held` already."""
    empty_cache(device)
    available = free_memory() + held
    if device.type == "mps" and hasattr(torch.mps, "recommended_max_memory"):  # since torch 2.5
        return min(available, torch.mps.recommended_max_memory())
    return available


def empty_cache(device: torch.device) -> None:
    """An allocator keeps freed blocks until it meets an error, and paging raises none."""
    if device.type in ("cuda", "mps", "xpu"):
        getattr(torch, device.type).empty_cache()


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA's allocator has an error class for it. MPS, the CPU and cuBLAS just say so."""
    signs = (
        "out of memory",
        "can't allocate memory",
        "not enough memory",
        "alloc_failed",
        "invalid buffer size",
    )
    said = any(sign in str(error).lower() for sign in signs)
    return said or isinstance(error, torch.cuda.OutOfMemoryError)
