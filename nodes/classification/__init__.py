"""Nodes that look at pictures: to sort them, and to name and evaluate concepts."""

from .by_groups import SortByGroups
from .classify import ConceptClassifier
from .evaluate import ConceptEvaluate
from .features import ConceptFeatures
from .name import ConceptName
from .results import PicturesWithLabel, SaveLabels

NODES: list[type] = [
    SortByGroups,
    ConceptClassifier,
    PicturesWithLabel,
    SaveLabels,
    ConceptFeatures,
    ConceptName,
    ConceptEvaluate,
]
