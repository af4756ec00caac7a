"""The real GPU path against the eager reference: `pytest -m gpu`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from avpdn_stream import Detector, Settings
from avpdn_stream.engine import agreement
from avpdn_stream.engine.cuda_graph import CudaGraphEngine
from avpdn_stream.engine.eager import EagerEngine
from avpdn_stream.video.synthetic import synthetic_clip, synthetic_frames
from tests.engine.test_gpu_path_on_cpu import fused_backbone

pytestmark = pytest.mark.gpu


def test_attention_kernel():
    from tests.kernel_checks import compare

    compare("cuda")


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("kernel", [True, False])
def test_every_batch_size_from_two_threads(shipped, precision, kernel):
    engine = CudaGraphEngine(shipped, "cuda:0", precision, kernel=kernel)
    agreement.check_engine(engine, shipped)
    pictures = (agreement.sample_pictures(256) * 13)[: engine.batch_size]
    wanted = agreement.run_in_batches(EagerEngine.load(shipped, "cpu"), pictures).detections
    starts = range(len(pictures) - 2)
    with ThreadPoolExecutor(2) as lanes:
        outputs = lanes.map(engine, [pictures[start:] for start in starts])
    for start, output in enumerate(outputs):
        agreement.compare_boxes(output.detections, wanted[start:], precision)


@torch.no_grad()
def test_cudnn_folds_relus_rightly():
    fused, images, wanted = fused_backbone("resnet50d")
    found = fused.to("cuda", torch.half, memory_format=torch.channels_last)(images.cuda().half())
    assert (found[-1].cpu() - wanted).abs().max() < 0.02 * wanted.abs().max()


def test_auto_takes_the_graph_and_detects_on_tensors():
    detector = Detector(Settings(threshold=0))
    assert (detector.engine.name, detector.fallbacks) == ("cuda-graph", [])
    (frame,) = synthetic_frames(960, 540, 1)
    found, wanted = detector.detect(torch.from_numpy(frame).cuda()), detector.detect(frame)
    assert np.abs(np.subtract(found[0].xyxy, wanted[0].xyxy)).max() < 5


@pytest.mark.parametrize("decoder", ["dali", "nvdec"])
def test_decoders_give_pyavs_results(decoder):
    pytest.importorskip("av")
    if decoder == "dali":
        pytest.importorskip("nvidia.dali")
    from avpdn_stream import Pipeline
    from avpdn_stream.video.sources.decoder_choice import check_decoder

    check_decoder(decoder, "cuda:0", synthetic_clip())
    fast = Pipeline(synthetic_clip(), settings=Settings(decoder=decoder, threshold=0))
    slow = Pipeline(synthetic_clip(), settings=Settings(device="cpu", engine="eager", threshold=0))
    pairs = list(zip(fast, slow, strict=True))
    assert fast.feeds[0].decoder == decoder
    assert all(found.time_s == wanted.time_s for found, wanted in pairs)
    assert np.median([abs(a.boxes[0].score - b.boxes[0].score) for a, b in pairs]) < 0.05
