"""Where a command that loads no diffusion model computes."""

import torch


def best_device() -> torch.device:
    available = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
    return available or torch.device("cpu")
