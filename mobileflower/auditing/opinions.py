"""What the other photos say about each photo. Its own label and its copies have no say.

Two judges vote: a ridge regression, cross-validated, which sees a class as a whole, and the nearest
photos, which see its corners. Neither can memorise a wrong label.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax

from mobileflower.scoring.metrics import Labels

type Floats = NDArray[np.float32]
type Indices = NDArray[np.intp]

_FOLDS, _RIDGE = 20, 2.0
_VOTERS, _VOTE_TEMPERATURE = 10, 0.1
_PAIRS_AT_ONCE = 8_000_000
# The judges' weights are fitted as if this share of labels were random, which the wrong ones are.
_ASSUMED_NOISE = 0.05
_FITTED_SCORES = 1_000_000
_USUAL_WEIGHTS = (5.0, 3.0)


@dataclass(frozen=True)
class Nearest:
    photos: Indices
    similarity: Floats
    """Both are `[photos, count]`. Where there are too few others, the similarity is -inf."""


def nearest(features: Floats, groups: Indices, count: int) -> Nearest:
    """By cosine, outside each photo's own group of copies."""
    unit, count = _unit(features), min(count, len(features))
    photos = np.empty((len(unit), count), np.intp)
    similarity = np.empty(photos.shape, np.float32)
    step = max(_PAIRS_AT_ONCE // len(unit), 1)
    for rows in (slice(start, start + step) for start in range(0, len(unit), step)):
        cosines = unit[rows] @ unit.T
        cosines[groups[rows, None] == groups] = -np.inf
        photos[rows] = np.argpartition(cosines, -count, axis=1)[:, -count:]
        similarity[rows] = np.take_along_axis(cosines, photos[rows], 1)
    return Nearest(photos, similarity)


def opinions(features: Floats, labels: Labels, groups: Indices, classes: int) -> Floats:
    """`[photos, classes]` probabilities."""
    centred = _unit(features - features.mean(0))
    # Without weights, a small class's photos would all look like its large neighbours'.
    sizes = np.bincount(labels)[labels]
    weights = np.sqrt(np.median(sizes) / sizes).astype(np.float32)
    judges = np.stack(
        [
            _regression(centred, labels, weights, groups, classes),
            _votes(nearest(centred, groups, _VOTERS), labels, weights, classes),
        ]
    )
    return softmax(np.tensordot(_trust(judges, labels), judges, 1), axis=1)


def _regression(
    features: Floats, labels: Labels, weights: Floats, groups: Indices, classes: int
) -> Floats:
    inputs = np.column_stack([features, np.ones(len(features), np.float32)])
    weighted, targets = inputs * weights[:, None], np.zeros((len(labels), classes), np.float32)
    targets[np.arange(len(labels)), labels] = 1
    gram, moments = weighted.T @ inputs + _RIDGE * np.eye(inputs.shape[1]), weighted.T @ targets
    # Dealt in class order, so that every fold leaves out the same share of each class.
    firsts = np.unique(groups)
    turn = np.empty(len(groups), np.intp)
    turn[firsts[np.argsort(labels[firsts], kind="stable")]] = np.arange(len(firsts))
    scores = np.empty_like(targets)
    for fold in range(min(_FOLDS, len(firsts))):
        out = turn[groups] % _FOLDS == fold
        left_out = weighted[out].T
        solved = np.linalg.solve(gram - left_out @ inputs[out], moments - left_out @ targets[out])
        scores[out] = inputs[out] @ solved
    return scores


def _votes(near: Nearest, labels: Labels, weights: Floats, classes: int) -> Floats:
    say = np.exp(near.similarity / _VOTE_TEMPERATURE) * weights[near.photos]
    votes = np.zeros((len(labels), classes), np.float32)
    np.add.at(votes, (np.arange(len(labels))[:, None], labels[near.photos]), say)
    return votes / votes.sum(1, keepdims=True).clip(1e-30)


def _trust(judges: Floats, labels: Labels) -> Floats:
    """The weight for each judge that makes the given labels likeliest."""
    stride = judges[0].size // _FITTED_SCORES + 1
    sample, labels = judges[:, ::stride].astype(np.float64), labels[::stride]

    def loss(trust: NDArray[np.float64]) -> float:
        own = softmax(np.tensordot(trust, sample, 1), axis=1)[np.arange(len(labels)), labels]
        return -np.log((1 - _ASSUMED_NOISE) * own + _ASSUMED_NOISE / judges.shape[2]).mean()

    return minimize(loss, _USUAL_WEIGHTS, bounds=[(0, 30)] * len(judges)).x.astype(np.float32)


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
