"""As much of the GPU engine as can be checked without a card."""

import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import timm
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from avpdn_stream.core.devices import Device, choose_device
from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.engine import agreement, choice, cuda_graph
from avpdn_stream.engine.base import Outputs
from avpdn_stream.engine.eager import EagerEngine
from avpdn_stream.model.fusing import ConvReLU, fuse, fuse_relus


@pytest.mark.skipif(sys.platform != "linux", reason="Triton")
@pytest.mark.parametrize("check", ["interpret", "compile"])
def test_attention_kernel(check, tmp_path):
    triton = {"TRITON_INTERPRET": str(int(check == "interpret")), "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.kernel_checks", check]
    done = subprocess.run(command, env=os.environ | triton, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def capture_hazards(step, pixels):
    """What would wait for the card or copy from the host. `pixels` is on the meta device."""
    hazards = []

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            tensors = [t for t in tree_leaves((arguments, keywords)) if isinstance(t, torch.Tensor)]
            if any(not tensor.is_meta and tensor.ndim for tensor in tensors):
                hazards.append(f"{operator} takes a host tensor")
            return operator(*arguments, **keywords or {})

    class Functions(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            if function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor):
                hazards.append(f"{function.__name__} copies from the host")
            if function is torch.Tensor.__getitem__:
                indices = arguments[1] if isinstance(arguments[1], tuple) else arguments[1:]
                hazards.extend("a list as index" for i in indices if isinstance(i, list))
            return function(*arguments, **keywords or {})

    try:
        with torch.no_grad(), Functions(), Operators():
            step(pixels)
    except (RuntimeError, NotImplementedError) as error:  # a meta tensor has no values to wait for
        hazards.append(str(error))
    return hazards


@pytest.mark.parametrize(
    "planted",
    [
        lambda x: x.sum().item(),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x + torch.tensor([1.0], device=x.device),
        lambda x: x + torch.ones(4).to(x.device),
        lambda x: x.cpu(),
        lambda x: 1 if x.any() else 0,
    ],
)
def test_the_scan_finds_planted_hazards(planted):
    assert capture_hazards(planted, torch.zeros(4, device="meta"))


@pytest.mark.skipif(sys.platform != "linux", reason="Triton")
def test_the_captured_step_has_no_hazard(shipped):
    step = cuda_graph.build_step(shipped, "meta", half=True, kernel=True)
    pixels = torch.zeros(4, 256, 256, 3, dtype=torch.uint8, device="meta")
    with mock.patch("avpdn_stream.model.attention_kernel.mixed_attention_kernel") as kernel:
        assert capture_hazards(step, pixels) == []
    assert kernel.__getitem__.call_count == sum(shipped.info.architecture.afe_blocks)


def fused_backbone(name):
    """Returns a backbone with its ReLUs folded, some images, and its last level before that."""
    torch.manual_seed(0)
    network = torch.nn.Module()
    network.backbone = timm.create_model(name, features_only=True).eval()
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):  # A fresh residual branch is zero.
            torch.nn.init.uniform_(norm.weight, 0.3, 0.8)
            torch.nn.init.normal_(norm.bias, std=0.1)
    images = torch.randn(2, 3, 64, 64)
    wanted = network.backbone(images)[-1]
    return fuse_relus(fuse(network).backbone), images, wanted


@torch.no_grad()
@pytest.mark.parametrize(("name", "folded"), [("resnet50d", 50), ("mobilenetv4_conv_small", 17)])
def test_folding_relus_changes_no_output(name, folded):
    fused, images, wanted = fused_backbone(name)
    assert sum(isinstance(module, ConvReLU) for module in fused.modules()) == folded
    torch.testing.assert_close(fused(images)[-1], wanted, atol=1e-4 * wanted.max(), rtol=0)


@pytest.mark.parametrize("residual", [None, torch.zeros(1, 8, 2, 2)])
def test_torch_takes_the_arguments_of_the_fused_convolutions(residual):
    """Wrong ones would be a TypeError. Right ones get as far as the missing back end."""
    with mock.patch.object(torch.Tensor, "is_cuda", True), pytest.raises(NotImplementedError):
        ConvReLU(torch.nn.Conv2d(8, 8, 1))(torch.zeros(1, 8, 2, 2), residual)


