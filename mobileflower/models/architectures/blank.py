"""Building a network whose weights are about to be loaded, without first drawing random ones."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.overrides import TorchFunctionMode

_DRAWS = {"normal_", "uniform_", "kaiming_uniform_"}


class Uninitialised(TorchFunctionMode):
    """Gives zeros for random draws. Unlike the meta device, it still computes fixed buffers."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _DRAWS:
            # Not left as allocated: truncated normals draw again until all values are in range.
            tensor = args[0] if args else kwargs["tensor"]
            tensor.detach().zero_()
            return tensor
        return func(*args, **kwargs)
