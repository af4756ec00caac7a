"""Reading, training on and scoring a generated tree of 100,000 files in REAL-Colon's layout."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from avpdn_stream.benchmark.timing import describe_machine
from tests.layouts import boxes_of, put, put_frame, voc_text
from tests.marker import HEIGHT, WIDTH

VIDEOS, FRAMES = 10, 5000
OPEN = "import sys, avpdn_stream.datasets.opening as o; o.open_data_set(o.Path(sys.argv[1]))"


def generate(root, results):
    for video in (f"001-{number:03}" for number in range(VIDEOS)):
        records, folder = [], root / f"{video}_frames"
        image = put_frame(folder / f"{video}_0.jpg", 1)
        for frame in range(FRAMES):
            number, name = 1 if frame // 100 % 8 == 0 else 0, f"{video}_{frame}"  # one in eight
            if frame:
                os.link(image, folder / f"{name}.jpg")
            put(root / f"{video}_annotations/{name}.xml", voc_text(number))
            found = [(box, 0.9) for box in boxes_of(number)] + [((9, 9, 50, 50), 0.05)] * 3
            boxes = [{"xyxy": box, "score": score, "label": "polyp"} for box, score in found]
            size = {"width": WIDTH, "height": HEIGHT, "roi": [0, 0, WIDTH, HEIGHT]}
            place = {"feed": "0", "frame": frame, "time_s": frame / 25, "file": f"{name}.jpg"}
            records.append(json.dumps(place | size | {"boxes": boxes}))
        put(results / f"{video}.jsonl", "\n".join(records))


def timed(name, *arguments):
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as run:
        _, status, usage = os.wait4(run.pid, 0)
    assert status == 0
    print(
        f"{name}: {time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1024:.0f} MB", flush=True
    )


def main(folder):
    print(describe_machine())
    generate(data := folder / "data", results := folder / "results")
    timed("opening", "-c", OPEN, data)
    timed("eval", "-m", "avpdn_stream", "eval", data, "--results", results, "--written-at", "0")
    for steps in ("1", "21"):
        flags = ("--data", data, "--steps", steps, "--out", folder / f"{steps}.safetensors")
        timed(f"train, {steps} steps", "-m", "avpdn_stream", "train", *flags)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
