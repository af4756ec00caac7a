"""Delay of live feeds, to the JSON line and to the view, and with more feeds than fit.

Camera, server, detector and browser share the machine, and so its clock.
"""

import json
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from avpdn_stream import Pipeline, Settings
from avpdn_stream.benchmark.timing import describe_machine
from bench.command import wait_for
from bench.numbered import BITS, CELL, numbered_clip, read_number
from bench.rtsp_server import Camera, RtspServer, free_port, is_listening

SETTLE_S, MEASURE_S = 3, 20
REPORT_DRAWING = f"""
const draw = CanvasRenderingContext2D.prototype.drawImage;
CanvasRenderingContext2D.prototype.drawImage = function (...all) {{
  draw.apply(this, all);
  const cell = this.canvas.width * {CELL};
  const row = this.getImageData(0, this.canvas.height - cell / 2, cell * {BITS}, 1).data;
  let number = 0;
  for (let bit = 0; bit < {BITS}; bit++) number |= (row[4 * (cell * (bit + 0.5))] > 127) << bit;
  drawn(number, Date.now() / 1000);
}};"""


def detect(out, view, *sources):
    """The detector's process. Its own sink runs right after the JSON line is written."""

    def report(result):
        moments = result.wall_time.timestamp(), time.time()
        print(json.dumps([result.feed, read_number(result.picture), *moments]), flush=True)

    settings = Settings(out=out, view=view or None, overwrite=True)
    pipeline = Pipeline(*sources, settings=settings, sinks=[report])
    signal.signal(signal.SIGTERM, lambda *_: pipeline.stop())
    pipeline.run()


def send_at_once(server):
    """FFmpeg's publisher leaves Nagle's algorithm on, which holds some frames for 40 ms more."""
    for connection in psutil.Process().net_connections("tcp"):
        if connection.raddr and connection.raddr.port == server.port:
            with socket.fromfd(connection.fd, socket.AF_INET, socket.SOCK_STREAM) as publisher:
                publisher.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


@contextmanager
def detecting(clip, feeds, view="", stdout=subprocess.PIPE):
    with (
        tempfile.TemporaryDirectory() as folder,
        RtspServer(Path(folder)) as server,
        Camera(server, "room", clip) as camera,
    ):
        send_at_once(server)
        arguments = [f"{folder}/boxes.jsonl", str(view), *[camera.url] * feeds]
        with subprocess.Popen(
            [sys.executable, "-m", "bench.live", *arguments], stdout=stdout
        ) as run:
            try:
                yield camera, run
            finally:
                run.terminate()
                run.communicate()


def percentiles(seconds):
    values = np.percentile(seconds, (50, 95, 99)) * 1000
    return f"{' / '.join(f'{value:.0f}' for value in values)} ms"


def to_json_line(name, clip, feeds=1):
    rows, began = [], None
    with detecting(clip, feeds) as (camera, run):
        for feed, number, arrived, written in map(json.loads, run.stdout):
            began = began or written
            if written > began + SETTLE_S + MEASURE_S:
                break
            if written > began + SETTLE_S:
                rows.append((feed, written - arrived, written - camera.sent[number]))
    names, from_arrival, from_send = zip(*rows, strict=True)
    rates = [Counter(names)[str(feed)] / MEASURE_S for feed in range(feeds)]
    print(
        f"{name}: from arrival {percentiles(from_arrival)}, from send {percentiles(from_send)}, "
        f"{min(rates):.1f} to {max(rates):.1f} frames/s a feed"
    )


def to_view(name, clip):
    port, delays = free_port(), []
    with detecting(clip, 1, port, subprocess.DEVNULL) as (camera, _), sync_playwright() as browsers:
        page = browsers.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.expose_function("drawn", lambda number, at: delays.append(at - camera.sent[number]))
        page.add_init_script(REPORT_DRAWING)
        wait_for(lambda: is_listening(port))
        page.goto(f"http://127.0.0.1:{port}/?whole")  # The frame's number is on the whole frame.
        page.wait_for_timeout(1000 * SETTLE_S)
        delays.clear()
        page.wait_for_timeout(1000 * MEASURE_S)
        shown = len(delays) / MEASURE_S
        print(f"{name}: send to view {percentiles(delays)}, {shown:.1f} frames/s shown")


def main():
    print(describe_machine())
    print("50th / 95th / 99th percentile")
    clips = {"720p": numbered_clip(1280, 720, 4), "1080p": numbered_clip(1920, 1080, 8)}
    for name, clip in clips.items():
        to_json_line(name, clip)
        to_view(name, clip)
    for feeds in (2, 6, 16):
        to_json_line(f"{feeds} x 720p", clips["720p"], feeds)


if __name__ == "__main__":
    detect(*sys.argv[1:]) if sys.argv[1:] else main()
