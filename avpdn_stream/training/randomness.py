"""Draws from torch's generator, as torchvision's augmentations do, so that one seed fixes all."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded(*numbers: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(hash(numbers))
        yield


def uniform(low: float, high: float) -> float:
    return low + (high - low) * torch.rand(()).item()


def chance(probability: float) -> bool:
    return uniform(0, 1) < probability
