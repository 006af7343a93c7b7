"""Refuse an `embedding:name` that the host would leave out of a prompt without a word."""

from comfy.sd import CLIP
from comfy.sd1_clip import SDTokenizer, load_embed
from torch import Tensor

from ...kernels.errors import UserError


def check_embedding(clip: CLIP, name: str) -> None:
    for key, tokenizer in _readers(clip).items():
        encoder = getattr(clip.cond_stage_model, key, None)
        if encoder is None or tokenizer.embedding_directory is None:
            raise UserError(
                f"ComfyUI reads no embeddings for this text encoder, so not embedding:{name}. "
                "Use a LoRA that was made for this model."
            )
        folders, size = tokenizer.embedding_directory, tokenizer.embedding_size
        try:
            vectors = load_embed(name, folders, size, tokenizer.embedding_key)
        except Exception as error:  # the host takes a file's layout on trust
            raise UserError(f"ComfyUI cannot read embedding:{name} ({error}).") from error
        if not isinstance(vectors, Tensor):
            raise UserError(
                f"embedding:{name} is not in models/embeddings, or ComfyUI cannot read its file. "
                "A name ends at a space."
            )
        width = encoder.transformer.get_input_embeddings().embedding_dim
        if vectors.shape[-1:] != (width,):
            raise UserError(
                f"ComfyUI would leave out embedding:{name}: it is not {width} wide, as this text "
                "encoder is. Use one that was made for this model."
            )


def _readers(clip: CLIP) -> dict[str, SDTokenizer]:
    """The tokenizers that must read it. Beside a CLIP, as in Flux.1, T5 may pass it over."""
    held = {key: own for key, own in vars(clip.tokenizer).items() if isinstance(own, SDTokenizer)}
    loaded = dict(clip.cond_stage_model.named_children())
    return {key: held[key] for key in held if key.startswith("clip_") and key in loaded} or held
