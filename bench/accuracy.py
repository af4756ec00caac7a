"""Scores the command's own output: `python -m bench.accuracy DATA [FLAGS OF run]`.

DATA is laid out as docs/training.md says. Only `val` splits and the LDPolypVideo clip are read.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import ndimage

from avpdn_stream import Box
from avpdn_stream.evaluation.frame_metrics import score
from avpdn_stream.training.datasets import read_instances
from avpdn_stream.video.stills import list_images
from tests.command import avpdn, records, run_file

STRICTER = 0.6


def run(source, flags):
    """Every box of each frame, and the run file."""
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(source, list):
            for index, image in enumerate(source):
                Path(folder, f"{index}{image.suffix}").symlink_to(image.absolute())
        out, source = Path(folder, "boxes.jsonl"), folder if isinstance(source, list) else source
        done = avpdn("run", source, "--out", out, "--threshold", 0, *flags)
        assert done.returncode == 0, done.stderr
        frames = [record["boxes"] for record in records(out)]
        found = [[Box(tuple(b["xyxy"]), b["score"], b["label"]) for b in boxes] for boxes in frames]
        return found, run_file(out)


def val_images(folder):
    by_name = {path.stem: path for path in list_images(folder / "images")}
    return [by_name[name] for name in (folder / "val.txt").read_text().split()]


def kvasir(folder):
    images, labels = val_images(folder), json.loads((folder / "kavsir_bboxes.json").read_text())
    edges = ("xmin", "ymin", "xmax", "ymax")
    return images, [[[b[e] for e in edges] for b in labels[i.stem]["bbox"]] for i in images]


def clinicdb(folder):
    images = val_images(folder)
    masks = (np.asarray(read_instances(folder / "masks" / f"{i.stem}.png")) for i in images)
    regions = map(ndimage.find_objects, masks)
    return images, [[(x.start, y.start, x.stop, y.stop) for y, x in each] for each in regions]


def ldpolypvideo(folder):
    return folder / "clip001.mp4", json.loads((folder / "clip001.json").read_text())["frames"]


def main(data, flags):
    readers = {"kvasir-seg": kvasir, "cvc-clinicdb": clinicdb, "ldpolypvideo": ldpolypvideo}
    for name, read in readers.items():
        source, corners = read(data / name)
        found, facts = run(source, flags)
        scores = score([[Box(tuple(c), 1.0, "polyp") for c in frame] for frame in corners], found)
        thresholds = (facts["settings"]["alert_threshold"], STRICTER)  # the weights' own first
        print(f"{name}: {len(found)} frames, AP50 {scores.ap50:.3f}")
        for threshold in thresholds:
            last = np.flatnonzero(scores.thresholds >= threshold)[-1]
            precision, recall = scores.precision[last], scores.recall[last]
            print(f"  {threshold}: precision {precision:.2f}, recall {recall:.2f}")
    sequences = sorted((data / "polypgen-negatives/val").iterdir())
    found, _ = run([image for sequence in sequences for image in list_images(sequence)], flags)
    for threshold in thresholds:
        boxed = sum(any(box.score >= threshold for box in boxes) for boxes in found)
        print(f"polypgen-negatives, {threshold}: {boxed} of {len(found)} frames have a box")
    print(facts["engine"], facts["precision"], facts["weights"]["sha256"])


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
