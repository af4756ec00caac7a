"""Converts weights to OpenVINO's format. Its arguments are WEIGHTS OUT PRECISION.

It runs as a process of its own, so that a run on the CPU never holds torch in memory.
"""

import sys
import tempfile
import zipfile
from pathlib import Path

import torch

from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.engine.quiet_openvino import openvino
from avpdn_stream.model.cpu_forms import use_cpu_forms
from avpdn_stream.model.fusing import fuse
from avpdn_stream.model.int8 import quantise
from avpdn_stream.model.step import Step
from avpdn_stream.model.storage import load_network
from avpdn_stream.model.weights import Weights


def convert(weights: Weights, out: Path, precision: str) -> None:
    """Writes a zip of the graph and its tensors: one file, and one with checksums."""
    step = Step(fuse(load_network(weights)), weights.info).eval()
    side = weights.info.architecture.input_size
    if precision == "int8":
        quantise(step.network, weights.info)
    if precision != "bf16":
        use_cpu_forms(step, side)
    example = torch.zeros(1, side, side, 3, dtype=torch.uint8)
    with torch.no_grad():
        model = openvino.convert_model(torch.export.export(step, (example,)))
    model.reshape(list(example.shape))  # The converter leaves it dynamic, which is slower.
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(out, "w") as archive:
        openvino.save_model(model, Path(folder, "model.xml"), compress_to_fp16=False)
        for name in ("model.xml", "model.bin"):
            archive.write(Path(folder, name), name)


if __name__ == "__main__":
    try:
        convert(Weights.open(Path(sys.argv[1])), Path(sys.argv[2]), sys.argv[3])
    except AvpdnError as error:
        sys.exit(str(error))
