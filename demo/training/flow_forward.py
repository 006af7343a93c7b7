"""What the host's Z-Image transformer computes, in a fraction of its time on a CPU.

A caption is refined once for all the pictures that share it, and the last block's queries are
the picture's tokens alone.
"""

from typing import Any

import torch
from torch import Tensor


def velocity(network: Any, noisy: Tensor, time: Tensor, context: Tensor) -> Tensor:
    """For latents [B, C, H, W]. Each of the captions [N, L, D] serves B / N of them in a row.

    The captions come padded with zeros, to the length to which the host would pad each.
    """
    count, _, height, width = noisy.shape
    patches = noisy.unflatten(2, (-1, 2)).unflatten(4, (-1, 2)).permute(0, 2, 4, 3, 5, 1)
    words, area = context.shape[1], height * width // 4
    picture = network.x_embedder(patches.flatten(3).flatten(1, 2))
    padding = network.x_pad_token.to(picture).expand(count, -area % network.pad_tokens_multiple, -1)
    picture = torch.cat([picture, padding], dim=1)
    text = network.cap_embedder(context).where(context.any(2, True), network.cap_pad_token)

    places = torch.zeros(words + picture.shape[1], 3)
    places[:words, 0] = torch.arange(words) + 1
    axes = torch.tensor([words + 1]), torch.arange(height // 2), torch.arange(width // 2)
    places[words : words + area] = torch.cartesian_prod(*axes)
    rotations = network.rope_embedder(places[None])[0, 0]
    turns = torch.complex(rotations[..., 0, 0], rotations[..., 1, 0])[:, None]

    moment = network.t_embedder((1 - time) * network.time_scale, dtype=noisy.dtype)
    for block in network.context_refiner:
        text = _block(block, text.to(picture), turns[:words], None)
    for block in network.noise_refiner:
        picture = _block(block, picture, turns[words:], moment)
    tokens = torch.cat([text.repeat_interleave(count // len(text), dim=0), picture], dim=1)
    for block in network.layers:
        tokens = _block(block, tokens, turns, moment, words if block is network.layers[-1] else 0)
    predicted = network.final_layer(tokens[:, :area], moment).view(patches.shape)
    return -predicted.permute(0, 5, 1, 3, 2, 4).reshape(noisy.shape)


def _block(block: Any, x: Tensor, turns: Tensor, moment: Tensor | None, first: int = 0) -> Tensor:
    """Tokens [B, L, D] to those from `first` on."""
    norms = block.attention_norm1, block.attention_norm2, block.ffn_norm1, block.ffn_norm2
    gains = [norm.weight for norm in norms]
    if moment is not None:
        a, b, c, d = block.adaLN_modulation(moment)[:, None].chunk(4, dim=2)
        gains = [g * f for g, f in zip(gains, (1 + a, b.tanh(), 1 + c, d.tanh()), strict=True)]
    gains, attention = [gain.to(x) for gain in gains], block.attention
    heads = attention.qkv(_unit(x) * gains[0]).unflatten(2, (3, attention.n_local_heads, -1))
    q, k, v = heads.unbind(2)
    q_gain = attention.q_norm.weight * attention.head_dim**-0.5
    q = _turned(_unit(q[:, first:]) * q_gain.to(x), turns[first:])
    k = _turned(_unit(k) * attention.k_norm.weight.to(x), turns)
    # On so few tokens the fused kernel's backward pass takes as long as all the rest.
    mixed = (q.transpose(1, 2) @ k.permute(0, 2, 3, 1)).softmax(3) @ v.transpose(1, 2)
    x = x[:, first:] + _unit(attention.out(mixed.transpose(1, 2).flatten(2))) * gains[1]
    return x + _unit(block.feed_forward(_unit(x) * gains[2])) * gains[3]


def _unit(x: Tensor) -> Tensor:
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return x * (length.square() / x.shape[-1] + 1e-5).rsqrt()


def _turned(x: Tensor, turns: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)
