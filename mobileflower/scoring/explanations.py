"""Maps of where in a photo a model found its answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, cast

import numpy as np
from numpy.typing import NDArray

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.formats.exported import ExportedModel
from mobileflower.model import Model

if TYPE_CHECKING:
    from mobileflower.models.classifier import Classifier

Method = Literal["Grad-CAM", "SCDA mask", "occlusion"]

# A feature map followed by more layers than a head has is early, as a transformer's patches are.
_LONGEST_HEAD = 12
_CELLS, _COVERED_CELLS = 10, 3


@dataclass(frozen=True)
class Explanation:
    method: Method
    heat: NDArray[np.float32]
    """A coarse map over the model's input, from 0 to 1."""


def explain(predictor: Model, pixels: Pixels, output: int) -> Explanation:
    """SCDA's own mask, else Grad-CAM, else occlusion, which needs no gradients or feature map."""
    if not isinstance(predictor, ExportedModel):
        classifier = cast("Classifier", predictor)
        if callable(getattr(classifier.module, "mask", None)):
            return Explanation("SCDA mask", _own_mask(classifier, pixels))
        if (heat := _grad_cam(classifier, pixels, output)) is not None:
            return Explanation("Grad-CAM", _from_zero_to_one(heat))
    return Explanation("occlusion", _from_zero_to_one(_occlusion(predictor, pixels, output)))


def _own_mask(classifier: Classifier, pixels: Pixels) -> NDArray[np.float32]:
    import torch

    from mobileflower.models.classifier import normalised

    with torch.inference_mode():
        inputs = normalised(torch.tensor(pixels[None]), classifier.preprocessing)
        return classifier.module.mask(inputs)[0].float().numpy()  # type: ignore[operator]


def _grad_cam(classifier: Classifier, pixels: Pixels, output: int) -> NDArray[np.float32] | None:
    """The last feature map's channels, each weighted by the answer's mean gradient in it."""
    import torch

    from mobileflower.models.classifier import normalised

    results: list[object] = []
    hooks = [
        layer.register_forward_hook(lambda _layer, _inputs, result: results.append(result))
        for layer in classifier.module.modules()
        if not isinstance(layer, torch.jit.ScriptModule)
    ]
    try:
        with torch.inference_mode(False), torch.enable_grad():
            inputs = normalised(torch.tensor(pixels[None]), classifier.preprocessing)
            score = classifier.module(inputs.requires_grad_())[0, output]
    finally:
        for hook in hooks:
            hook.remove()
    for features in reversed(results[-_LONGEST_HEAD:]):
        if not (isinstance(features, torch.Tensor) and features.requires_grad):
            continue
        if features.dim() == 4 and _is_map_of(features.shape[2:], pixels):
            (gradient,) = torch.autograd.grad(score, features)
            return (gradient.mean((2, 3), keepdim=True) * features.detach()).sum(1)[0].numpy()
    return None


def _is_map_of(shape: Sequence[int], pixels: Pixels) -> bool:
    """Whether `shape` is the photo's, scaled down. A channels-last tensor's isn't."""
    rows, columns = shape
    aspect = pixels.shape[1] / pixels.shape[0]
    return rows * columns > 1 and abs(rows * aspect - columns) < max(aspect, 1)


def _occlusion(predictor: Model, pixels: Pixels, output: int) -> NDArray[np.float32]:
    """How far the answer's log-odds fall, on average, when a patch over each cell is blanked."""
    down, across = (np.linspace(0, n, _CELLS + 1).round().astype(int) for n in pixels.shape[:2])
    blank = pixels.mean((0, 1)).astype(np.uint8)
    whole = _log_odds(predictor, pixels[None], output)
    falls, covers = np.zeros((2, _CELLS, _CELLS), np.float32)
    starts = range(_CELLS - _COVERED_CELLS + 1)
    for row in starts:
        covered = np.repeat(pixels[None], len(starts), axis=0)
        rows = slice(down[row], down[row + _COVERED_CELLS])
        for column in starts:
            covered[column, rows, across[column] : across[column + _COVERED_CELLS]] = blank
        for column, fall in enumerate(whole - _log_odds(predictor, covered, output)):
            cells = np.s_[row : row + _COVERED_CELLS, column : column + _COVERED_CELLS]
            falls[cells] += fall
            covers[cells] += 1
    return falls / covers


def _log_odds(predictor: Model, pixels: Pixels, output: int) -> NDArray[np.float32]:
    probabilities = predictor.probabilities(pixels)
    others = np.delete(probabilities, output, axis=1).sum(1)
    if predictor.ending == "sigmoid":
        others = (1 - probabilities[:, output]).clip(np.finfo(np.float32).eps)
    return np.log(probabilities[:, output] + 1e-30) - np.log(others + 1e-30)


def _from_zero_to_one(heat: NDArray[np.float32]) -> NDArray[np.float32]:
    return heat.clip(0) / max(heat.max(), np.float32(1e-12))
