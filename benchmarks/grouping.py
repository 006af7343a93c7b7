"""How well pictures are grouped before any training, on pictures that set none of the constants.

The constants were chosen on the first 13 photos of each Imagenette class, every other DreamBooth
subject, the paintings, and Fashion-MNIST's training split.
"""

import argparse
import itertools
import os
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from statistics import fmean

import torch
from sklearn.cluster import KMeans
from torch import Tensor

from ..backends.resident import Resident
from ..demo.garments import GARMENTS, TINTS, unseen_set
from ..demo.scenes import Scenes, scenes
from ..kernels.concepts.concept import Role
from ..kernels.concepts.discovery.dataset import RAREST
from ..kernels.concepts.discovery.profiles import profiles
from ..kernels.concepts.grouping import Grouping, find_parts, group_pictures
from ..kernels.concepts.grouping.view import View
from ..kernels.features import Extractor, extract
from ..kernels.pictures import square
from ..networks.extractors import DEFAULT, load_extractor
from ._composites import cut_outs, on_backgrounds
from ._grouped import matched_iou, rightly_grouped
from ._photos import filtered, photos

FILTERS = ("plain", "sepia", "night", "blur", "grain", "sketch")
MORE_FILTERS = ("plain", "monochrome", "sunset", "fog", "mosaic", "canvas")

Pool = Sequence[Tensor]  # the pictures of each class
Figures = Iterator[tuple[str, float]]


class Remembering(Extractor):
    """Sees each picture once, however many sets it is drawn into."""

    def __init__(self, extractor: Extractor) -> None:
        super().__init__()
        self.extractor, self.name, self.size = extractor, extractor.name, extractor.size
        self.seen: dict[tuple[float, bytes], Tensor] = {}

    def subject(self, pictures: Tensor) -> Tensor:
        return self._once(0, self.extractor.subject, pictures)

    def patches(self, pictures: Tensor, depth: float = 1.0) -> Tensor:
        return self._once(depth, lambda one: self.extractor.patches(one, depth), pictures)

    def _once(self, kind: float, method: Callable[[Tensor], Tensor], pictures: Tensor) -> Tensor:
        keys = [(kind, picture[:, ::7, ::7].numpy().tobytes()) for picture in pictures]
        for key, picture in zip(keys, pictures, strict=True):
            if key not in self.seen:
                self.seen[key] = method(picture[None])
        return torch.cat([self.seen[key] for key in keys])


