"""Which base models can use each other's concepts."""

from .backend import Family

STABLE_DIFFUSION = ("SD1", "SD2", "SDXL")
# Of another trainer's LoRA, whose file need not say which. Its layers are checked as it is applied.
ANY_FLOW: Family = "a flow model"


def common_family(first: Family, second: Family) -> Family | None:
    """What concepts of both would run on, if anything."""
    for vague, other in ((first, second), (second, first)):
        if vague == ANY_FLOW and other not in STABLE_DIFFUSION:
            return other
    return first if first == second else None
