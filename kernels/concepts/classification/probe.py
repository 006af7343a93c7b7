"""The paper's probe (section 5.6): a logistic regression from a picture's weights to its class."""

import importlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...errors import UserError, needs
from .predictions import NO_MATCH, Prediction

FOLDS = 5


def subfolder(name: str) -> str:
    """The class that a picture's name gives it: `cats/old/1.jpg` is of `cats`, `2.jpg` of none."""
    folder, slash, _ = name.partition("/")
    return folder if slash else ""


def check_probe(names: Iterable[str]) -> list[str]:
    """The classes that pictures with these names would teach a probe, if one can be fitted."""
    with needs("scikit-learn", "The probe"):
        importlib.import_module("sklearn")
    if len(classes := sorted(set(map(subfolder, names)) - {""})) < 2:
        raise UserError(
            f"The probe needs pictures of two classes or more, but has {len(classes)}. Put some "
            "pictures in one subfolder for each class and pass their names, or turn the probe off."
        )
    return classes


class Probe:
    """Fitted on the pictures that have a given class. A rare class counts as much as any other."""

    def __init__(self, predictions: Sequence[Prediction]) -> None:
        from sklearn.linear_model import LogisticRegression

        # Again, as some files may have been unreadable.
        check_probe(prediction.name for prediction in predictions)
        self.weights = [prediction.signed for prediction in predictions if prediction.given]
        self.given = [prediction.given for prediction in predictions if prediction.given]
        # Weights differ by less than 1, for which the usual penalty would be far too strong.
        self.model = LogisticRegression(C=100, class_weight="balanced", max_iter=1000)
        self.model.fit(self.weights, self.given)

    def relabel(self, prediction: Prediction) -> Prediction:
        """With the likeliest class as its label, unless it fits no concept at all."""
        if prediction.label == NO_MATCH:
            return prediction
        (probabilities,) = self.model.predict_proba([prediction.signed])
        label = str(self.model.classes_[probabilities.argmax()])
        relabelled = prediction.relabelled(label, float(probabilities.max()))
        return replace(relabelled, leaders=prediction.joined)

    def held_out_accuracy(self) -> float | None:
        """By cross-validation on the given classes. None if one of them has a single picture."""
        from sklearn.model_selection import cross_val_predict

        if (folds := min(FOLDS, *Counter(self.given).values())) < 2:
            return None
        return float(
            (cross_val_predict(self.model, self.weights, self.given, cv=folds) == self.given).mean()
        )