class Trials:
    """Each method draws one set of pictures, and yields its figures."""

    def __init__(self, extractor: Extractor) -> None:
        self.features, self.random = Resident(Remembering(extractor)), random.Random(0)

    def five_by_five(self, pool: Pool) -> Figures:
        pictures, classes = self._draw(pool, [5] * 5)
        found = self._group(pictures, "subject", 5)
        points = extract(self.features, pictures, method=self.features.network.subject)
        k_means = KMeans(5, n_init=10, random_state=0).fit_predict(points.numpy())
        sure, chosen = found.closeness.max(1)
        yield "right", rightly_grouped(found.groups, classes)
        yield "set aside", float((found.groups < 0).float().mean())
        yield "typicality", float((found.members * found.typicality).sum(1).mean())
        yield "k-means", rightly_grouped(torch.from_numpy(k_means).long(), classes)
        yield "closest group right", rightly_grouped(chosen, classes)
        yield "its closeness", float(sure.mean())

    def misled(self, pool: Pool, side: int) -> Figures:
        """With the second opinion of one who sees the pictures at only `side` pixels."""
        pictures, classes = self._draw(pool, [5] * 5)

        def opinion(asked: Sequence[Tensor]) -> Tensor:
            blurred = [square(picture, side) for picture in asked]
            points = extract(self.features, blurred, method=self.features.network.subject)
            return profiles(torch.cdist(points, points).square().exp())

        (joined,) = group_pictures(self.features, pictures, ["subject"], 5, opinion=opinion)
        yield "without it", rightly_grouped(self._group(pictures, "subject", 5).groups, classes)
        yield (
            "it alone",
            rightly_grouped(View("subject", opinion(pictures)).grouping(5).groups, classes),
        )
        yield "with it", rightly_grouped(joined.groups, classes)

    def number(self, pool: Pool, least: int, most: int) -> Figures:
        sizes = [self.random.randint(least, most) for _ in range(self.random.randint(3, 8))]
        pictures, classes = self._draw(pool, sizes)
        found = self._group(pictures, "subject", 0)
        yield "true number", found.closeness.shape[1] == len(sizes)
        yield "within one", abs(found.closeness.shape[1] - len(sizes)) <= 1
        yield "right", rightly_grouped(found.groups, classes)

    def one_class(self, pool: Pool) -> Figures:
        pictures, _ = self._draw(pool, [12])
        yield "one group", self._group(pictures, "subject", 0).closeness.shape[1] == 1

    def sized(self, pool: Pool, sizes: Sequence[int]) -> Figures:
        pictures, classes = self._draw(pool, sizes)
        yield "right", rightly_grouped(self._group(pictures, "subject", len(sizes)).groups, classes)

    def strays(self, pool: Pool) -> Figures:
        pictures, classes = self._draw(pool, [5, 5, 5, 5, 1, 1, 1])
        told, chosen = (self._group(pictures, "subject", count) for count in (4, 0))
        stray, drawn = classes >= 4, told.members * told.typicality.clamp(min=RAREST)
        yield "others right", rightly_grouped(told.groups[~stray], classes[~stray])
        yield "strays set aside", float((told.groups[stray] < 0).float().mean())
        yield "their share of training", float((drawn[stray].sum(0) / drawn.sum(0)).mean())
        for name, own in {"told": told.members, "chosen": chosen.members}.items():
            yield f"a group of them, {name}", bool((2 * own[stray].sum(0) > own.sum(0)).any())

    def filters(self, pool: Pool, shown: Sequence[str]) -> Figures:
        """Four classes under four filters, with two photos of each pair and no photo twice."""
        chosen = self.random.sample(range(len(shown)), 4)
        pictures = [
            filtered(own[2 * look + n], shown[look])
            for own in self.random.sample(pool, 4)
            for n in range(2)
            for look in chosen
        ]
        yield from self._both(pictures, torch.arange(32) // 8, torch.arange(32) % 4)

    def tints(self, pool: Pool, missing: int) -> Figures:
        """Three garments in three tints, with three pictures of each pair that is not missing."""
        kinds, tints = self.random.sample(pool, 3), self.random.sample(range(len(TINTS)), 3)
        colours = torch.tensor(list(TINTS.values()))[:, :, None, None]
        shown = [
            t for t in itertools.product(range(3), repeat=3) if t[0] != t[1] or t[0] >= missing
        ]
        pictures = [
            kinds[kind][3 * tints[look] + n] * colours[tints[look]] for kind, look, n in shown
        ]
        classes, looks, _ = torch.tensor(shown).T
        yield from self._both(pictures, classes, looks)

    def painters(self, pool: Pool) -> Figures:
        pictures, classes = self._draw(pool, [8, 8])
        yield "by look", rightly_grouped(self._group(pictures, "look", 2).groups, classes)
        yield "by subject", rightly_grouped(self._group(pictures, "subject", 2).groups, classes)
        yield "looks chosen", self._group(pictures, "look", 0).closeness.shape[1]

    def parts(self, make: Callable[[int], Scenes]) -> Figures:
        pictures, truth = make(self.random.randrange(1000))
        told, chosen = (find_parts(self.features, list(pictures), n) for n in (truth.shape[1], 0))
        yield "IoU", matched_iou(told.masks, truth)
        yield "true number", chosen.masks.shape[1] == truth.shape[1]

    def _both(self, pictures: Sequence[Tensor], classes: Tensor, looks: Tensor) -> Figures:
        count = int(classes.max()) + 1
        found = group_pictures(self.features, pictures, ["subject", "look"], 2 * count)
        yield "split found", (right := found[0].closeness.shape[1] == count)
        if not right:
            found = group_pictures(self.features, pictures, ["subject", "look"], 2 * count, count)
        yield "subjects by class", rightly_grouped(found[0].groups, classes)
        yield "looks by filter", rightly_grouped(found[1].groups, looks)

    def _group(self, pictures: Sequence[Tensor], role: Role, count: int) -> Grouping:
        return group_pictures(self.features, pictures, [role], count)[0]

    def _draw(self, pool: Pool, sizes: Sequence[int]) -> tuple[list[Tensor], Tensor]:
        """Shuffled pictures of random classes, as many of each as it has up to its size."""
        drawn = [
            (own[index], label)
            for label, own in enumerate(self.random.sample(pool, len(sizes)))
            for index in self.random.sample(range(len(own)), min(sizes[label], len(own)))
        ]
        self.random.shuffle(drawn)
        return [picture for picture, _ in drawn], torch.tensor([label for _, label in drawn])


def report(title: str, sets: int, trial: Callable[..., Figures], *arguments: object) -> None:
    figures = defaultdict(list)
    for name, value in itertools.chain.from_iterable(trial(*arguments) for _ in range(sets)):
        figures[name].append(value)
    means = ", ".join(f"{name} {fmean(values):.3f}" for name, values in figures.items())
    print(f"{title} ({sets} sets): {means}", flush=True)


@cache
def unseen_photos() -> dict[str, Pool]:
    return {
        "Imagenette": [own[13:] for own in photos("imagenette").values()],
        "DreamBooth": list(photos("dreambooth").values())[1::2],
    }


def white_garments() -> Pool:
    drawn = unseen_set(GARMENTS, 15, seed=0)
    white = drawn.pictures.amax(1, keepdim=True).expand(-1, 3, -1, -1)
    return [white[drawn.garments == kind] for kind in range(len(GARMENTS))]


def subjects(trials: Trials) -> None:
    for name, pool in (unseen_photos() | {"Garments": white_garments()}).items():
        report(f"{name}, five by five", 100, trials.five_by_five, pool)
        report(f"{name}, 3 to 8 classes of 5", 100, trials.number, pool, 5, 5)
        report(f"{name}, 3 to 8 classes of 3 to 12", 30, trials.number, pool, 3, 12)
        report(f"{name}, one class", 20, trials.one_class, pool)
        report(f"{name}, up to 12, 6, 3 and 2", 30, trials.sized, pool, [12, 6, 3, 2])
        report(f"{name}, five classes in seven", 30, trials.sized, pool, [2, 2, 1, 1, 1])
        report(f"{name}, three strays", 30, trials.strays, pool)


def opinions(trials: Trials) -> None:
    trials.random.seed(0)
    report("Imagenette, a poor opinion", 100, trials.misled, unseen_photos()["Imagenette"], 28)


def looks(trials: Trials) -> None:
    report("Painters", 1, trials.painters, list(photos("paintings").values()))
    report(", ".join(FILTERS), 15, trials.filters, unseen_photos()["Imagenette"], FILTERS)


def more_looks(trials: Trials) -> None:
    trials.random.seed(0)
    report(", ".join(MORE_FILTERS), 8, trials.filters, unseen_photos()["Imagenette"], MORE_FILTERS)


def tints(trials: Trials) -> None:
    trials.random.seed(0)
    for missing in (0, 2):
        report(f"Tints, {missing} pairs missing", 15, trials.tints, white_garments(), missing)


def parts(trials: Trials) -> None:
    subjects, paintings = unseen_photos()["DreamBooth"], photos("paintings")["van_gogh"]

    def garments(seed: int) -> Scenes:
        return scenes(random.Random(seed).sample(GARMENTS, 3), 12, 2, 128, seed)

    def discs(seed: int) -> Scenes:
        return cut_outs(random.Random(seed).sample(subjects, 3), 12, 2, 192, seed)

    def painted(make: Callable[[int], Scenes]) -> Callable[[int], Scenes]:
        return lambda seed: on_backgrounds(make(seed), paintings, seed)

    trials.random.seed(0)
    report("Garments on black", 3, trials.parts, garments)
    report("Garments on paintings", 2, trials.parts, painted(garments))
    report("Photos on paintings", 1, trials.parts, painted(discs))


def scale(_: Trials) -> None:
    """The clustering alone, on points of the default extractor's length around 20 centres."""
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(20, 6528, generator=generator)
    for size in (25, 250, 2500):
        classes = torch.arange(size) % min(20, size // 5)
        points = centres[classes] + torch.randn(size, 6528, generator=generator)
        start = time.process_time()
        view = View("subject", points)
        groups = view.grouping(view.best_count()).groups
        seconds = time.process_time() - start
        print(f"{size} pictures: {seconds:.2f} s, right {rightly_grouped(groups, classes):.3f}")


def main() -> None:
    sections = {
        section.__name__: section
        for section in (subjects, opinions, looks, more_looks, tints, parts, scale)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--features", default=DEFAULT)
    options = parser.parse_args()
    if "CONCEPT_SAMPLES" not in os.environ:
        print("Skipped: CONCEPT_SAMPLES does not name a folder of photos. See docs/grouping.md.")
        return
    trials = Trials(load_extractor(options.features))
    for name in options.only:
        sections[name](trials)
