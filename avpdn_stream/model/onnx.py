"""Weights as ONNX: the same step that the engines run, for any batch size."""

import warnings
from pathlib import Path

import torch
from torch import Tensor

from avpdn_stream.model.fusing import fuse
from avpdn_stream.model.step import Step
from avpdn_stream.model.storage import load_network
from avpdn_stream.model.weights import Weights

OPSET = 18


class _CastFirst(Step):
    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return super().forward(pixels.float())  # TensorRT can do nothing else with uint8


def write_onnx(weights: Weights, out: Path) -> None:
    step = _CastFirst(fuse(load_network(weights)), weights.info).eval()
    side = weights.info.architecture.input_size
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="(?!avpdn_stream)")  # The exporter has many.
        program = torch.onnx.export(
            step,
            (torch.zeros(2, side, side, 3, dtype=torch.uint8),),
            input_names=["pixels"],
            output_names=["detections", "scene"][: 1 + weights.info.architecture.scene_head],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props.update(weights.info.to_metadata())
    program.save(out, external_data=False)
