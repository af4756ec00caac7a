"""The most frames/s that the Python side of a run allows: `python -m bench.host`.

This is NO GPU FIGURE. The card and its decoders are stand-ins that take no time. The rest is the
product's own: the search for the picture area, batching, NMS, tracking and the JSON lines.
"""

import tempfile
import time
from pathlib import Path
from unittest import mock

import click
import numpy as np
import torch

from avpdn_stream import Detector, Pipeline, Settings
from avpdn_stream.benchmark.material import recording
from avpdn_stream.benchmark.timing import Spread, describe_machine
from avpdn_stream.core.picture import resize
from avpdn_stream.engine.base import Outputs
from avpdn_stream.engine.cuda_graph import BATCH_SIZES, CudaGraphEngine
from avpdn_stream.engine.eager import stack_on
from avpdn_stream.video.pictures.tensor import Block
from avpdn_stream.video.roi import thumbnail_size
from avpdn_stream.video.sources.dali import DaliFile
from avpdn_stream.video.synthetic import synthetic_frames

SIZE, QUERIES = (1920, 1080), 30


class StandInCard:
    """Gives every frame one confident box among weak ones, and the scene `inside`."""

    name, precision, device = "stand-in", "fp16", "cpu"
    batch_size, lanes = BATCH_SIZES[-1], CudaGraphEngine.lanes

    def __init__(self):
        self.detections = np.full((self.batch_size, QUERIES, 5), 0.01, np.float32)
        jitter = np.random.default_rng(0).uniform(0, 0.02, (self.batch_size, 5))
        self.detections[:, 0] = jitter + np.array([0.4, 0.4, 0.6, 0.6, 0.9])
        self.scene = np.tile(np.float32([0.98, 0.01, 0.01]), (self.batch_size, 1))

    def __call__(self, pictures):
        count = len(stack_on(self.device, pictures))
        return Outputs(self.detections[:count], self.scene[:count])


class StandInFile(DaliFile):
    """Its blocks hold no pixels."""

    def __init__(self, count):
        super().__init__(recording(*SIZE, frames=1), "cpu")
        self.expected_frames = count

    def _vouch(self, stop, wanted):
        return [round(index / 25, 6) for index in range(self.expected_frames)], [0]

    def _blocks(self, cuts, count):
        for start in range(0, count, self._length):
            yield torch.empty(min(self._length, count - start), 0, 0, 3)


def stand_in_for_resizing():
    (frame,) = synthetic_frames(*SIZE, 1)
    thumbnail = torch.from_numpy(resize(frame, *thumbnail_size(*SIZE)))[None]

    def crop_and_resize(block, frames, area, width, height):
        return block.planes[0] if width == height else thumbnail

    return mock.patch.object(Block, "crop_and_resize", crop_and_resize)


def time_run(detector, frames, files, out):
    """Returns frames/s, and the processor time of all threads in µs a frame."""
    sources = [StandInFile(frames // files) for _ in range(files)]
    settings = Settings(out=out, decoder="pyav", overwrite=True)  # This keeps the stand-ins.
    pipeline = Pipeline(*sources, settings=settings, detector=detector)
    began, cpu_began = time.perf_counter(), time.process_time()
    status = pipeline.run()
    seconds, cpu_s = time.perf_counter() - began, time.process_time() - cpu_began
    written = out.read_bytes().count(b'"xyxy"')
    if (status, written) != ("complete", frames // files * files):
        raise click.ClickException(f"the run ended as {status}, with {written} boxes")
    return written / seconds, 1e6 * cpu_s / written


@click.command(help=__doc__)
@click.option("--frames", default=40_000, show_default=True, help="Frames in each run.")
@click.option("--repeats", default=3, show_default=True)
def main(frames, repeats):
    click.echo(f"{describe_machine()}\nNo GPU figure: the card and the decoder are stand-ins.")
    with mock.patch("avpdn_stream.detector.choose_engine", return_value=(StandInCard(), [])):
        detector = Detector()
    with tempfile.TemporaryDirectory() as folder, stand_in_for_resizing():
        for files in (1, 8):
            out = Path(folder, "boxes.jsonl")
            runs = [time_run(detector, frames, files, out) for _ in range(repeats)]
            rate, cost = map(Spread.of, zip(*runs, strict=True))
            click.echo(f"files: {files}, {rate:.0f} frames/s, {cost:.0f} µs of CPU a frame")


if __name__ == "__main__":
    main()
