"""The shipped weights on the CPU, weights files, and the cache of conversions."""

import os
import subprocess
import sys

import pytest
from safetensors.torch import load_file, save_file

from avpdn_stream import AvpdnError, Detector, Settings
from avpdn_stream.engine import agreement
from avpdn_stream.engine.cpu import OpenVinoEngine
from avpdn_stream.engine.eager import EagerEngine
from avpdn_stream.model.weights import Weights


@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [("fp32", 1e-3), ("int8", agreement.TOLERANCE), ("auto", agreement.BF16_TOLERANCE)],
)
def test_openvino_agrees_with_eager(shipped, precision, tolerance):
    pictures = agreement.sample_pictures(256)
    found = OpenVinoEngine(shipped, precision)(pictures)
    assert agreement.distance(found, EagerEngine(shipped, "cpu")(pictures)) < tolerance


def test_int8_runs_on_integer_kernels(shipped):
    graph = OpenVinoEngine(shipped, "int8").idle.get().get_compiled_model().get_runtime_model()
    kernels = [node.get_rt_info() for node in graph.get_ops()]
    integer = [
        kernel
        for kernel in kernels
        if kernel["layerType"].astype(str) in ("Convolution", "FullyConnected")
        and kernel["runtimePrecision"].astype(str) == "u8"
    ]
    assert len(integer) >= 0.9 * len(shipped.info.int8_ranges) > 0


def test_the_shipped_file(shipped):
    assert shipped.path.stat().st_size <= 25e6
    assert "non-commercial" in shipped.info.terms
    assert shipped.sha256 in (shipped.path.parent / "MODEL_CARD.md").read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": "2"}, "needs a newer avpdn-stream"),
        ({"architecture": '{"backbone": "x"}'}, "not usable"),
        ({"classes": '["a", "b"]'}, "does not fit"),
    ],
)
def test_wrong_metadata_is_named(shipped, tmp_path, change, cause):
    save_file(load_file(shipped.path), tmp_path / "w", shipped.info.to_metadata() | change)
    with pytest.raises(AvpdnError, match=cause):
        Detector(Settings(weights=tmp_path / "w", engine="eager"))


def test_a_pickle_is_not_opened(tmp_path):
    import torch

    torch.save({"weight": torch.ones(1)}, tmp_path / "model.pt")
    with pytest.raises(AvpdnError, match="not usable as AVPDN weights"):
        Weights.open(tmp_path / "model.pt")


def test_of_two_processes_one_makes_a_cached_file(tmp_path):
    script = """
import time
from avpdn_stream.cache import cached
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
