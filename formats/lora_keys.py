"""The keys of LoRA files: how trainers spell them, and which model they tell of."""

import re
from collections.abc import Collection, Mapping

from ..kernels.diffusion.backend import Family
from ..kernels.diffusion.lora import Factors

# kohya's and LyCORIS', peft's, and three from older releases of diffusers.
PART = re.compile(
    r"(?P<layer>.+?)(?:\.(?P<alpha>alpha)|"
    r"(?:\.lora_|[._]lora\.|\.lora_linear_layer\.)(?P<part>down|mid|up|A|B)(?:\.default)?\.weight)"
)
PEFT_PARTS = {"A": "down", "B": "up"}
OTHER_KINDS = {
    "a LoHa": ".hada_",
    "a LoKr": ".lokr_",
    "a DoRA": ".dora_scale|.lora_magnitude_vector",
    "an OFT": ".oft_",
    "a LoRA that also changes whole weights": ".diff|.w_norm|.b_norm|.set_weight|.lora_B.bias",
}
MARKS = re.compile(  # of a LoRA of any kind, in a key
    r"lora_(unet|te\d?)_|[._]lora[._](down|up|A|B|linear_layer)\b|\.(hada_|lokr_|oft_|diff\b)"
)
NETWORKS = {
    "lora_unet_|lycoris_|unet_|diffusion_model_": "unet",
    "lora_te2_|text_encoder_2_|text_encoders_clip_g_transformer_": "te2",
    "lora_te1?_|text_encoder_|text_encoders_clip_[lh]_transformer_": "te",
}
PATHS = {
    "unet": r"(down|up|input|output)_blocks_\d|mid(dle)?_block_|conv_(in|out)$|out_2$"
    r"|time_embed(ding)?_|label_emb_|add_embedding_",
    "te": r"text_model_encoder_layers_\d|text_projection$",
}
UNET_BLOCK = re.compile(r"(down|up|input|output)_blocks|mid(dle)?_block")
TEXT_ENCODER = re.compile(r"lora_te|text_encoder")
ONLY_IN_SDXL = re.compile(r"^lora_te2_|transformer_blocks_[1-9]|label_emb|add_embedding")
READS_TEXT = re.compile(r"attn2_to_[kv]$|self_attn_\w+$|mlp_fc1$")
FAMILY_BY_WIDTH: Mapping[int, Family] = {768: "SD1", 1024: "SD2", 2048: "SDXL"}


def layer_and_part(key: str) -> tuple[str, str] | None:
    """The part is `down`, `mid`, `up` or `alpha`."""
    if not (found := PART.fullmatch(key)):
        return None
    part = found["alpha"] or found["part"]
    return found["layer"], PEFT_PARTS.get(part, part)


def other_kind(key: str) -> str | None:
    marks = ((kind, mark) for kind, some in OTHER_KINDS.items() for mark in some.split("|"))
    return next((kind for kind, mark in marks if mark in key), None)


def kohya_name(layer: str) -> str | None:
    """None if SD1, SD2 and SDXL have no such layer. A first text encoder's has `lora_te_`."""
    # diffusers once kept attention's LoRAs in its processor, and named them a little differently.
    layer = re.sub(r"\.to_out$", ".to_out.0", layer.replace(".processor.", "."))
    layer = re.sub(r"(?<=\.self_attn\.)to_([qkv]|out)(\.0)?$", r"\1_proj", layer)
    path = layer.replace("base_model.model.", "").replace(".", "_")
    network = "te" if path.startswith(("text_model_", "encoder_layers_")) else "unet"
    for prefix, named in NETWORKS.items():
        if found := re.match(prefix, path):
            network, path = named, path[found.end() :]
            break
    path = re.sub("^encoder_layers_", "text_model_encoder_layers_", path)
    return f"lora_{network}_{path}" if re.match(PATHS[network.rstrip("2")], path) else None


def is_for_transformer(layers: Collection[str]) -> bool:
    return not any(map(UNET_BLOCK.search, layers)) and not all(map(kohya_name, layers))


def flow_name(layer: str) -> str | None:
    """As it is spelt, for the host to look up. None if it is of a text encoder other than CLIP."""
    return kohya_name(layer) if TEXT_ENCODER.match(layer) else layer


def in_family(name: str, family: Family) -> str:
    return name.replace("lora_te_", "lora_te1_") if family == "SDXL" else name


def family_of(layers: Mapping[str, Factors], stated: Family | None) -> Family:
    """Names and shapes come before the metadata, which merging tools often leave wrong."""
    if any(map(ONLY_IN_SDXL.search, layers)):
        return "SDXL"
    widths = {name: each.down.shape[1] for name, each in layers.items() if READS_TEXT.search(name)}
    for name in sorted(widths, key=lambda name: name.startswith("lora_te")):
        shared_with_sdxl = name.startswith("lora_te") and stated == "SDXL"
        if widths[name] in FAMILY_BY_WIDTH and not shared_with_sdxl:
            return FAMILY_BY_WIDTH[widths[name]]
    return stated or "SD1"
