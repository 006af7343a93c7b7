"""Models with the patches that people put on them."""

import torch


def with_lora(model, clip):
    """One that changes every cross-attention."""
    model, generator = model.clone(), torch.Generator().manual_seed(0)
    weights = {k: v for k, v in model.model.state_dict().items() if "attn2.to_v" in k}
    changes = {k: (0.1 * torch.randn(v.shape, generator=generator),) for k, v in weights.items()}
    assert model.add_patches(changes)
    return model, clip
