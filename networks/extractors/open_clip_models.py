"""CLIP models through open_clip (Ilharco et al., 2021). They read pictures and text."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...kernels.concepts.concept import Role
from ...kernels.errors import UserError, needs
from ...kernels.features import TextReader, map_at
from ...kernels.progress import Observer, Progress, unobserved
from .in_place import WeightsInPlace
from .source import Source, cached, check_connection
from .words import LOOKS, nouns

PREFIX = "open_clip/"
CONFIG, WEIGHTS = "open_clip_config.json", "open_clip_model.safetensors"
PAPER_THRESHOLDS = {f"{PREFIX}ViT-B-32{gelu}/openai": 0.3 for gelu in ("", "-quickgelu")}
TEXTS_AT_ONCE = 64


def local_models(roots: Sequence[Path]) -> dict[str, Path]:
    """Folders in open_clip's own layout, by the extractor's name. The first root wins."""
    configs = [config for root in reversed(roots) for config in sorted(root.glob(f"*/{CONFIG}"))]
    return {PREFIX + config.parent.name: config.parent for config in configs}


class OpenClip(TextReader):
    """`open_clip/MODEL/TAG` or `open_clip/FOLDER`. Its features are unit vectors."""

    def __init__(self, source: Source, weights: Path | None = None) -> None:
        with needs("open-clip-torch", source.name):
            import open_clip

        super().__init__()
        self.name = source.name
        if folder := local_models(source.roots).get(self.name):
            self.model, self.tokenizer = _from_folder(source, folder)
        else:
            self.model, self.tokenizer = _published(source, weights)
            self.threshold = None if weights else PAPER_THRESHOLDS.get(self.name)
        if folder and weights:
            with source.reading(weights):
                open_clip.load_checkpoint(self.model, str(weights), weights_only=True)
        settings = open_clip.get_model_preprocess_cfg(self.model)
        self.size = int(torch.tensor(settings["size"]).max())
        self.mean, self.std = settings["mean"], settings["std"]

    def forward(self, pictures: Tensor) -> Tensor:
        return self.model.encode_image(self.prepared(pictures), normalize=True)

    def patches(self, pictures: Tensor, depth: float = 1.0) -> Tensor:
        prepared = self.prepared(pictures)
        found = self.model.visual.forward_intermediates(prepared, intermediates_only=True)
        return map_at(found["image_intermediates"], depth)

    @torch.no_grad()
    def encode_texts(self, texts: Sequence[str], observe: Observer = unobserved) -> Tensor:
        """In the order of the alphabet, so that those which begin alike go together."""
        new, known = sorted(set(texts)), dict[str, Tensor]()
        for start in range(0, len(new), TEXTS_AT_ONCE):
            observe(Progress("Reading the words", start, len(new)))
            chunk = new[start : start + TEXTS_AT_ONCE]
            vectors = self._encode_tokens(self.tokenizer(chunk))
            known.update(zip(chunk, F.normalize(vectors.float()).cpu(), strict=True))
        observe(Progress("Reading the words", len(new), len(new)))
        return torch.stack([known[text] for text in texts])

    def vocabulary(self, role: Role) -> Sequence[str]:
        return LOOKS if role == "look" else nouns()

    def _encode_tokens(self, tokens: Tensor) -> Tensor:
        """In a causal encoder, texts share the work on a common beginning, and padding needs none.

        So they go through as one sequence, with a place for each different beginning, which
        attends to its own beginnings only. A text is read at its end token.
        """
        model, device = self.model, next(self.parameters()).device
        if getattr(model, "attn_mask", None) is None or model.text_pool_type != "argmax":
            return model.encode_text(tokens.to(device))
        texts = [tuple(row[: row.argmax() + 1].tolist()) for row in tokens]
        starts = list(dict.fromkeys(start for text in texts for start in _beginnings(text)))
        place = {start: index for index, start in enumerate(starts)}
        mask = torch.full((len(starts), len(starts)), -torch.inf)
        for index, start in enumerate(starts):
            mask[index, [place[earlier] for earlier in _beginnings(start)]] = 0
        last, positions = torch.tensor([(s[-1], len(s) - 1) for s in starts], device=device).T
        states = model.token_embedding(last) + model.positional_embedding[positions]
        states = model.transformer(states[None], attn_mask=mask.to(device))[0]
        ends, project = model.ln_final(states[[place[t] for t in texts]]), model.text_projection
        if isinstance(project, Tensor):
            return ends @ project
        return project(ends) if project else ends


def _beginnings(text: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [text[:end] for end in range(1, len(text) + 1)]


def needs_download(source: Source) -> bool:
    """Whether loading it would ask the network for its weights."""
    if source.name in local_models(source.roots) or source.by_hand():
        return False
    return cached(*_address(_registered(source)[1])) is None


def _registered(source: Source) -> tuple[str, dict[str, Any]]:
    """The architecture, and what open_clip knows of the weights."""
    with needs("open-clip-torch", source.name):
        import open_clip

    architecture, _, tag = source.name.removeprefix(PREFIX).partition("/")
    # Only registered names, because open_clip would also take a path or any repository.
    if (architecture, tag) not in open_clip.list_pretrained():
        tags = open_clip.list_pretrained_tags_by_model(architecture)
        raise UserError(
            f"open_clip has no model '{architecture}' with the tag '{tag}'. "
            + (f"Its tags are {', '.join(tags)}." if tags else "See open_clip.list_pretrained().")
        )
    return architecture, open_clip.get_pretrained_cfg(architecture, tag)


def _address(config: dict[str, Any]) -> tuple[str, str]:
    repository, _, file_name = config["hf_hub"].rpartition("/")
    return repository, file_name or WEIGHTS


def _published(source: Source, weights: Path | None) -> tuple[Any, Any]:
    import open_clip

    architecture, config = _registered(source)
    repository, file_name = _address(config)
    if (file := weights or source.by_hand() or cached(repository, file_name)) is None:
        with source.downloading(repository or config["url"], file_name):
            check_connection(repository, file_name)
            file = Path(open_clip.download_pretrained(config))
    tokenizer = _tokenizer(source, architecture)
    # A user's own weights are copied, as a trainer may write that file again.
    with source.reading(file), nullcontext() if weights else WeightsInPlace():
        model = open_clip.create_model(
            architecture,
            str(file),
            force_quick_gelu=config.get("quick_gelu", False),
            force_preprocess_cfg={key: config[key] for key in ("mean", "std")},
            weights_only=True,
        )
    return model, tokenizer


def _from_folder(source: Source, folder: Path) -> tuple[Any, Any]:
    import open_clip

    location = f"local-dir:{folder}"
    with source.reading(folder):
        if "trust_remote_code" in repr(open_clip.get_model_config(location)):
            raise ValueError("Its configuration asks to run code.")
        # Without `require_pretrained`, a folder that lacks its weights gives a random network.
        model = open_clip.create_model(location, require_pretrained=True, weights_only=True)
    return model, _tokenizer(source, location, folder)


def _tokenizer(source: Source, model: str, folder: Path | None = None) -> Any:
    """CLIP's comes with open_clip. Others, such as SigLIP's, are files apart from the weights."""
    import open_clip

    try:
        return open_clip.get_tokenizer(model)
    except Exception as error:  # the hub's clients and transformers raise many kinds
        origin = open_clip.get_model_config(model)["text_cfg"].get("hf_tokenizer_name", model)
        remedy = (
            f"Put them in {folder}."
            if folder
            else f"Go online once, or put them with the model's {CONFIG} and {WEIGHTS} in a folder "
            f"of {source.folder}, and choose that as the extractor."
        )
        raise UserError(
            f"Could not load the tokenizer of {source.name} ({type(error).__name__}). It needs "
            f"the tokenizer files of '{origin}' on Hugging Face. {remedy}"
        ) from error
