"""The paper's measures of generated pictures (section 5.2 and table 4)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import UserError
from ...features import Classifier, Extractor, Loadable, TextReader, extract
from ...grouping import NO_STORE, FeatureStore
from ...grouping.vocabulary import read_vocabulary, read_words
from ...progress import Observer, unobserved

CAPTION = "a photo of {}"
WORD_RANK = 5  # a class has near synonyms in the vocabulary, which may well come before it
EMPTY_CLASS = 1e-8  # pictures, as in the authors' code, where 0 would make the divergence infinite


@dataclass(frozen=True)
class Scores:
    """How a judge rates N pictures for C classes."""

    features: Tensor  # [N, F]
    classes: Tensor  # [N, C]
    measure: str  # what the numbers are
    threshold: float | None  # the paper's, if they are on its scale
    # Whether the best class stands out among all that the judge knows, bool [N], and by what rule.
    among_all: Callable[[], tuple[Tensor, str]]


def evaluate(
    features: Loadable[Extractor],
    pictures: Sequence[Tensor],
    classes: Sequence[str] = (),
    threshold: float | None = None,
    observe: Observer = unobserved,
    store: FeatureStore = NO_STORE,
) -> dict[str, Any]:
    """Diversity, and with `classes` also accuracy and KL divergence, as one extractor sees them."""
    report = {"extractor": features.network.name, "pictures": len(pictures)}
    if not classes:
        return report | diversity(extract(features, pictures, observe=observe))
    classes = list(dict.fromkeys(classes))
    scores = score(features, pictures, classes, observe, store)
    best, labels = scores.classes.max(1)
    counts = labels.bincount(minlength=len(classes))
    threshold = scores.threshold if threshold is None else threshold
    if threshold is None:
        right, rule = scores.among_all()
    else:
        right, rule = best > threshold, f"the best class has a {scores.measure} above {threshold:g}"
    return {
        **report,
        "accuracy": int(right.sum()) / len(right),
        "rule": rule,
        **divergences(counts),
        **diversity(scores.features),
        "counts": dict(zip(classes, counts.tolist(), strict=True)),
        "labels": [classes[label] for label in labels],
    }


def score(
    features: Loadable[Extractor],
    pictures: Sequence[Tensor],
    classes: Sequence[str],
    observe: Observer = unobserved,
    store: FeatureStore = NO_STORE,
) -> Scores:
    judge = features.network
    if isinstance(judge, TextReader):
        seen = extract(features, pictures, observe=observe)
        reader = cast(Loadable[TextReader], features)
        similarity = seen @ read_words(reader, classes, CAPTION, observe).T

        def among_words() -> tuple[Tensor, str]:
            words, vectors = read_vocabulary(reader, "subject", store, observe, CAPTION)
            given = {name.lower() for name in classes}
            rivals = vectors[[word not in given for word in words]]
            to_beat = [(some @ rivals.T).topk(WORD_RANK).values[:, -1] for some in seen.split(256)]
            count = len(rivals) + len(classes)
            rule = f"a class is among the {WORD_RANK} nearest of {count:,} words"
            return similarity.amax(1) > torch.cat(to_beat), rule

        return Scores(seen, similarity, "similarity", judge.threshold, among_words)
    if isinstance(judge, Classifier):
        indices = [judge.class_index(name) for name in classes]
        if twice := [
            name for name, i in zip(classes, indices, strict=True) if indices.count(i) > 1
        ]:
            raise UserError(f"'{twice[0]}' and '{twice[1]}' are one class. Give each class once.")
        both = extract(features, pictures, observe=observe, method=judge.logits_and_features)
        logits, seen = both[:, : judge.classes], both[:, judge.classes :]
        stands_out = torch.isin(logits.argmax(1), torch.tensor(indices))
        rule = f"a class has the highest of all {judge.classes:,} logits"
        return Scores(
            seen, logits[:, indices], "logit", judge.threshold, lambda: (stands_out, rule)
        )
    raise UserError(
        f"The extractor {judge.name} knows no classes. Choose timm/resnet50.tv_in1k or an "
        "open_clip model, or leave the class names empty to measure diversity alone."
    )


def divergences(counts: Tensor) -> dict[str, float]:
    """KL(classes || uniform), and KL(uniform || classes), which the authors' code computes."""
    shares, uniform = counts.double() / counts.sum(), 1 / len(counts)
    floored = (counts.double() + EMPTY_CLASS) / counts.sum()
    return {
        "kl_to_uniform": float(torch.xlogy(shares, shares / uniform).sum().clamp(min=0)),
        "kl_from_uniform": float((uniform * (uniform / floored).log()).sum().clamp(min=0)),
    }


def diversity(features: Tensor) -> dict[str, float | None]:
    """The mean cosine similarity over all pairs of different pictures, and 1 less that."""
    unit, count = F.normalize(features.double()), len(features)
    if count < 2:
        return {"similarity": None, "diversity": None}
    similarity = float(unit.sum(0).square().sum() - unit.square().sum()) / (count * (count - 1))
    return {"similarity": similarity, "diversity": 1 - similarity}
