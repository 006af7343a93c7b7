"""Exact weights from the draws so far, and whether more draws could change the answer.

Every draw gives each remaining prompt one pass on the same noisy latent. When the weights sum to 1
the unconditional score cancels out of equation 11, and the loss is `w' G w`, where G holds the
inner products of the prompts' residuals. Paired t-tests over the draws decide when to stop.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.optimize import nnls
from scipy.special import stdtr
from torch import Tensor

SURE_OF_LEADER = 0.9  # a wrong label costs more than a few draws
SURE_OF_LOSER = 0.8  # of a prompt that has no weight already
NO_ROLE = -1  # of the baseline, which gets no weight and only has to be beaten
IMBALANCE_COST = 1e5  # against a loss of about 1
SHRINKAGE = 0.2  # of the mean squared distance between the prompts' predictions and their mean


@dataclass
class SequentialTest:
    """The prompts that may still have a weight in one picture, and their residuals so far."""

    prompts: Tensor  # [C], rows of the conditioning
    roles: Tensor  # [C]; the picture has one prompt of each role, and the roles weigh the same
    grams: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.float64))  # [D, C, C]
    passes: int = 0
    decided: bool = False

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
        """The baseline's weight, against the leaders together. It is 0 without a baseline."""
        if NO_ROLE not in self.roles:
            return 0.0
        sides = self._sides(leaders)
        return float(solve_weights((sides @ pooled(self.grams) @ sides.T)[None])[0, 1])

    def add(self, grams: Tensor) -> None:
        self.grams = torch.cat([self.grams, grams])
        self.passes += grams.shape[:2].numel()

    def review(self, narrow: bool) -> None:
        """Decide if more draws could not change the answer. `narrow` drops the clear losers."""
        if len(self.grams) < 2:
            return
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
        self.decided = not in_doubt
        if narrow:
            self.prompts, self.roles = self.prompts[~lost], self.roles[~lost]
            self.grams = self.grams[:, ~lost][:, :, ~lost]

    def _members(self) -> Tensor:
        """[R, C]: 1 where a prompt has a role."""
        return (self.roles == torch.arange(int(self.roles.max()) + 1)[:, None]).double()

    def _sides(self, leaders: Tensor) -> Tensor:
        """Two rows of weights [2, C]: the leaders alike, and the baseline alone."""
        together = torch.eye(len(self.roles), dtype=torch.float64)[leaders].mean(0)
        return torch.stack([together, (self.roles == NO_ROLE).double()])


def pooled(grams: Tensor) -> Tensor:
    """[..., D, C, C] to [..., C, C], every draw counting the same whatever its noise level."""
    return (grams / grams.diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None]).mean(-3)


def solve_weights(grams: Tensor) -> Tensor:
    """For each G of [N, C, C], the w >= 0 with sum 1 that minimises `w' G w`: [N, C].

    With G = R'R, that is the direction of the x >= 0 that minimises `|Rx|^2 + (sum(x) - 1)^2`.
    """
    values, vectors = torch.linalg.eigh(grams.double())
    roots = (values / values[:, -1:]).nan_to_num().clamp(min=0).sqrt()[..., None] * vectors.mT
    size = grams.shape[-1]
    target = np.r_[np.zeros(size), 1]
    solved = [nnls(np.vstack([root.numpy(), np.ones(size)]), target)[0] for root in roots]
    weights = torch.tensor(np.array(solved)).view(-1, size)
    return (weights / weights.sum(1, keepdim=True)).float()


def _losses(grams: Tensor, weights: Tensor) -> Tensor:
    """`w' G w` [D, W] for grams [D, C, C] and rows of weights [W, C]."""
    return ((weights @ grams) * weights).sum(2)


def _surely_positive(values: Tensor) -> Tensor:
    """For each column of [D, C], how sure Student's t is that its true mean is above 0."""
    spread, mean = torch.std_mean(values, dim=0)
    t = (mean / spread * len(values) ** 0.5).nan_to_num()
    return torch.from_numpy(stdtr(len(values) - 1, t.numpy()))
