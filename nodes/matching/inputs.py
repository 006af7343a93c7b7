"""The sockets and widgets that several matching nodes share."""

from typing import get_args

from comfy_api.latest import io

from ...kernels.matching.generator import Style
from ...kernels.matching.search import DESCENTS, MatchSettings
from ...kernels.matching.similarity import KERNELS
from ...kernels.matching.spaces import SpaceName
from .. import sockets

CATEGORY = f"{sockets.CATEGORY}/GAN"

Gan = io.Custom("KMM_GAN")  # a Managed[Generator]
StyleGanLatent = io.Custom("STYLEGAN_LATENT")  # ComfyUI-StyleGan's socket: W+ [n, layers, W]
GanLatents = io.Custom("KMM_LATENTS")  # a Latents


def style_inputs() -> list[io.Input]:
    return [
        io.Int.Input(
            "label",
            default=Style.label,
            min=0,
            max=1_000_000,
            optional=True,
            tooltip="The class to draw, counted from 0, for a GAN that has classes.",
        ),
        io.Float.Input(
            "truncation",
            default=Style.truncation,
            min=0,
            max=2,
            step=0.05,
            optional=True,
            tooltip="StyleGAN only. Lower is cleaner and more average; 1 is the full variety.",
        ),
    ]


def problem_inputs(images: str) -> list[io.Input]:
    return [
        Gan.Input("gan", tooltip="From Load GAN."),
        sockets.Features.Input(
            "features",
            tooltip="What to take from the pictures. To find the same picture, use an early layer "
            "with a grid, and pixels as features_2.",
        ),
        io.Image.Input("images", tooltip=images),
    ]


def weights_input() -> io.Input:
    return io.String.Input(
        "weights",
        default="",
        tooltip="One number for each picture, in their order, such as 1 2 1. Empty means equal.",
    )


def names_input() -> io.Input:
    return io.String.Input(
        "names",
        optional=True,
        force_input=True,
        tooltip="One for each picture, for the sheet and the summary.",
    )


def search_inputs() -> list[io.Input]:
    """After `steps` and `seed`, all are optional. `solve` takes them by these names."""
    return [
        io.Int.Input(
            "steps",
            default=MatchSettings.steps,
            min=0,
            max=100_000,
            tooltip=f"0 stops on convergence, after {DESCENTS['fast'].most_steps} at the most. "
            f"With the paper's method, 0 takes its {DESCENTS['paper'].most_steps:,}.",
        ),
        sockets.seed_input("Another seed gives other pictures, and draws a new pool first."),
        *(
            sockets.Features.Input(
                name, optional=True, tooltip="One more extractor to match at the same time."
            )
            for name in ("features_2", "features_3")
        ),
        io.String.Input(
            "feature_weights",
            default="",
            optional=True,
            tooltip="One number for each extractor that is wired. Empty means equal.",
        ),
        io.Combo.Input(
            "method",
            options=list(DESCENTS),
            default=MatchSettings.method,
            optional=True,
            tooltip="fast starts from the best of a pool, tries others if the match is poor, and "
            "limits drift. paper is plain Adam from random latents.",
        ),
        io.Combo.Input(
            "kernel",
            options=list(KERNELS),
            default=MatchSettings.kernel,
            optional=True,
            tooltip="linear matches only the mean of the features. The others also match variety.",
        ),
        io.Float.Input(
            "width",
            default=MatchSettings.width,
            min=0.05,
            max=20,
            step=0.05,
            optional=True,
            tooltip="The kernel's width, in median distances from the inputs to random samples. "
            "Narrow picks single inputs; wide blends them.",
        ),
        *style_inputs(),
        io.Combo.Input(
            "space",
            options=list(get_args(SpaceName)),
            default=MatchSettings.space,
            optional=True,
            tooltip="StyleGAN only. Z is the most natural, and W+ matches most closely.",
        ),
        io.Float.Input(
            "max_drift",
            default=MatchSettings.max_drift,
            min=0.1,
            max=3.5,
            step=0.05,
            optional=True,
            tooltip="How long a latent may grow, where a random one is 1. More matches more "
            "closely and looks less natural. The paper's method ignores it.",
        ),
        io.Int.Input(
            "pool",
            default=MatchSettings.pool,
            min=2,
            max=4096,
            optional=True,
            tooltip="Random samples to start from and to set the width by. They are kept "
            "between runs.",
        ),
        io.Float.Input(
            "memory_gb",
            default=MatchSettings.memory / 2**30,
            min=0,
            max=128,
            step=0.5,
            optional=True,
            tooltip="Room for the pictures that are optimised together. More is faster on a GPU; "
            "one picture is always taken.",
        ),
    ]
