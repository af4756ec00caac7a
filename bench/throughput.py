"""Frames/s of each kind of run on the CPU, through the command and the API."""

import subprocess
import tempfile
import time
from itertools import count
from pathlib import Path

import av

from avpdn_stream import Detector, Pipeline, Settings
from avpdn_stream.benchmark.material import recording
from avpdn_stream.benchmark.timing import Spread, describe_machine, rate, time_run
from bench.command import COMMAND


def command(name, source, *flags):
    run = time_run(source, "--device=cpu", *flags)
    print(f"{name:24}{run.frames_per_s:6.1f} frames/s{run.peak_mb:6.0f} MB", flush=True)


def help_s():
    began = time.perf_counter()
    subprocess.run([*COMMAND, "--help"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main(folder):
    print(describe_machine())
    detector, short = Detector(Settings(device="cpu")), recording(frames=200)
    print(f"{detector.describe()}\n--help: {Spread.of([help_s() for _ in range(5)]):.2f} s")
    command("1080p, 200 frames", short)
    command("1080p, 2000 frames", recording(frames=2000))
    command("1080p, fp32", recording(), "--precision=fp32")
    command("1080p, every 5th", recording(frames=2000), "--every=5")
    command("576p", recording(720, 576, 3))
    command("2160p", recording(3840, 2160, 25, 200))
    command("1080p, annotated", short, f"--annotate={folder}/a.mp4")
    (folder / "a.mp4").unlink()
    with av.open(short) as container:
        for index, frame in enumerate(container.decode(video=0)):
            frame.to_image().save(folder / f"{index}.jpg", quality=90)
    command("1080p JPEG stills", folder)
    print(
        f"Pipeline, 1080p: {rate(iter(Pipeline(recording(frames=2000), detector=detector)), 4):.1f}"
    )
    pixels = frame.to_ndarray(format="rgb24")
    print(f"Detector.detect, 1080p: {rate((detector.detect(pixels) for _ in count()), 2):.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
