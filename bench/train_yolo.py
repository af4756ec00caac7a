"""Trains YOLO11n on avpdn-lite's splits: `.peers/bin/python -m bench.train_yolo DATA OUT HOURS`.

It starts from random weights, with Ultralytics' defaults. `bench.peers` makes that environment.
"""

import sys
from pathlib import Path

from avpdn_stream.training.augment.sample import load_picture
from avpdn_stream.training.data import TrainingSet
from avpdn_stream.training.recipe import load_recipe
from bench.contenders import SIDE
from bench.yolo import YOLO


def write(examples, folder):
    """Each picture area is resized as it is for AVPDN."""
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    for number, example in enumerate(examples):
        image, polyps = load_picture(example, SIDE)
        image.save(folder / f"images/{number}.jpg", quality=95)
        boxes = ([edge / SIDE for edge in polyp.box] for polyp in polyps if polyp.box)
        lines = (f"0 {(a + c) / 2} {(b + d) / 2} {c - a} {d - b}\n" for a, b, c, d in boxes)
        (folder / f"labels/{number}.txt").write_text("".join(lines))


def main(root, out, hours):
    data = TrainingSet(load_recipe("avpdn-lite"), root)
    write(data.examples(), out / "train")
    write(data.validation_set, out / "val")
    (listing := out / "data.yaml").write_text("train: train\nval: val\nnames: [polyp]\n")
    options = {"imgsz": SIDE, "time": hours, "cache": "ram", "plots": False, "val": False}
    YOLO("yolo11n.yaml").train(data=listing, project=out, **options)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).absolute(), float(sys.argv[3]))
