"""Making any `nn.Module` one that returns logits for two classes or more."""

import copy
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.models.options import GivenEnding

_ENDINGS: dict[str, GivenEnding] = {
    "softmax": "softmax",
    "log_softmax": "softmax",
    "sigmoid": "sigmoid",
    "sigmoid_": "sigmoid",
}


class _Endings(TorchFunctionMode):
    """Watches each softmax and sigmoid, whether a layer or a call, and can leave one out."""

    def __init__(self, skipped: int | None = None) -> None:
        super().__init__()
        self.skipped = skipped
        self.seen: list[tuple[GivenEnding, torch.Tensor]] = []

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, ending = kwargs or {}, _ENDINGS.get(getattr(func, "__name__", ""))
        if ending and len(self.seen) == self.skipped:
            return args[0] if args else kwargs["input"]
        result = func(*args, **kwargs)
        if ending:
            self.seen.append((ending, result))
        return result


class _Logits(nn.Module):
    """Takes them from before a last softmax or sigmoid, from a record, or from a single logit."""

    def __init__(self, network: nn.Module, skipped: int | None, single: bool) -> None:
        super().__init__()
        self.network, self.skipped = network, skipped
        # The softmax of 0 and z is the sigmoid of z, and its complement.
        self.both = nn.Linear(1, 2, bias=False, device="meta") if single else None
        if self.both:
            self.both.weight = nn.Parameter(torch.tensor([[0.0], [1.0]]))

    def forward(self, photos: torch.Tensor) -> torch.Tensor:
        if self.skipped is None:
            logits = _scores(self.network(photos))
        else:
            with _Endings(self.skipped):
                logits = _scores(self.network(photos))
        result: torch.Tensor = self.both(logits.reshape(-1, 1)) if self.both else logits
        return result


def copied(given: nn.Module) -> nn.Module:
    """A float32 copy in eval mode on the CPU, so that the user's module stays as it was."""
    if isinstance(given, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return copied(given.module)
    if (compiled := getattr(given, "_orig_mod", None)) is not None:
        return copied(compiled)
    try:
        return copy.deepcopy(given).to("cpu", torch.float32).eval()
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"Can't copy the {type(given).__name__}, so as to leave yours unchanged. Load its "
            "state dict into a new one, and pass that."
        ) from error


def returning_logits(
    module: nn.Module, name: str, preprocessing: Preprocessing
) -> tuple[nn.Module, int, GivenEnding | None]:
    """The module, with how many outputs it had and the ending that was taken off it."""
    with _Endings() as watched:
        output = _run(module, name, preprocessing)
    scores = _scores(output)
    if not isinstance(scores, torch.Tensor) or scores.shape not in ((), (1,), (1, scores.numel())):
        gives = list(scores.shape) if isinstance(scores, torch.Tensor) else type(scores).__name__
        raise InputError(f"{name} returns {gives} for one photo. Make it return [1, classes].")
    ending, skipped = None, None
    if watched.seen and torch.equal(watched.seen[-1][1].flatten(), scores.flatten()):
        ending, skipped = watched.seen[-1][0], len(watched.seen) - 1
    elif scores.numel() > 1 and scores.min() >= 0 and abs(scores.sum() - 1) < 1e-5:
        raise InputError(f"{name} returns probabilities. Make it return the logits behind them.")
    if ending or scores is not output or scores.numel() == 1:
        module = _Logits(module, skipped, scores.numel() == 1).eval()
    return module, scores.numel(), ending


def _scores(output: Any) -> Any:
    """Hugging Face's networks return theirs in a record."""
    return getattr(output, "logits", output)


def _run(module: nn.Module, name: str, preprocessing: Preprocessing) -> Any:
    shape = [1, 1 if preprocessing.channels == "grey" else 3, *preprocessing.shape]
    photo = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    try:
        with torch.no_grad():
            return module(photo)
    except Exception as error:  # The user's own code may raise anything.
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{name} fails on a {shape} input: {cause}. Give the --size and --channels it takes."
        ) from error
