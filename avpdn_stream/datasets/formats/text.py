"""Boxes as lines of text: YOLO, LDPolypVideo and MOT."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path

from avpdn_stream.datasets.formats.yolo_index import YoloIndex
from avpdn_stream.datasets.labels import Label, LabelError, Reader, Size, corners, numbers, reading

Row = tuple[int, list[str]]  # a line's number, and its values


def rows_of(path: Path) -> list[Row]:
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    rows = enumerate((re.findall(r"[^\s,;]+", line.partition("#")[0]) for line in lines), 1)
    return [row for row in rows if row[1]]


def read_yolo(index: YoloIndex, path: Path, size: Size) -> list[Label]:
    """`class cx cy w h`, or a class and a polygon, in fractions of the frame."""
    names, labels = index.names, []
    for line, values in rows_of(path):
        with reading(path, line):
            number, *place = numbers(values[:5] if index.keypoints else values)
            if len(place) < 4 or len(place) % 2:
                raise ValueError(f"expected `class cx cy w h`, not {len(values)} values")
            if number < 0 or number % 1 or (names and number >= len(names)):
                raise ValueError(f"there is no class {number:g}")
            if max(map(abs, place)) > 1.1:
                raise ValueError("coordinates must be fractions of the frame, from 0 to 1")
            xs, ys = place[::2], place[1::2]
            x1, x2, y1, y2 = min(xs), max(xs), min(ys), max(ys)
            if len(place) == 4:
                (x1, x2), (y1, y2) = ((mid - span / 2, mid + span / 2) for mid, span in (xs, ys))
            box = corners([x1 * size[0], y1 * size[1], x2 * size[0], y2 * size[1]], size)
            labels.append(Label(box, names[int(number)] if names else f"{number:.0f}"))
    return labels


def read_counted(path: Path, size: Size) -> list[Label]:
    """LDPolypVideo's: the number of boxes, then `xmin ymin xmax ymax` for each."""
    if not (rows := rows_of(path)):
        raise LabelError(f"{path}, line 1: is empty; a frame with no polyp has a count of 0")
    (line, values), *boxes = rows
    with reading(path, line):
        if len(values) != 1 or numbers(values) != [len(boxes)]:
            raise ValueError(f"the count is {' '.join(values)}, but {len(boxes)} boxes follow")
    labels = []
    for line, values in boxes:
        with reading(path, line):
            labels.append(Label(corners(values, size)))
    return labels


def open_mot(path: Path) -> tuple[Reader, int]:
    """`frame, id, left, top, width, height`, counted from 1. Also gives the last frame's number."""
    frames: dict[int, list[Row]] = defaultdict(list)
    for line, values in rows_of(path):
        with reading(path, line):
            number = numbers(values[:6], 6)[0]
            if number < 1 or number % 1:
                raise ValueError(f"frames count from 1, so there is no frame {number:g}")
            frames[int(number) - 1].append((line, values))
    return partial(_read_mot, path, dict(frames)), max(frames, default=-1) + 1


def _read_mot(path: Path, frames: dict[int, list[Row]], file: str, size: Size) -> list[Label]:
    labels = []
    for line, values in frames.get(int(file), ()):
        with reading(path, line):
            track, left, top, width, height, *counts = numbers(values[1:7])
            box = corners([left - 1, top - 1, left - 1 + width, top - 1 + height], size)
            lesion = None if track < 0 else f"{track:g}"
            labels.append(Label(box, lesion=lesion, ignored=counts == [0]))
    return labels
