"""Frames/s against the eager baseline, start-up and peak memory, all on the CPU."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import av

from avpdn_stream import Pipeline, Settings
from bench.setting import describe_machine, recording
from tests.command import COMMAND

ROUNDS = 3


class Measured(NamedTuple):
    frames_per_s: float  # from the first record to the last
    first_record_s: float
    peak_mb: float


def command(source, *flags):
    arguments = [*COMMAND, "run", source, "--device", "cpu", "--out", "-", *flags]
    began = time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        moments = [time.perf_counter() for _ in run.stdout]
        _, status, usage = os.wait4(run.pid, 0)
    assert status == 0, f"{arguments} failed"
    return Measured(rate(moments), moments[0] - began, usage.ru_maxrss / 1024)


def rate(moments):
    return (len(moments) - 1) / (moments[-1] - moments[0])


def decoding_alone(path):
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        return rate([time.perf_counter() for _ in container.decode(video=0)])


def baseline(path):
    """A plain loop over eager fp32 RT-DETR: ResNet-18, 320x320, width 128, 3 layers, 30 queries."""
    import torch

    from avpdn_stream.training.recipe import load_architecture
    from tests.rtdetr import build_rtdetr

    model, moments = build_rtdetr(load_architecture("avpdn-lite", backbone="resnet18")), []
    with av.open(str(path)) as container, torch.inference_mode():
        for frame in itertools.islice(container.decode(video=0), 105):
            pixels = frame.to_ndarray(format="rgb24", width=320, height=320)
            output = model(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)
            output.pred_boxes[output.logits.sigmoid().amax(2) > 0.5].tolist()
            moments.append(time.perf_counter())
    return rate(moments[5:])


def baseline_in_own_process(path):
    """A child's peak memory starts at its parent's, so this process stays free of torch."""
    return float(subprocess.check_output([sys.executable, "-m", "bench.throughput", path]))


def show(name, values):
    print(f"{name:42}{statistics.median(values):8.2f}   ({min(values):.2f} to {max(values):.2f})")


def main():
    describe_machine()
    full_hd, short = recording(1920, 1080, 8, 500), recording(1920, 1080, 8, 200)
    command(short)  # converts the weights
    rounds = [(command(full_hd), baseline_in_own_process(full_hd)) for _ in range(ROUNDS)]
    show("1080p, frames/s", [ours.frames_per_s for ours, _ in rounds])
    show("1080p, baseline, frames/s", [theirs for _, theirs in rounds])
    show("ratio", [ours.frames_per_s / theirs for ours, theirs in rounds])
    show("first record, s", [ours.first_record_s for ours, _ in rounds])
    show("peak MB, 200 frames", [command(short).peak_mb])
    show("peak MB, 2000 frames", [command(recording(1920, 1080, 8, 2000)).peak_mb])
    show("1080p, fp32, frames/s", [command(full_hd, "--precision", "fp32").frames_per_s])
    show("576p, frames/s", [command(recording(720, 576, 3, 500)).frames_per_s])
    show("2160p, frames/s", [command(recording(3840, 2160, 25, 200)).frames_per_s])
    with tempfile.TemporaryDirectory() as folder:
        annotated = command(short, "--annotate", f"{folder}/a.mp4")
        show("1080p, annotated, frames/s", [annotated.frames_per_s])
        with av.open(str(short)) as container:
            for index, frame in enumerate(container.decode(video=0)):
                frame.to_image().save(f"{folder}/{index}.jpg", quality=90)
        show("1080p JPEG stills, frames/s", [command(folder).frames_per_s])
    show("1080p, decoding alone, frames/s", [decoding_alone(full_hd)])
    pipeline = Pipeline(full_hd, settings=Settings(device="cpu"))
    show("1080p, Python API, frames/s", [rate([time.perf_counter() for _ in pipeline])])
    print("precision:", pipeline.detector.engine.precision)


if __name__ == "__main__":
    print(baseline(sys.argv[1])) if sys.argv[1:] else main()
