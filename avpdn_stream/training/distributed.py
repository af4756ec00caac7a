"""The processes that `torchrun` started, or this one alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import nn

from avpdn_stream.core.errors import UsageError

PATIENCE = timedelta(hours=2)  # the others wait while the leader reads labels or scores

Value = TypeVar("Value")


@dataclass(frozen=True)
class Group:
    device: str
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """The leader alone reads the checkpoint, writes files and logs."""
        return self.rank == 0

    def positions(self, batch_size: int) -> range:
        if batch_size % self.size:
            raise UsageError(f"{self.size} processes cannot share a batch of {batch_size} evenly")
        return range(self.rank, batch_size, self.size)

    def from_leader(self, value: Value) -> Value:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def greatest(self, *numbers: float) -> list[float]:
        if self.size == 1:
            return list(numbers)
        both = torch.tensor(numbers, dtype=torch.float64, device=self.device)
        dist.all_reduce(both, dist.ReduceOp.MAX)
        return both.tolist()

    def share(self, module: nn.Module) -> nn.Module:
        """The same module, with gradients averaged over the processes."""
        return nn.parallel.DistributedDataParallel(module) if self.size > 1 else module


@contextmanager
def joined(device: str) -> Iterator[Group]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Group(device)
        return
    if device != "cpu":
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if device == "cpu" else "nccl", timeout=PATIENCE)
    try:
        yield Group(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
