"""What a user can set for discovery, and the recipe that each method follows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, get_args

from ...diffusion.backend import Sampling
from ...diffusion.noise import EVERY_LEVEL, NoiseRange
from ...errors import UserError
from ...limits import CONCEPTS
from ..concept import Role
from ..prompts import check_template, check_word

Find = Literal["subjects", "looks", "subjects and looks", "parts"]
Method = Literal["fast", "paper"]

ROLES: Mapping[Find, tuple[Role, ...]] = {
    "subjects": ("subject",),
    "looks": ("look",),
    "subjects and looks": ("subject", "look"),
    "parts": ("part",),
}
MOST = {"vectors": 32, "sample_steps": 1000, "sample_cfg": 100}

# The node's tooltips and the command's help.
HELP = {
    "num_concepts": "How many concepts to find. 0 chooses. About five pictures of each is enough.",
    "find": "subjects: the kind of thing that a picture shows. looks: its style, palette and "
    "light. subjects and looks: one of each in every picture. parts: things that recur in scenes.",
    "method": "fast groups the pictures by their features and trains each on one concept. "
    "paper is the published algorithm, at over twenty times the cost.",
    "steps": "Training steps. 0 stops on convergence; with the paper method it is 3,000.",
    "resolution": "The side of the square that is trained on. 0 is the model's own.",
    "seed": "The same seed and inputs give the same concepts.",
    "learning_rate": "Adam's step size. 0 is the method's own: on SD1.5, about 0.0014 for fast, "
    "and 0.08 for paper.",
    "flips": "Train on mirrored pictures too. It helps where there are few, but the concepts "
    "then draw lettering, logos and faces either way round.",
    "sum_to_one": "For the paper method: hold each picture's weights to a sum of 1, as the "
    "paper's text does. Its authors' code leaves them free.",
    "templates": "Training prompts with {} where the concept goes, in place of the built-in ones.",
    "samples": "How many pictures of each concept to generate for the sheet.",
    "looks": "For subjects and looks: how many of the concepts are looks. 0 chooses.",
    "vectors": "Tokens in each embedding. More hold more detail, and follow a prompt less well.",
    "words": "Words to start from, in any order. Each goes to the concept that it fits best, and "
    "a single one goes to all.",
    "sample_steps": "Sampler steps for the sheet, the cards and the previews. 0 is the model's "
    "own, usually 16. Turbo, Lightning, DMD2 and LCM models need about 4. It changes no training.",
    "sample_cfg": "Guidance for the same pictures. 0 is the model's own, usually 5. Turbo, "
    "Lightning, DMD2 and LCM models need 1, which is no guidance. It changes no training.",
}


@dataclass(frozen=True)
class Settings:
    num_concepts: int = 5
    find: Find = "subjects"
    method: Method = "fast"
    steps: int = 0
    seed: int = 0
    learning_rate: float = 0.0
    flips: bool = False
    sum_to_one: bool = False
    templates: tuple[str, ...] = ()
    samples: int = 3
    looks: int = 0
    vectors: int = 1
    words: tuple[str, ...] = ()
    sample_steps: int = 0
    sample_cfg: float = 0.0

    def __post_init__(self) -> None:
        for name, choices in {"find": get_args(Find), "method": get_args(Method)}.items():
            if getattr(self, name) not in choices:
                raise UserError(f"`{name}` must be one of: {', '.join(choices)}.")
        least = dict.fromkeys(("num_concepts", "steps", "learning_rate", "samples", "looks"), 0)
        for name, bound in (least | {"vectors": 1, "sample_steps": 0, "sample_cfg": 0}).items():
            if not bound <= getattr(self, name) < math.inf:
                raise UserError(f"`{name}` must be {bound} or more, not {getattr(self, name)}.")
        CONCEPTS.check(self.num_concepts, "The set")
        for name, bound in MOST.items():
            if getattr(self, name) > bound:
                raise UserError(f"`{name}` can be {bound} at most, not {getattr(self, name)}.")
        if len(self.roles) > 1 and 0 < self.num_concepts <= max(self.looks, 1):
            raise UserError(
                f"`num_concepts` counts subjects and looks together, so {self.num_concepts} "
                "leaves no room for both. Raise it, or lower `looks`."
            )
        for template in self.templates:
            check_template(template)
        for word in self.words:
            check_word(word)

    @property
    def roles(self) -> tuple[Role, ...]:
        return ROLES[self.find]

    @property
    def least_pictures(self) -> int:
        """One for each concept of a role. A single scene can hold any number of parts."""
        if self.find == "parts":
            return 1
        if len(self.roles) > 1 and self.looks:
            return max(self.looks, self.num_concepts - self.looks)
        return math.ceil(self.num_concepts / len(self.roles))

    def sampling(self, own: Sampling) -> Sampling:
        """With the model's `own` where nothing is set."""
        return Sampling(self.sample_steps or own.steps, self.sample_cfg or own.cfg)

    @property
    def recipe(self) -> "Recipe":
        if self.method == "fast":
            return FAST
        return replace(PAPER, weights="simplex") if self.sum_to_one else PAPER


@dataclass(frozen=True)
class Recipe:
    """Everything in which the methods' training differs."""

    # fixed: sparse, with a sum of 1 for each role. free and simplex: learned, over all concepts.
    weights: Literal["fixed", "free", "simplex"]
    pictures: int  # a step: of each concept when the weights are fixed, otherwise in all
    least_steps: int
    most_steps: int
    learning_rate: float
    relative: bool  # the learning rate is in units of a token's typical coordinate
    weight_decay: float
    levels: NoiseRange
    log_loss: bool  # every picture pulls equally hard, whatever its noise level
    longest: float  # a vector's greatest norm, in units of the vocabulary's
    averaged: float  # the result is a mean over about this share of the steps so far


PAPER = Recipe(
    weights="free",
    pictures=16,
    least_steps=3000,
    most_steps=3000,
    learning_rate=0.08,
    relative=False,
    weight_decay=0.01,
    levels=EVERY_LEVEL,
    log_loss=False,
    longest=math.inf,
    averaged=0.0,
)
FAST = Recipe(
    weights="fixed",
    pictures=2,
    least_steps=400,
    most_steps=1000,
    learning_rate=0.1,
    relative=True,
    weight_decay=0.0,
    levels=NoiseRange(1.58, -4.78),
    log_loss=True,
    longest=3.0,
    averaged=0.15,
)
