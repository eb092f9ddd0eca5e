"""From a folder of photos to a verified int8 image classifier in an Android app."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mobileflower.errors import GateFailed, InputError, MissingError, MobileflowerError

if TYPE_CHECKING:
    from mobileflower.api.bench import bench
    from mobileflower.api.bundle import bundle
    from mobileflower.api.doctor import doctor
    from mobileflower.api.evaluate import evaluate
    from mobileflower.api.export import export
    from mobileflower.api.predict import predict
    from mobileflower.api.train import train
    from mobileflower.api.tune import tune
    from mobileflower.api.verify import verify

__version__ = "0.1.0"
__all__ = [
    "GateFailed",
    "InputError",
    "MissingError",
    "MobileflowerError",
    "bench",
    "bundle",
    "doctor",
    "evaluate",
    "export",
    "predict",
    "train",
    "tune",
    "verify",
]


def __getattr__(name: str) -> Any:
    # Commands load on first use, because several of them import torch.
    if name in __all__:
        return getattr(import_module(f"mobileflower.api.{name}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