@torch.no_grad()
def test_the_half_precision_step_agrees_with_eager(shipped):
    pictures = agreement.sample_pictures(256)[:2]
    step = cuda_graph.build_step(shipped, "cpu", half=True, kernel=False)
    outputs = step(torch.from_numpy(np.stack(pictures)))
    assert all(output.dtype == torch.float32 for output in outputs)
    found = Outputs(*(output.numpy() for output in outputs))
    wanted = EagerEngine.load(shipped, "cpu")(pictures)
    agreement.compare_boxes(found.detections, wanted.detections, "fp16")
    agreement.compare_scenes(found.scene, wanted.scene, "fp16")


@pytest.mark.parametrize(("gigabytes", "largest"), [(4, 16), (11, 32), (80, 64)])
def test_the_engine_replays_the_smallest_graph_on_its_own_stream(shipped, gigabytes, largest):
    """torch.cuda is a mock that records the order of the calls."""
    cuda = mock.MagicMock()
    cuda.get_device_properties().total_memory = gigabytes * 2**30

    def capture(step, pixels, stream, pool):
        output = torch.zeros(len(pixels), dtype=torch.uint8)
        graph = getattr(cuda, f"graph{len(pixels)}")
        graph.replay.side_effect = lambda: output.copy_(pixels[:, 0, 0, 0])
        return cuda_graph.Captured(graph, pixels, (output,))

    with (
        mock.patch.object(torch, "cuda", cuda),
        mock.patch.multiple(cuda_graph, capture=capture, build_step=mock.DEFAULT),
    ):
        engine = cuda_graph.CudaGraphEngine(shipped, "cpu", "fp16", kernel=True)
        cuda.reset_mock()
        found = engine([torch.full((256, 256, 3), n, dtype=torch.uint8) for n in range(5)])
    assert (engine.batch_size, found.detections.tolist()) == (largest, [0, 1, 2, 3, 4])
    order = ["stream", "Stream().wait_event", "graph16.replay", "Event().record"]
    order.append("Event().synchronize")
    assert [name for name, *_ in cuda.mock_calls if name in order] == order


@pytest.mark.parametrize(("built_for", "cause"), [("13.0", "too old.*580"), (None, "without CUDA")])
def test_the_cause_of_having_no_gpu_is_named(built_for, cause):
    driver = mock.Mock(cuDriverGetVersion=lambda version: version.__setitem__(0, 12040))
    with (
        mock.patch("ctypes.CDLL", return_value=driver),
        mock.patch.object(torch.version, "cuda", built_for),
        pytest.raises(AvpdnError, match=cause),
    ):
        choose_device("cuda")


class FakeCard:
    device, precision, batch_size = "cpu", "fp16", 1

    def __init__(self, name, engine):
        self.name, self.engine = name, engine

    def __call__(self, pictures):
        if self.engine is None:
            raise RuntimeError("no C compiler")
        return self.engine(pictures)


def choose_on_fake_card(shipped, outputs, device="auto"):
    with (
        mock.patch.object(choice, "choose_device", return_value=Device("cuda:0")),
        mock.patch.object(choice, "_build", lambda name, *_: FakeCard(name, outputs.get(name))),
    ):
        return choice.choose_engine(shipped, device=device, engine="auto", precision="auto")


def test_auto_falls_back_and_says_why(shipped, reference, tmp_path, monkeypatch):
    monkeypatch.setenv("AVPDN_CACHE", str(tmp_path))
    right = reference

    def wrong(pictures):
        return (outputs := right(pictures))._replace(detections=outputs.detections * 0)

    assert choose_on_fake_card(shipped, {})[0].name == "openvino"
    with pytest.raises(AvpdnError, match="no engine works"):
        choose_on_fake_card(shipped, {}, "cuda")
    engine, reasons = choose_on_fake_card(shipped, {"cuda-graph": wrong, "eager": right})
    assert engine.name == "eager"
    assert "differs from the eager model" in reasons[0]
    assert reasons[1] == "cuda-graph-no-triton: no C compiler"
    assert choose_on_fake_card(shipped, {"cuda-graph": right})[1] == []
