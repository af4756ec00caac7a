"""One peer on one file, in a process of its own: `python -m bench.contenders NAME FILE DEVICE`.

It prints frames/s, from the first result after the warm-up to the last.
"""

import itertools
import os
import sys
import tempfile
import time
from functools import partial

SIDE = 256  # avpdn-lite's
WARM_FRAMES, MOST_S = 5, 12


def rate(results):
    for _ in itertools.islice(results, WARM_FRAMES):
        pass
    began, count = time.perf_counter(), 0
    for _ in results:
        count += 1
        if time.perf_counter() - began > MOST_S:
            break
    return count / (time.perf_counter() - began)


def frames(path, side=None):
    import av

    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        scaler = av.video.reformatter.VideoReformatter()
        for frame in container.decode(video=0):
            yield scaler.reformat(frame, side, side, "rgb24").to_ndarray() if side else frame


def decoding(path, device):
    return frames(path)


def rtdetr(path, device, *, preset, side, compiled=False, **changes):
    """A plain loop, a frame at a time."""
    import av
    import torch

    from avpdn_stream.training.recipe import load_architecture
    from bench.rtdetr import build_rtdetr

    dtype = torch.float32 if device == "cpu" else torch.float16
    model = build_rtdetr(load_architecture(preset, **changes)).to(device, dtype)
    model = torch.compile(model) if compiled else model
    with av.open(path) as container, torch.inference_mode():
        for frame in container.decode(video=0):
            pixels = torch.from_numpy(frame.to_ndarray(format="rgb24", width=side, height=side))
            output = model(pixels.to(device, dtype).permute(2, 0, 1)[None] / 255)
            yield output.pred_boxes[output.logits.sigmoid().amax(2) > 0.5].tolist()


def yolo(path, device):
    from bench.yolo import build

    return build().predict(path, stream=True, verbose=False, device=device)


def yolo_int8(path, device, name="yolo11n", save=False):
    from bench.yolo import YOLO, exported

    model = YOLO(exported(SIDE, name), task="detect")
    with tempfile.TemporaryDirectory() as folder:
        options = {"imgsz": SIDE, "save": save, "project": folder}
        yield from model.predict(path, stream=True, verbose=False, **options)


def yolo_int8_overlapped(path, device):
    """Not what Ultralytics does: its export, fed as we feed ours, with no boxes read out."""
    from avpdn_stream.engine.quiet_openvino import openvino
    from bench.yolo import exported

    cores, core = len(os.sched_getaffinity(0)), openvino.Core()
    steps = openvino.preprocess.PrePostProcessor(
        core.read_model(next(exported(SIDE).glob("*.xml")))
    )
    steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    steps.input().model().set_layout(openvino.Layout("NCHW"))
    steps.input().preprocess().convert_element_type(openvino.Type.f32).scale(255)
    settings = {"NUM_STREAMS": cores, "ENABLE_CPU_PINNING": False}
    requests = openvino.AsyncInferQueue(
        core.compile_model(steps.build(), "CPU", settings), 2 * cores
    )
    for pixels in frames(path, SIDE):
        yield requests.start_async(pixels[None])


r50 = partial(rtdetr, preset="avpdn-r50", side=640)

# Its size, precision and runtime, and how to run it. All have random weights and one class.
CONTENDERS = {
    "decoding": ("decoding alone, PyAV", decoding),
    "baseline": (
        "RT-DETR (ResNet-18, width 128), 320, {float}, eager PyTorch",
        partial(rtdetr, preset="avpdn-lite", side=320, backbone="resnet18"),
    ),
    "r50": ("RT-DETR-R50, 640, {float}, eager PyTorch", r50),
    "r50-compiled": ("RT-DETR-R50, 640, {float}, torch.compile", partial(r50, compiled=True)),
    "yolo": ("YOLO11n as installed, 640, fp32, Ultralytics on PyTorch", yolo),
    "yolo-int8": (f"YOLO11n, {SIDE}, int8, Ultralytics on OpenVINO", yolo_int8),
    "yolo26-int8": (
        f"YOLO26n, {SIDE}, int8, Ultralytics on OpenVINO",
        partial(yolo_int8, name="yolo26n"),
    ),
    "yolo-int8-overlapped": (
        f"YOLO11n, {SIDE}, int8, OpenVINO in a bare overlapped loop",
        yolo_int8_overlapped,
    ),
}
# This one also writes annotated video, so only bench.annotate times it.
SAVING = {
    "yolo-int8-save": (
        f"YOLO11n, {SIDE}, int8, Ultralytics on OpenVINO, save=True",
        partial(yolo_int8, save=True),
    )
}

if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    print(f"\n{rate((CONTENDERS | SAVING)[name][1](*arguments))}")
