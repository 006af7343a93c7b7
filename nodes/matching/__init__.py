"""Nodes that steer a GAN or a diffusion model with a set of pictures."""

from .bridge import ConceptPictures
from .gans import Generate, Interpolate, LoadGAN
from .guidance import Guidance
from .match import LatentMatch, WeightSweep
from .storage import LoadLatents, SaveLatents

NODES: list[type] = [
    Guidance,
    LoadGAN,
    Generate,
    Interpolate,
    LatentMatch,
    WeightSweep,
    ConceptPictures,
    SaveLatents,
    LoadLatents,
]
