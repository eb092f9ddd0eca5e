"""From a folder of photos to a verified int8 image classifier in an Android app."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from mobileflower import memory, progress
from mobileflower.errors import GateFailed, InputError, MissingError, MobileflowerError

if TYPE_CHECKING:
    from mobileflower.api.audit import audit
    from mobileflower.api.bench import bench
    from mobileflower.api.bundle import bundle
    from mobileflower.api.compare import compare
    from mobileflower.api.doctor import doctor
    from mobileflower.api.evaluate import evaluate
    from mobileflower.api.export import export
    from mobileflower.api.predict import predict
    from mobileflower.api.train import train
    from mobileflower.api.tune import tune
    from mobileflower.api.verify import verify

# Each library reads its switch as it loads, and the processes that we start inherit them.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

__version__ = "0.2.0"
__all__ = [
    "GateFailed",
    "InputError",
    "MissingError",
    "MobileflowerError",
    "audit",
    "bench",
    "bundle",
    "compare",
    "doctor",
    "evaluate",
    "export",
    "memory",
    "predict",
    "progress",
    "train",
    "tune",
    "verify",
]


def __getattr__(name: str) -> Any:
    # Commands load on first use, because several of them import torch.
    if name in __all__:
        return getattr(import_module(f"mobileflower.api.{name}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
