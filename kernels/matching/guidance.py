"""Kernel mean matching as guidance: move a sampler's denoised latents towards reference pictures.

No gradient crosses the denoiser. All sizes are relative to the references' own latents and to the
noise that is left, so a strength means the same on every model and at every resolution.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..features import Extractor, checked
from ..pictures import central, resized
from .mmd import Discrepancy
from .references import CELLS, References
from .similarity import DEFAULT_KERNEL, Similarity
from .targets import Target, Targets

LAYOUT_CELLS = 8  # a side
WIDTH = 3  # in distances from a sample to its references, so the pull hardly fades with distance
SPREAD = 0.25  # the variance that strength 1 leaves a cell, over the references' mean square
SHIELD = 0.65  # the radius of a ball around each reference, over a reference's length
LEAST_SHARE = 0.02  # of the way to a match. A smaller one is not worth the work
FEATURE_STEPS, LENGTHS = 2, (1.0, 0.5, 0.2)  # in distances from a sample to its references


class Guidance:
    """Matches latents of one height and width, averaged to a grid: their palette and layout."""

    most_cells = LAYOUT_CELLS

    def __init__(self, references: References, size: Sequence[int]) -> None:
        self.cells = min(self.most_cells, *size)
        crops = (central(latent, *size) for latent in references.latents)
        self.grids = torch.stack([resized(crop, self.cells, self.cells) for crop in crops])
        self.mean_square = float(self.grids.square().mean())
        # A ball that held the next reference too would keep samples out of a close set.
        flat = self.grids.flatten(1).unique(dim=0)
        apart = torch.cdist(flat, flat).fill_diagonal_(torch.inf).amin(1).median()
        self.radius = min(SHIELD * math.sqrt(self.mean_square * flat.shape[1]), float(apart))
        features = torch.cat([self._features(grid[None]) for grid in self.grids])
        self.targets = Targets(features, references.weights)

    @torch.enable_grad()
    def shift(self, denoised: Tensor, snr: float, strength: float, seed: int) -> Tensor:
        """What to add to latents [B, C, H, W] or [B, C, T, H, W], whose frames all move alike.

        `snr` is the square of the signal's scale over the noise's, in the sampler's input. The
        share of the way that a sample goes is a normal posterior's: what the noise leaves open.
        """
        count, channels, *_, height, width = denoised.shape
        # A cell's mean has less noise the more numbers it has, so it is settled earlier.
        snr *= max(1, denoised[0, 0].numel() / LAYOUT_CELLS**2)
        share = strength**2 / (strength**2 + SPREAD * self.mean_square * snr)
        shifts = denoised.new_zeros(count, channels, height, width)
        if share > LEAST_SHARE:
            stills = denoised.float().reshape(count, channels, -1, height, width).mean(2)
            grids = resized(stills, self.cells, self.cells).cpu()
            moved = [
                self._shielded(grid.lerp(self._matched(grid, target), share), share)
                for grid, target in zip(grids, self.targets.of_batch(count, seed), strict=True)
            ]
            shifts += resized((torch.stack(moved) - grids).to(denoised.device), height, width)
        return shifts.view(count, channels, *[1] * (denoised.ndim - 4), height, width)

    def _features(self, grids: Tensor) -> Tensor:
        """[B, F] on the CPU."""
        return grids.flatten(1)

    def _matched(self, grid: Tensor, target: Target) -> Tensor:
        """One step down the gradient, of the length that ends near the least MMD."""
        mmd2, gradient = self._descent(grid, target)
        return grid - gradient * mmd2.similarity.widths[0] ** 2 / 2

    def _descent(self, grid: Tensor, target: Target) -> tuple[Discrepancy, Tensor]:
        """A sample's MMD² to its target, and the gradient of that."""
        features = self._features((free := grid.clone().requires_grad_())[None])
        kernel = Similarity.fitted(DEFAULT_KERNEL, [1], [target.inputs], [features.detach()], WIDTH)
        mmd2 = Discrepancy(kernel, target.inputs, target.weights[None])
        return mmd2, torch.autograd.grad(mmd2(features[None]), free)[0]

    def _shielded(self, grid: Tensor, share: float) -> Tensor:
        """Pushed out of a ball around the nearest reference, so that it does not become a copy."""
        offsets = grid - self.grids
        distance, nearest = offsets.flatten(1).norm(dim=1).min(0)
        if not 0 < distance < self.radius:
            return grid
        return grid + share * (self.radius / distance - 1) * offsets[nearest]


class FeatureGuidance(Guidance):
    """Matches what an extractor on `device` sees in a rough picture of the latents."""

    most_cells = CELLS

    def __init__(
        self,
        references: References,
        size: Sequence[int],
        extractor: Extractor,
        device: torch.device,
    ) -> None:
        assert references.decoder is not None
        self.decoder, self.extractor, self.device = references.decoder, extractor, device
        super().__init__(references, size)

    def _features(self, grids: Tensor) -> Tensor:
        return checked(self.extractor(self.decoder(grids).to(self.device)), self.extractor)

    def _matched(self, grid: Tensor, target: Target) -> Tensor:
        """A line search along the gradient's parts towards the references, which are pictures.

        The rest of it is a faint pattern that fools the extractor, and that the denoiser removes.
        """
        for _ in range(FEATURE_STEPS):
            mmd2, gradient = self._descent(grid, target)
            offsets = (self.grids[target.references] - grid).flatten(1)
            direction = offsets.T @ (offsets @ gradient.flatten())
            step = F.normalize(direction, dim=0, eps=1e-30) * offsets.norm(dim=1).mean()
            tried = torch.stack([grid - each * step.view_as(grid) for each in (0, *LENGTHS)])
            grid = tried[mmd2(self._features(tried)[:, None]).argmin()]
        return grid
