"""Comparing an exported file's answers with the float model's."""

import math
from collections import Counter

import numpy as np

from mobileflower.data.photos.sets import PhotoSet
from mobileflower.gate.report import ChangedAnswer, ClassResult, Parity
from mobileflower.gate.statistics import Evidence, Judgement
from mobileflower.model import Ending, Probabilities
from mobileflower.scoring.evaluation import Mistake
from mobileflower.scoring.metrics import Labels, scores_of

_CHANGES_SHOWN = 24


def compare(
    evidence: Evidence, judgement: Judgement, photos: PhotoSet, names: tuple[str, ...]
) -> Parity:
    reference, exported, labels = (
        evidence.before[0],
        np.nan_to_num(evidence.after[0]),
        evidence.labels,
    )
    before, after = reference.argmax(1), exported.argmax(1)
    classes = before if labels is None else labels
    changed = np.flatnonzero(evidence.changed)
    costliest = changed[np.argsort(-evidence.losses[changed], kind="stable")]
    pairs = Counter(zip(classes.tolist(), after.tolist(), strict=True))
    return Parity(
        verdict=judgement.verdict,
        photos_needed=judgement.photos_needed,
        float_scores=None if labels is None else scores_of(reference, labels),
        scores=None if labels is None else scores_of(exported, labels),
        drop=judgement.drop,
        estimated_drop=judgement.estimated_drop,
        changed=100 * float(evidence.changed.mean()),
        changed_answers=[
            ChangedAnswer(
                photos.photos[index].name,
                None,
                None if labels is None else names[labels[index]],
                *_answer(reference[index], names, evidence.ending),
                *_answer(exported[index], names, evidence.ending),
            )
            for index in costliest[:_CHANGES_SHOWN]
        ],
        classes=_by_class(before, after, classes, names),
        collapsed=[names[index] for index in judgement.collapsed],
        mistakes=[Mistake(names[a], names[b], n) for (a, b), n in pairs.most_common() if a != b],
    )


def _answer(scores: Probabilities, names: tuple[str, ...], ending: Ending) -> tuple[str, float]:
    if ending == "open" and scores.sum() < 0.5:
        return "none of these", float(1 - scores.sum())
    if ending == "sigmoid":
        given = ", ".join(names[index] for index in np.flatnonzero(scores > 0.5))
        return given or "no label", float(scores.max())
    return names[scores.argmax()], float(scores.max())


def _by_class(
    before: Labels, after: Labels, labels: Labels, names: tuple[str, ...]
) -> list[ClassResult]:
    was, now = before == labels, after == labels
    tallies = (
        np.bincount(labels[kept], minlength=len(names)).tolist()
        for kept in (slice(None), was, now, was != now)
    )
    results = [
        # The sign test, held to three standard deviations because every class takes it.
        ClassResult(name, n, 100 * old / n, 100 * new / n, old - new > 3 * math.sqrt(flipped))
        for name, n, old, new, flipped in zip(names, *tallies, strict=True)
        if n
    ]
    return sorted(results, key=lambda result: (result.top1 - result.float_top1, result.top1))
