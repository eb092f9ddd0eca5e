"""Where training runs: the processor, a GPU, or several processes under `torchrun`."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed, nn


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    mixed_precision: bool = False
    rank: int = 0
    processes: int = 1

    def __str__(self) -> str:
        return self.device.type + (f" in {self.processes} processes" if self.processes > 1 else "")

    @property
    def leads(self) -> bool:
        """Only one process writes files."""
        return self.rank == 0

    @property
    def inference_batch(self) -> int:
        """On a processor, larger batches fall out of its caches."""
        return 8 if self.device.type == "cpu" else 64

    def place(self, module: nn.Module) -> nn.Module:
        return module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def replicated(self, module: nn.Module) -> nn.Module:
        """`module`, averaging its gradients with the other processes'."""
        if self.processes == 1:
            return module
        # Some networks have layers that the logits don't depend on, such as Inception's side head.
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    def training_precision(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.float16, enabled=self.mixed_precision)

    def teacher_precision(self) -> AbstractContextManager[Any]:
        """A teacher is never exported, so it may use bfloat16 on processors that have it."""
        if self.device.type != "cpu":
            return self.training_precision()
        return torch.autocast(
            "cpu", torch.bfloat16, enabled=bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        )

    def gathered[Item](self, item: Item) -> list[Item]:
        """Every process's `item`, in rank order."""
        if self.processes == 1:
            return [item]
        items = [item] * self.processes
        distributed.all_gather_object(items, item)
        return items


def leads() -> bool:
    """Whether this is the only process, or the first that `torchrun` started."""
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def best_hardware() -> Iterator[Hardware]:
    """CUDA or MPS where there is one, joined to the other processes that `torchrun` started.

    Inside, gradients are on whatever the caller's mode. Its random state comes back afterwards.
    """
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng():
        yield from _joined()


def _joined() -> Iterator[Hardware]:
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    accelerated = device.type != "cpu"
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Hardware(device, accelerated)
        return
    if accelerated:
        device = torch.device(device.type, int(os.environ["LOCAL_RANK"]))
        torch.accelerator.set_device_index(device)
    distributed.init_process_group(distributed.get_default_backend_for_device(device))
    try:
        yield Hardware(device, accelerated, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
