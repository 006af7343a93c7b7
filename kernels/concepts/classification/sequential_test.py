"""Solve pictures' weights with as few noise draws as their answers need.

Every draw gives each remaining prompt one pass on the same noisy latent. After each round the
weights are solved exactly, and paired t-tests over the draws decide what happens next.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from scipy.special import stdtr
from torch import Tensor

from ...diffusion.backend import Conditioning
from ...diffusion.denoiser import Denoiser
from ...diffusion.noise import NoiseRange
from ...rng import generator_for
from ..weights import pooled, residual_grams, solve_weights
from .settings import ClassifierSettings

# With less noise the picture gives the noise away, and with more little of it is left.
LEVELS = NoiseRange(-0.3, -4.24)
GOLDEN_RATIO = (5**0.5 - 1) / 2  # stepping by it covers the levels evenly, wherever one stops
FIRST_ROUND, LATER_ROUNDS = 3, 2  # draws
SURE_OF_LEADER, SURE_OF_LOSER = 0.9, 0.8
NO_ROLE = -1  # of the empty prompt, which gets no weight and only has to be beaten
IMBALANCE_COST = 1e5  # against a loss of about 1
SHRINKAGE = 0.2  # of the mean squared distance between the prompts' predictions and their mean


@dataclass
class Contest:
    """The prompts that may still have a weight in one picture, and their residuals so far."""

    prompts: Tensor  # [C], rows of the conditioning
    roles: Tensor  # [C]; the picture has one prompt of each role, and the roles weigh the same
    grams: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.float64))  # [D, C, C]
    passes: int = 0

    def weights(self) -> Tensor:
        """The exact weights [C] on all the draws so far."""
        weighed = self.roles != NO_ROLE
        members = self._members()[:, weighed]
        imbalance = members - members.mean(0)
        gram = pooled(self.grams)[weighed][:, weighed] + IMBALANCE_COST * imbalance.T @ imbalance
        return torch.zeros(len(weighed)).masked_scatter(weighed, solve_weights(gram[None])[0])

    def signed_weights(self) -> Tensor:
        """Weights [C] that may be negative, as the paper's may, and so also rank the losers.

        They are shrunk towards equal weights, which stopping Adam early does for the paper's.
        """
        gram = pooled(self.grams)
        ridge = SHRINKAGE * (gram.diagonal().mean() - gram.mean()) + 1e-12
        solved = torch.linalg.solve(gram + ridge * torch.eye(len(gram)), gram.new_ones(len(gram)))
        return solved / solved.sum()

    def leaders(self, weights: Tensor) -> Tensor:
        """The place of the heaviest prompt in each role, [R]."""
        return (self._members() * weights).argmax(1)

    def unexplained(self, leaders: Tensor) -> float:
        """The empty prompt's weight, against the leaders together. It is 0 without that prompt."""
        if NO_ROLE not in self.roles:
            return 0.0
        sides = self._sides(leaders)
        return float(solve_weights((sides @ pooled(self.grams) @ sides.T)[None])[0, 1])

    def add(self, grams: Tensor) -> None:
        self.grams = torch.cat([self.grams, grams])
        self.passes += grams.shape[:2].numel()

    def narrow(self) -> bool:
        """Drop the clear losers. True if more draws could still change the answer."""
        each = pooled(self.grams[:, None])  # [D, C, C], every draw on one scale
        w, members, unit = self.weights().double(), self._members(), torch.eye(len(self.roles))
        leaders, slopes = self.leaders(w), each @ w

        # A weight of 0 stays 0 if moving weight there within its role raises the loss (KKT).
        usual = len(members) * (slopes * w) @ members.T @ members
        lost = (w == 0) & (_surely_positive(slopes - usual) > SURE_OF_LOSER)
        lost &= self.roles != NO_ROLE

        # A leader is clear if trading its weight with any rival's would raise the loss.
        ahead = leaders[members.argmax(0)]
        traded = w + (w[ahead] - w)[:, None] * (unit - unit[ahead])
        behind = _surely_positive(_losses(each, traded) - _losses(each, w[None]))
        rivals = ~lost & (self.roles != NO_ROLE) & (ahead != torch.arange(len(w)))
        in_doubt = bool((behind[rivals] < SURE_OF_LEADER).any())

        if NO_ROLE in self.roles:
            matched = float(_surely_positive(_losses(each, self._sides(leaders)).diff()))
            in_doubt = matched > 1 - SURE_OF_LEADER and (in_doubt or matched < SURE_OF_LEADER)
        self.prompts, self.roles = self.prompts[~lost], self.roles[~lost]
        self.grams = self.grams[:, ~lost][:, :, ~lost]
        return in_doubt

    def _members(self) -> Tensor:
        """[R, C]: 1 where a prompt has a role."""
        return (self.roles == torch.arange(int(self.roles.max()) + 1)[:, None]).double()

    def _sides(self, leaders: Tensor) -> Tensor:
        """Two rows of weights [2, C]: the leaders alike, and the empty prompt alone."""
        together = torch.eye(len(self.roles), dtype=torch.float64)[leaders].mean(0)
        return torch.stack([together, (self.roles == NO_ROLE).double()])


def settle(
    denoiser: Denoiser,
    latents: Tensor,
    conditioning: Conditioning,
    contests: Sequence[Contest],
    settings: ClassifierSettings,
    between_batches: Callable[[], None],
) -> None:
    """Run each latent's contest until it is decided. The draws depend on the seed alone.

    The probe compares pictures with each other, so for it every prompt gets every draw.
    """
    first_round = settings.draws if settings.probe else FIRST_ROUND
    unsettled, done = list(range(len(contests))), 0
    while unsettled:
        turn = range(done, min(done + LATER_ROUNDS if done else first_round, settings.draws))
        noise, levels = shared_draws(turn, latents.shape[1:], settings.seed)
        by_size = defaultdict(list)
        for index in unsettled:
            by_size[len(contests[index].prompts)].append(index)
        for size, indices in by_size.items():
            for rows in torch.tensor(indices).split(denoiser.backend.passes_at_once // size or 1):
                between_batches()
                prompts = torch.stack([contests[row].prompts for row in rows])
                grams = residual_grams(
                    denoiser, latents[rows], conditioning, prompts, noise, levels
                )
                for row, gram in zip(rows, grams, strict=True):
                    contests[row].add(gram)
        done = turn.stop
        unsettled = [i for i in unsettled if done < settings.draws and contests[i].narrow()]


def shared_draws(draws: range, shape: Sequence[int], seed: int) -> tuple[Tensor, Tensor]:
    """The noise [D, C, H, W] and levels [D] of those draws."""
    noise = [torch.randn(*shape, generator=generator_for(seed, "classify", d)) for d in draws]
    spread = (0.5 + GOLDEN_RATIO * torch.tensor(draws)) % 1
    return torch.stack(noise), LEVELS.at(spread)


def _losses(grams: Tensor, weights: Tensor) -> Tensor:
    """`w' G w` [D, W] for grams [D, C, C] and rows of weights [W, C]."""
    return ((weights @ grams) * weights).sum(2)


def _surely_positive(values: Tensor) -> Tensor:
    """For each column of [D, C], how sure Student's t is that its true mean is above 0."""
    spread, mean = torch.std_mean(values, dim=0)
    t = (mean / spread * len(values) ** 0.5).nan_to_num()
    return torch.from_numpy(stdtr(len(values) - 1, t.numpy()))
