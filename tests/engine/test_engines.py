"""The shipped weights on the CPU, weights files, and the cache of conversions."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from avpdn_stream import AvpdnError, Detector, Settings
from avpdn_stream.engine import agreement
from avpdn_stream.engine.base import Outputs
from avpdn_stream.engine.cpu import OpenVinoEngine
from avpdn_stream.engine.eager import EagerEngine
from avpdn_stream.model.cpu_forms import SummedRows
from avpdn_stream.model.deformable import DeformableAttention
from avpdn_stream.model.int8 import FakeQuantised
from avpdn_stream.model.weights import Weights
from tests.networks import randomised


@pytest.mark.parametrize("precision", ["fp32", "int8", "bf16"])
def test_openvino_agrees_with_eager(shipped, precision):
    if precision == "bf16" and not torch.cpu._is_avx512_bf16_supported():
        pytest.skip("this processor has no bf16")
    engine = OpenVinoEngine(shipped, precision)
    agreement.check_engine(engine, shipped)
    if precision == "fp32":
        pictures = agreement.sample_pictures(shipped.info.architecture.input_size)
        found, wanted = (e(pictures).detections for e in (engine, EagerEngine.load(shipped, "cpu")))
        assert agreement.distance(found, wanted) < 1e-3


@pytest.fixture(scope="module")
def int8(shipped):
    return OpenVinoEngine(shipped, "int8")


SHIFTS = {"right": [0.04, 0, 0.04, 0, 0], "up": [0, -0.04, 0, -0.04, 0]}


@pytest.mark.parametrize("fault", [*SHIFTS, "swapped", "stale", "nan", "zero"])
def test_the_check_catches_a_fault_under_int8s_noise(shipped, int8, reference, fault):
    def faulty(pictures):
        if fault == "swapped":
            pictures = [picture[..., ::-1].copy() for picture in pictures]
        seen.extend(pictures)
        detections = int8(seen[:1] if fault == "stale" else pictures).detections
        scale = {"nan": np.nan, "zero": 0}.get(fault, 1)
        return Outputs(detections * scale + SHIFTS.get(fault, 0), int8(pictures).scene)

    seen, faulty.precision, faulty.batch_size = [], "int8", 1
    cause = "shifted by 4%" if fault in SHIFTS else "red and blue" if fault == "swapped" else None
    with pytest.raises(AvpdnError, match=cause):
        agreement.check_engine(faulty, shipped)


def test_the_check_catches_a_wrong_scene():
    wanted = np.array([[0.9, 0.1, 0], [0, 0.1, 0.9]], np.float32)
    agreement.compare_scenes(wanted * 0.95, wanted, "int8")
    for found in (None, wanted[:, ::-1], wanted[[0, 0]], wanted * np.nan):
        with pytest.raises(AvpdnError, match="scene"):
            agreement.compare_scenes(found, wanted, "int8")


def test_int8_runs_on_integer_kernels(shipped):
    graph = OpenVinoEngine(shipped, "int8").idle.get().get_compiled_model().get_runtime_model()
    kernels = [node.get_rt_info() for node in graph.get_ops()]
    integer = [
        kernel
        for kernel in kernels
        if kernel["layerType"].astype(str) in ("Convolution", "GroupConvolution", "FullyConnected")
        and kernel["runtimePrecision"].astype(str) in ("u8", "i8")
    ]
    assert len(integer) >= 0.9 * len(shipped.info.int8_ranges) > 0


def test_rounded_weights_are_whole_steps_and_keep_each_channels_sum():
    torch.manual_seed(0)
    exact = (layer := torch.nn.Linear(300, 40)).weight.detach().clone()
    steps = FakeQuantised(layer, [0.0, 1.0], None).steps[:, None]
    rounded, errors = layer.weight / steps, (layer.weight - exact) / steps
    torch.testing.assert_close(rounded, rounded.round(), atol=1e-4, rtol=0)
    assert errors.sum(1).abs().max() <= 0.501 and errors.abs().max() < 0.6


def test_weights_of_format_1_still_run_in_int8(shipped, tmp_path):
    info, metadata = shipped.info, shipped.info.to_metadata()
    unscaled = {
        name: ends for name, ends in info.int8_ranges.items() if name not in info.int8_scales
    }
    del metadata["int8_scales"]
    metadata |= {"format_version": "1", "int8_ranges": json.dumps(unscaled)}
    save_file(load_file(shipped.path), tmp_path / "w", metadata)
    agreement.check_engine(OpenVinoEngine(Weights.open(tmp_path / "w"), "int8"), shipped)


def test_summed_rows_sample_as_grid_sample_does_also_beyond_the_edges(shipped):
    attention = randomised(DeformableAttention(shipped.info.architecture))
    inputs = torch.randn(1, 30, 128), 1.5 * torch.rand(1, 30, 4), torch.randn(1, 1344, 128)
    torch.testing.assert_close(
        SummedRows(attention)(*inputs), attention(*inputs), atol=1e-4, rtol=0
    )


def test_the_shipped_file(shipped):
    assert shipped.path.stat().st_size <= 25e6
    assert "non-commercial" in shipped.info.terms
    assert shipped.sha256 in (shipped.path.parent / "MODEL_CARD.md").read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": "99"}, "needs a newer avpdn-stream"),
        ({"architecture": '{"backbone": "x"}'}, "not usable"),
        ({"classes": '["a", "b"]'}, "does not fit"),
    ],
)
def test_wrong_metadata_is_named(shipped, tmp_path, change, cause):
    save_file(load_file(shipped.path), tmp_path / "w", shipped.info.to_metadata() | change)
    with pytest.raises(AvpdnError, match=cause):
        Detector(Settings(weights=tmp_path / "w", engine="eager"))


def test_a_pickle_is_not_opened(tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "model.pt")
    with pytest.raises(AvpdnError, match="not usable as AVPDN weights"):
        Weights.open(tmp_path / "model.pt")


def test_of_two_processes_one_makes_a_cached_file(tmp_path):
    script = """
import time
from avpdn_stream.core.cache import cached
def make(path):
    print("made")
    path.write_text("half")
    time.sleep(1)
    path.write_text("whole")
print(cached("a.txt", 1, make).read_text())
"""
    options = {"env": os.environ | {"AVPDN_CACHE": str(tmp_path)}, "stdout": subprocess.PIPE}
    both = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(2)]
    assert sorted(process.communicate()[0] for process in both) == [b"made\nwhole\n", b"whole\n"]
