"""The reference: the unfused network in plain fp32 PyTorch. Other engines must agree with it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from avpdn_stream.core.picture import AnyPixels
from avpdn_stream.engine.base import Outputs
from avpdn_stream.model.step import Step
from avpdn_stream.model.storage import load_network
from avpdn_stream.model.weights import Weights


def stack_on(device: str, pictures: Sequence[AnyPixels]) -> Tensor:
    """Makes one batch on that device, with a single copy if the pictures are all on the host."""
    if all(isinstance(picture, np.ndarray) for picture in pictures):
        batch = torch.from_numpy(np.stack(pictures))
        return batch if device == "cpu" else batch.pin_memory().to(device, non_blocking=True)
    # Each call into torch gives up the GIL, so a tensor that is already in place gets none.
    place = torch.device(device)
    return torch.stack(
        [
            p if isinstance(p, Tensor) and p.device == place else torch.as_tensor(p, device=place)
            for p in pictures
        ]
    )


class EagerEngine:
    name, precision, lanes = "eager", "fp32", 1

    def __init__(self, step: Step, device: str) -> None:
        self.device, self.batch_size = device, 1 if device == "cpu" else 8
        self.step = step.to(device).eval()

    @classmethod
    def load(cls, weights: Weights, device: str) -> "EagerEngine":
        return cls(Step(load_network(weights), weights.info), device)

    @torch.inference_mode()
    def __call__(self, pictures: Sequence[AnyPixels]) -> Outputs:
        return Outputs(*(each.cpu().numpy() for each in self.step(stack_on(self.device, pictures))))
