"""Tracking of LDPolypVideo's labelled boxes: `python -m bench.tracking boxes-clips-1-100.csv`.

The labels name no polyps, so only stretches with one box a frame are used, each as one polyp.
The peer is ByteTrack from `pip install trackers`.
"""

import csv
import sys
from collections import defaultdict
from itertools import groupby

import numpy as np
import supervision
from trackers import ByteTrackTracker

from avpdn_stream import Box, Result
from avpdn_stream.core.boxes import Rect, pairwise_iou
from avpdn_stream.stream.stages.tracking import Tracker

RATE, AREA = 25, Rect(0, 0, 560, 480)


def read_stretches(path):
    clips = defaultdict(lambda: defaultdict(list))
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            _, clip, frame = row["image_filename"].removesuffix(".jpg").split("_")
            boxes = clips[clip][int(frame)]
            if row["cx"]:
                x, y, width, height = (float(row[name]) for name in ("cx", "cy", "bw", "bh"))
                corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
                boxes.append(np.array(corners) * ((AREA.width, AREA.height) * 2) + AREA[:2] * 2)
    for frames in clips.values():
        for single, run in groupby((frames[n] for n in sorted(frames)), lambda b: len(b) == 1):
            if single and len(stretch := [boxes[0] for boxes in run]) >= RATE:
                yield np.array(stretch)


def ours(frames, rate):
    tracker = Tracker(alert_threshold=0.5, confirm_s=0.2, hold_s=1.0)
    size = {"width": AREA.width, "height": AREA.height, "roi": AREA}
    for index, corners in enumerate(frames):
        boxes = [Box(tuple(xyxy), 0.9, "polyp") for xyxy in corners]
        result = Result(feed="", frame=index, time_s=index / rate, boxes=boxes, **size)
        yield from (box.track_id for box in tracker(result).boxes)


def bytetrack(frames, rate):
    tracker = ByteTrackTracker(frame_rate=rate)
    for corners in frames:
        detections = supervision.Detections(corners, confidence=np.full(len(corners), 0.9))
        yield from (number for number in tracker.update(detections).tracker_id if number >= 0)


def main(path):
    stretches = list(read_stretches(path))
    print(f"{len(stretches)} stretches, {sum(map(len, stretches))} frames")
    for rate, missed in ((25, 0), (25, 0.3), (5, 0)):
        random, thinned = np.random.default_rng(0), [s[:: RATE // rate] for s in stretches]
        overlaps = np.concatenate([pairwise_iou(s[1:], s[:-1]).diagonal() for s in thinned])
        seen = [[box[None][: int(random.random() >= missed)] for box in s] for s in thinned]
        counts = {
            track.__name__: round(np.mean([len(set(track(s, rate))) for s in seen]).item(), 2)
            for track in (ours, bytetrack)
        }
        print(
            f"{rate} frames/s, {missed:.0%} missed: {np.mean(overlaps == 0):.1%} of moves "
            f"leave no overlap; tracks per polyp {counts}"
        )


if __name__ == "__main__":
    main(sys.argv[1])
