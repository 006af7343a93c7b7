"""What LoRA files call a model's layers.

kohya's trainer joins a layer's path with underscores. Its UNet is diffusers' for SD1 and SD2, and
the original one for SDXL, so that spelling comes first. Other trainers use either for any family.
"""

from collections.abc import Iterable, Iterator, Mapping

from torch import nn


def weighted_layers(network: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Its linear and convolution layers, by their paths without torch.compile's or peft's parts."""
    for path, layer in network.named_modules():
        weighted = isinstance(layer, nn.Conv2d) or hasattr(layer, "in_features")
        if weighted and not hasattr(layer, "base_layer") and ".lora_" not in path:
            yield path.replace("_orig_mod.", "").removesuffix(".base_layer"), layer


def unet_names(layers: Iterable[tuple[str, str, nn.Module]], sdxl: bool) -> dict[str, nn.Module]:
    """Each layer comes with its path in diffusers and its path in the original UNet."""
    by_paths = {
        (original, diffusers) if sdxl else (diffusers, original): layer
        for diffusers, original, layer in layers
    }
    return {
        layer_name("unet", path): by_paths[paths] for paths in sorted(by_paths) for path in paths
    }


def text_names(encoders: Mapping[str, nn.Module]) -> dict[str, nn.Module]:
    """Of CLIP's text transformers, by their keys: l, h or g."""
    names: dict[str, nn.Module] = {}
    for key, encoder in encoders.items():
        prefixes = ["te2"] if key == "g" else ["te1", "te"] if "g" in encoders else ["te", "te1"]
        for path, layer in sorted(weighted_layers(encoder), key=lambda each: each[0]):
            if path != "text_projection":  # some releases of transformers have no `text_model`
                path = f"text_model.{path.removeprefix('text_model.')}"
            names |= {layer_name(prefix, path): layer for prefix in prefixes}
    return names


def layer_name(network: str, path: str) -> str:
    return f"lora_{network}_{path.replace('.', '_')}"
