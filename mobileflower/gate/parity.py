"""Comparing an exported file's answers with the float model's."""

import numpy as np

from mobileflower.data.photos.sets import PhotoSet
from mobileflower.gate.report import ChangedAnswer, ClassResult, Parity
from mobileflower.gate.statistics import answers_of, estimated_losses, judge
from mobileflower.model import Probabilities
from mobileflower.scoring.metrics import Labels, scores_of

_CHANGES_SHOWN = 24


def compare(
    reference: Probabilities,
    exported: Probabilities,
    photos: PhotoSet,
    names: tuple[str, ...],
    max_drop: float,
    synthetic: bool,
) -> Parity:
    exported = np.nan_to_num(exported)
    labels, before, after = photos.labels, reference.argmax(1), answers_of(exported)
    judgement = judge(reference, exported, labels, max_drop)
    # Synthetic images can expose a collapse, but can't vouch for real photos.
    verdict = "inconclusive" if synthetic and judgement.verdict == "passed" else judgement.verdict
    changed = np.flatnonzero(before != after)
    costliest = changed[np.argsort(-estimated_losses(reference, exported)[changed], kind="stable")]
    return Parity(
        verdict=verdict,
        photos_needed=judgement.photos_needed,
        float_scores=None if labels is None else scores_of(reference, labels),
        scores=None if labels is None else scores_of(exported, labels),
        drop=judgement.drop,
        estimated_drop=judgement.estimated_drop,
        changed=100 * len(changed) / len(photos),
        changed_answers=[
            ChangedAnswer(
                photo=photos.photos[index].name,
                thumbnail=None,
                truth=None if labels is None else names[labels[index]],
                float_label=names[before[index]],
                float_score=float(reference[index].max()),
                label=names[after[index]],
                score=float(exported[index].max()),
            )
            for index in costliest[:_CHANGES_SHOWN]
        ],
        classes=_by_class(before, after, before if labels is None else labels, names),
    )


def _by_class(
    before: Labels, after: Labels, labels: Labels, names: tuple[str, ...]
) -> list[ClassResult]:
    counts, was, now = (
        np.bincount(labels[kept], minlength=len(names)).tolist()
        for kept in (slice(None), before == labels, after == labels)
    )
    results = [
        ClassResult(name, count, 100 * old / count, 100 * new / count)
        for name, count, old, new in zip(names, counts, was, now, strict=True)
        if count
    ]
    return sorted(results, key=lambda result: (result.top1 - result.float_top1, result.top1))
