"""A stand-in for the model that finds a blue square, so that a test knows where each box belongs.

Everything else is the product's own: decoding, geometry, tracking and sinks.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from unittest import mock

import numpy as np

from avpdn_stream import Detector, Pipeline, Settings
from avpdn_stream.core.picture import on_host
from avpdn_stream.engine.base import Outputs
from avpdn_stream.video.synthetic import picture_area, synthetic_frames
from tests.command import wait_for

WIDTH, HEIGHT = 320, 180
BLUE = (30, 60, 220)
PERIOD = 50  # frames, after which the square's path repeats


def marker_box(index, width=WIDTH, height=HEIGHT):
    """It moves by 1% of the picture's width a frame, there and back."""
    area = picture_area(width, height)
    x = area.x1 + area.width * (0.25 + 0.012 * abs((index + 25) % PERIOD - 25))
    y = area.height * (0.25 + 0.008 * abs((index + 25) % PERIOD - 25))
    return tuple(round(v) for v in (x, y, x + 0.2 * area.width, y + 0.2 * area.height))


@lru_cache(maxsize=8)
def _screens(width, height):
    return list(synthetic_frames(width, height, PERIOD if width < 1000 else 2))


def screen(index, width=WIDTH, height=HEIGHT, *, marked=True):
    screens = _screens(width, height)
    pixels = screens[index % len(screens)].copy()
    if marked:
        x1, y1, x2, y2 = marker_box(index, width, height)
        pixels[y1:y2, x1:x2] = BLUE
    return pixels


class MarkerEngine:
    name, precision, device = "marker", "fp32", "cpu"

    def __init__(self, *, batch_size=4, lanes=2, seconds=0.0):
        self.batch_size, self.lanes, self.seconds = batch_size, lanes, seconds
        self.batches = []

    def __call__(self, pictures):
        self.batches.append(len(pictures))
        time.sleep(self.seconds * len(pictures))
        output = np.zeros((len(pictures), 1, 5), np.float32)
        for row, pixels in zip(output, map(on_host, pictures), strict=True):
            blue = pixels[..., 2].astype(int) - pixels[..., 0] > 45
            columns, rows = (np.flatnonzero(blue.sum(axis) > 8) for axis in (0, 1))
            if len(columns) and len(rows):
                corners = np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1])
                row[0] = *corners / len(pixels), 0.9
        return Outputs(output)


def marker_detector(engine=None, settings=None):
    chosen = (engine or MarkerEngine(), [])
    with mock.patch("avpdn_stream.detector.choose_engine", return_value=chosen):
        return Detector(settings)


def marker_pipeline(*sources, engine=None, **options):
    """Options are `Settings` fields or `Pipeline` arguments."""
    arguments = ("before_tracking", "stages", "sinks", "on_sighting", "pixels")
    own = {name: options.pop(name) for name in arguments if name in options}
    return Pipeline(*sources, settings=Settings(**options), detector=marker_detector(engine), **own)


def assert_on_marker(results, indices=None):
    """Within 2.5 pixels at 320 wide: chroma is at half size, and the model's input is 256."""
    assert results
    for result, index in zip(results, indices or [r.frame for r in results], strict=True):
        wanted = marker_box(index, result.width, result.height)
        assert len(result.boxes) == 1, result
        error = np.abs(np.subtract(result.boxes[0].xyxy, wanted)).max()
        assert error <= 2.5 * max(1, result.width / WIDTH), (result, wanted)


@contextmanager
def in_background(*sources, **options):
    """Yields a running `marker_pipeline` and the growing list of its results."""
    results = []
    pipeline = marker_pipeline(*sources, sinks=[results.append], **options)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(pipeline.run)
        try:
            yield pipeline, results
        finally:
            pipeline.stop()
            running.result()


def wait_for_more(results, count):
    wanted = len(results) + count
    wait_for(lambda: len(results) >= wanted)
