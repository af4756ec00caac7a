"""As much of the GPU engine as can be checked without a card."""

import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from avpdn_stream.core.devices import Device
from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.engine import agreement, choice, cuda_graph
from avpdn_stream.engine.eager import EagerEngine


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


@pytest.fixture(scope="module")
def reference(shipped):
    pictures = agreement.sample_pictures(256)
    return pictures, agreement.run_in_batches(EagerEngine.load(shipped, "cpu"), pictures)


@torch.no_grad()
def test_the_half_precision_step_agrees_with_eager(shipped, reference):
    pictures, wanted = reference
    step = cuda_graph.build_step(shipped, "cpu", half=True, kernel=False)
    found = step(torch.from_numpy(np.stack(pictures[:2])))
    assert found.dtype == torch.float32
    assert agreement.distance(found.numpy(), wanted[:2]) < agreement.TOLERANCE


@pytest.mark.parametrize("spoil", [lambda o: o[::-1], lambda o: o * np.nan, lambda o: o * 0])
def test_agreement_notices_a_wrong_engine(reference, spoil):
    assert agreement.distance(spoil(reference[1]), reference[1]) > agreement.TOLERANCE


class FakeCard:
    device, precision, batch_size = "cpu", "fp16", 16

    def __init__(self, name, output):
        self.name, self.output = name, output

    def __call__(self, pictures):
        if self.output is None:
            raise RuntimeError("no C compiler")
        return self.output[-len(pictures) :]


def choose_on_fake_card(shipped, outputs, device="auto"):
    with (
        mock.patch.object(choice, "choose_device", return_value=Device("cuda:0")),
        mock.patch.object(choice, "_build", lambda name, *_: FakeCard(name, outputs.get(name))),
    ):
        return choice.choose_engine(shipped, device=device, engine="auto", precision="auto")


def test_auto_falls_back_and_says_why(shipped, reference, tmp_path, monkeypatch):
    monkeypatch.setenv("AVPDN_CACHE", str(tmp_path))
    right = reference[1]
    assert choose_on_fake_card(shipped, {})[0].name == "openvino"
    with pytest.raises(AvpdnError, match="no engine works"):
        choose_on_fake_card(shipped, {}, "cuda")
    engine, reasons = choose_on_fake_card(shipped, {"cuda-graph": right * 0, "eager": right})
    assert engine.name == "eager"
    assert "differs from the eager model" in reasons[0]
    assert reasons[1] == "cuda-graph-no-triton: no C compiler"
    assert choose_on_fake_card(shipped, {"cuda-graph": right})[1] == []
