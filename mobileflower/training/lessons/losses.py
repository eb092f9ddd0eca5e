"""The terms that training minimises."""

import torch
from torch.nn import functional


def class_weights(labels: torch.Tensor, classes: int) -> torch.Tensor:
    """One over the square root of each class's size, with a mean of one over the photos.

    Rare classes aren't drowned, and their few photos aren't learnt by heart either.
    """
    weights = torch.bincount(labels, minlength=classes).clamp(min=1).float().rsqrt()
    return weights / weights[labels].mean()


def label_loss(logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Cross-entropy against rows of probabilities."""
    return functional.cross_entropy(logits, targets * weights)


def teacher_loss(logits: torch.Tensor, softened: torch.Tensor, temperature: float) -> torch.Tensor:
    """Hinton's term. Squaring the temperature keeps its gradients the size of the labels'."""
    student = (logits / temperature).log_softmax(1)
    return functional.kl_div(student, softened, reduction="batchmean") * temperature**2


def feature_loss(projected: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    return 1 - functional.cosine_similarity(projected, wanted).mean()


def loss_and_top1(logits: torch.Tensor, labels: torch.Tensor) -> tuple[float, float]:
    right = logits.argmax(1) == labels
    return functional.cross_entropy(logits, labels).item(), 100 * right.float().mean().item()
