"""What a user can set for classification."""

from dataclasses import dataclass

from ...errors import UserError
from ..weights import MOST_DRAWS

PROBE_DRAWS = 7

# The nodes' tooltips and the command's help.
HELP = {
    "probe": "Label with your own classes instead of the concepts. They are learned from the "
    "pictures that lie in subfolders, one subfolder for each class.",
    "allow_no_match": "Label a picture 'no match' if the empty prompt explains it better than "
    "any concept does. A single concept has no other rival, so for it this is always on.",
    "min_confidence": "Label a picture 'not sure' if its confidence is below this.",
    "max_draws": f"The most noise draws for one picture. 0 is {MOST_DRAWS}, of which a clear "
    f"picture needs few. With the probe every picture gets them all, and 0 is {PROBE_DRAWS}.",
    "resolution": "Whole pictures are scaled to about the area of a square of this side. 0 is the "
    "one that the concepts were discovered at, or else the model's own.",
    "seed": "Chooses the noise, which is the same for every picture.",
    "copies": "Also copy the pictures into one folder for each label. Originals are never moved.",
    "decimal_comma": "Write 0,5 and separate with semicolons, as Excel expects in much of Europe.",
}


@dataclass(frozen=True)
class ClassifierSettings:
    probe: bool = False
    allow_no_match: bool = False
    min_confidence: float = 0.0
    max_draws: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.min_confidence <= 1:
            raise UserError(f"`min_confidence` must be from 0 to 1, not {self.min_confidence}.")
        if self.max_draws < 0:
            raise UserError(f"`max_draws` must be 0 or more, not {self.max_draws}.")

    @property
    def draws(self) -> int:
        return self.max_draws or (PROBE_DRAWS if self.probe else MOST_DRAWS)
