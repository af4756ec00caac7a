"""Reading, training on and scoring a generated tree of 100,000 files in REAL-Colon's layout."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from avpdn_stream.benchmark.timing import describe_machine
from avpdn_stream.video.synthetic import synthetic_frames

WIDTH, HEIGHT, BOX = 320, 180, (190, 70, 240, 115)
POLYP = "<object><name>polyp</name><bndbox>{}</bndbox></object>".format(
    "".join(f"<{n}>{v}</{n}>" for n, v in zip(("xmin", "ymin", "xmax", "ymax"), BOX, strict=True))
)
SIZE = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
VIDEOS, FRAMES = 10, 5000
OPEN = "import sys, avpdn_stream.datasets.opening as o; o.open_data_set(o.Path(sys.argv[1]))"


def generate(root, results):
    picture = Image.fromarray(next(synthetic_frames(WIDTH, HEIGHT, 1)))
    for video in (f"001-{number:03}" for number in range(VIDEOS)):
        records, folder, labels = [], root / f"{video}_frames", root / f"{video}_annotations"
        for each in (folder, labels, results):
            each.mkdir(parents=True, exist_ok=True)
        picture.save(image := folder / f"{video}_0.jpg", quality=95)
        for frame in range(FRAMES):
            polyps, name = int(frame // 100 % 8 == 0), f"{video}_{frame}"  # One in eight has one.
            if frame:
                os.link(image, folder / f"{name}.jpg")
            (labels / f"{name}.xml").write_text(f"<annotation>{SIZE}{POLYP * polyps}</annotation>")
            found = [(BOX, 0.9)] * polyps + [((9, 9, 50, 50), 0.05)] * 3
            boxes = [{"xyxy": box, "score": score, "label": "polyp"} for box, score in found]
            size = {"width": WIDTH, "height": HEIGHT, "roi": [0, 0, WIDTH, HEIGHT]}
            place = {"feed": "0", "frame": frame, "time_s": frame / 25, "file": f"{name}.jpg"}
            records.append(json.dumps(place | size | {"boxes": boxes}))
        (results / f"{video}.jsonl").write_text("\n".join(records))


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
