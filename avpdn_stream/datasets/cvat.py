"""Reads CVAT's XML 1.1, for images and for video tracks."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from avpdn_stream.datasets.labels import (
    POLYP,
    Corners,
    Label,
    Size,
    check_size,
    corners,
    extent,
    numbers,
    reading,
)
from avpdn_stream.datasets.xml_labels import parse_xml


class Shape(NamedTuple):
    line: int
    kind: str
    values: Mapping[str, str]


class Mark(NamedTuple):
    """A shape on one frame. Between two keyframes, it lies `share` of the way to the next."""

    name: str
    shape: Shape
    lesion: str | None = None
    following: Shape | None = None
    share: float = 0.0


@dataclass(frozen=True, eq=False)
class Frames:
    """The reader of a clip whose labels come from CVAT."""

    path: Path
    marks: Mapping[str, list[Mark]]
    sizes: Mapping[str, Shape]  # The element that states each frame's size.

    def __call__(self, file: str, size: Size) -> list[Label]:
        if stated := self.sizes.get(file):
            with reading(self.path, stated.line):
                check_size(stated.values.get("width"), stated.values.get("height"), size)
        labels, marks = [], self.marks.get(file, [])
        for mark in marks:
            with reading(self.path, mark.shape.line):
                if box := _extent(mark.shape):
                    to = (mark.following and _extent(mark.following)) or box
                    moved = [a + (b - a) * mark.share for a, b in zip(box, to, strict=True)]
                    labels.append(Label(corners(moved, size), mark.name, mark.lesion))
        if marks and not labels:  # The frame would pass for polyp-free.
            with reading(self.path, marks[0].shape.line):
                raise ValueError(f"<{marks[0].shape.kind}> gives {marks[0].name} no box")
        return labels


def _extent(shape: Shape) -> Corners | None:
    """Returns the upright box around a shape, or None for points, lines and the like."""

    def values(*keys: str) -> list[float]:
        return numbers([shape.values[key] for key in keys])

    turn = math.radians(numbers([shape.values.get("rotation", 0)])[0])
    cos, sin = abs(math.cos(turn)), abs(math.sin(turn))
    if shape.kind == "box":
        x1, y1, x2, y2 = values("xtl", "ytl", "xbr", "ybr")
        x, y, rx, ry = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
        dx, dy = rx * cos + ry * sin, rx * sin + ry * cos
    elif shape.kind == "ellipse":
        x, y, rx, ry = values("cx", "cy", "rx", "ry")
        dx, dy = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
    elif shape.kind == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        return left, top, left + width, top + height
    elif shape.kind in ("polygon", "polyline") and shape.values["points"].count(";") > 1:
        return extent([point.split(",") for point in shape.values["points"].split(";")])
    else:
        return None
    return x - dx, y - dy, x + dx, y + dy


class Cvat:
    def __init__(self, path: Path) -> None:
        self.path = path
        root, self._lines = parse_xml(path)
        self.images, self._tracks = root.findall("image"), root.findall("track")
        self.line, self._size = self._lines[root], root.find("meta//original_size")
        self.source = root.findtext("meta//source", "").strip()  # The name of the video file.
        self.of_video = root.findtext("meta/*/mode") == "interpolation"
        with reading(path, self.line):
            if root.tag != "annotations":
                raise ValueError(f"expected CVAT's <annotations>, not <{root.tag}>")
            if self._tracks and len(root.findall("meta/project/tasks/task")) > 1:
                raise ValueError("has the tracks of several tasks; export each task by itself")
            self._start = int(root.findtext("meta//start_frame") or 0)
            self._stop = int(stop) if (stop := root.findtext("meta//stop_frame")) else None
            self.step = max(1, int(re.sub(r"\D", "", root.findtext("meta//frame_filter", "")) or 1))
        drawn = (shape for image in self.images for shape in image if shape.tag != "tag")
        names = (each.get("label", "").strip() for each in (*self._tracks, *drawn))
        self.classes = tuple(dict.fromkeys(names))

    @staticmethod
    def fits(path: Path) -> bool:
        with path.open("rb") as file:
            return b"<annotations" in file.read(1000)

    def shape(self, element: Element) -> Shape:
        return Shape(self._lines[element], element.tag, element.attrib)

    def marks_of(self, image: Element) -> list[Mark]:
        """A tag counts only if it is named like a class, which says that a polyp is in view."""
        marks = (Mark(each.get("label", "").strip(), self.shape(each)) for each in image)
        return [mark for mark in marks if mark.name in self.classes or mark.name.lower() == POLYP]

    def numbered(self, files: Mapping[int, str]) -> tuple[Frames, list[str]]:
        """Takes a video's frames by number. Returns the reader, and the frames that CVAT showed."""
        marks, sizes = defaultdict(list), {}
        last = max(files, default=0) if self._stop is None else self._stop
        shown: range | list[int] = range(self._start, last + 1, self.step)
        if self.images:
            shown = []
            for image in self.images:
                with reading(self.path, self._lines[image]):
                    shown.append(number := int(image.attrib["id"]))
                marks[number] = self.marks_of(image)
                sizes[number] = self.shape(image)
        for track in self._tracks:
            for number, mark in self._along(track):
                marks[number].append(mark)
        if (last := max((n for n in marks if marks[n]), default=-1)) > max(files, default=-1):
            with reading(self.path, self.line):
                raise ValueError(
                    f"has labels up to frame {last}, but there are {len(files)} frames"
                )
        if self._size is not None:
            stated = {each.tag: each.text or "" for each in self._size}
            sizes = dict.fromkeys(shown, Shape(self._lines[self._size], "", stated))
        kept = [number for number in shown if number in files]
        marked = {files[n]: marks[n] for n in kept if n in marks}
        sized = {files[n]: sizes[n] for n in kept if n in sizes}
        return Frames(self.path, marked, sized), [files[n] for n in kept]

    def _along(self, track: Element) -> Iterator[tuple[int, Mark]]:
        """CVAT writes every frame of a track, but other programs write only its keyframes."""
        shapes = {}
        for element in (each for each in track if each.tag not in ("track", "attribute")):
            with reading(self.path, self._lines[element]):
                shapes[int(element.attrib["frame"])] = self.shape(element)
        visible = {n for n, shape in shapes.items() if shape.values.get("outside") != "1"}
        # CVAT exports each loose shape as a track of its own, whose id then names no polyp.
        lasts = len(visible) > 1 or max(shapes, default=0) - min(shapes, default=0) > self.step
        lesion = track.get("id") if lasts else None
        name = track.get("label", "").strip()
        for start, end in pairwise([*sorted(shapes), max(shapes, default=0) + 1]):
            for number in range(start, end) if start in visible else ():
                share = (number - start) / (end - start)
                yield number, Mark(name, shapes[start], lesion, shapes.get(end), share)
