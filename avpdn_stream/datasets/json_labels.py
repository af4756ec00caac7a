"""Reads labels from JSON: COCO, LabelMe, Kvasir-SEG, and the boxes of a video's frames."""

import json
import math
import re
from collections import defaultdict
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from avpdn_stream.datasets.labels import (
    POLYP,
    SPECK,
    Label,
    LabelError,
    Size,
    check_size,
    corners,
    extent,
    numbers,
    reading,
)

_IGNORE = "__ignore__"  # LabelMe's name for a region that is neither hit nor missed.
_BETWEEN = re.compile(r"[\s,:]*")


class JsonFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._members: dict[int, dict[str | int, int]] = {}
        try:
            self.content: Any = json.loads(self._text())
        except json.JSONDecodeError as error:
            raise LabelError(f"{path}, line {error.lineno}: not JSON: {error.msg}") from error

    def reading(self, *keys: str | int) -> AbstractContextManager[None]:
        """Blames errors on the line of `content[keys[0]][keys[1]]...`."""
        return reading(self.path, lambda: self._line_of(keys))

    def _text(self) -> str:
        return self.path.read_text("utf-8-sig", errors="replace")

    def _line_of(self, keys: tuple[str | int, ...]) -> int:
        text = self._text()
        position = _skip(text, 0)
        for key in keys:
            if position not in self._members:
                self._members[position] = _members(text, position)
            position = self._members[position].get(key, position)
        return text.count("\n", 0, position) + 1


def _skip(text: str, position: int) -> int:
    gap = _BETWEEN.match(text, position)
    return gap.end() if gap else position


def _members(text: str, start: int) -> dict[str | int, int]:
    """Finds where each value begins in the object or array that begins at `start`."""
    decode, found = json.JSONDecoder().raw_decode, dict[str | int, int]()
    position = _skip(text, start + 1)
    while text[start] in "[{" and text[position] not in "]}":
        key: str | int = len(found)
        if text[start] == "{":
            key, position = decode(text, position)
        found[key] = position = _skip(text, position)
        position = _skip(text, decode(text, position)[1])
    return found


class CocoImage(NamedTuple):
    position: int  # The index in the file's list of images.
    file_name: str
    video: str | None


class Coco:
    def __init__(self, file: JsonFile) -> None:
        self.file, content = file, file.content
        self.names: dict[Any, str] = {}
        self.images: dict[Any, CocoImage] = {}
        self._annotations: dict[int, list[int]] = defaultdict(list)
        for key in ("categories", "images", "annotations"):
            with file.reading(key):
                if not isinstance(content[key], list):
                    raise ValueError(f"{key} must be a list")
        for position, category in enumerate(content["categories"]):
            with file.reading("categories", position):
                self.names[category["id"]] = str(category["name"] or category["id"]).strip()
        for position, image in enumerate(content["images"]):
            with file.reading("images", position):
                if image["id"] in self.images:
                    raise ValueError(f"two images have the id {image['id']!r}")
                video = None if image.get("video_id") is None else f"video {image['video_id']}"
                name = image["file_name"].replace("\\", "/")
                self.images[image["id"]] = CocoImage(position, name, video)
        self.used: set[str] = set()
        for position, annotation in enumerate(content["annotations"]):
            with file.reading("annotations", position):
                for key, known in (("image_id", self.images), ("category_id", self.names)):
                    if annotation[key] not in known:
                        raise ValueError(f"its {key}, {annotation[key]!r}, is not in this file")
                self._annotations[self.images[annotation["image_id"]].position].append(position)
                self.used.add(self.names[annotation["category_id"]])

    @cached_property
    def _all_crowds(self) -> bool:
        """CVAT marks every mask that was drawn with a brush as a crowd."""
        return all(map(_is_crowd, self.file.content["annotations"]))

    @staticmethod
    def fits(content: Any) -> bool:
        return isinstance(content, dict) and {"images", "annotations"} <= content.keys()

    def read(self, positions: dict[str, int], file: str, size: Size) -> list[Label]:
        content, labels = self.file.content, []
        with self.file.reading("images", positions[file]):
            image = content["images"][positions[file]]
            check_size(image.get("width"), image.get("height"), size)
        for position in self._annotations.get(positions[file], ()):
            with self.file.reading("annotations", position):
                annotation = content["annotations"][position]
                x, y, width, height = numbers(annotation["bbox"], 4)
                track = annotation.get("track_id", annotation.get("instance_id"))
                labels.append(
                    Label(
                        corners([x, y, x + width, y + height], size),
                        self.names[annotation["category_id"]],
                        None if track is None else str(track),
                        _is_crowd(annotation) and not self._all_crowds,
                    )
                )
        return labels


def _is_crowd(annotation: dict[str, Any]) -> bool:
    return annotation.get("iscrowd") in (1, "1")


def fits_kvasir(content: Any) -> bool:
    first = next(iter(content.values()), None) if isinstance(content, dict) else None
    return isinstance(first, dict) and "bbox" in first


def read_kvasir(labels: JsonFile, file: str, size: Size) -> list[Label]:
    """Kvasir-SEG's boxes were made from its masks, so some are specks and are dropped."""
    key = file.rpartition(".")[0]
    with labels.reading(key):
        entry, found = labels.content[key], []
        check_size(entry.get("width"), entry.get("height"), size)
        for box in entry["bbox"]:
            x1, y1, x2, y2 = numbers([box[edge] for edge in ("xmin", "ymin", "xmax", "ymax")])
            if not (x1 <= x2 and (x2 - x1) * (y2 - y1) <= SPECK * size[0] * size[1] and y1 <= y2):
                found.append(Label(corners([x1, y1, x2, y2], size)))
        return found


def fits_labelme(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"shapes"' in file.read()


def read_labelme(path: Path, size: Size) -> list[Label]:
    """Shapes with the same label and `group_id` are parts of one polyp."""
    file, labels = JsonFile(path), []
    parts: dict[tuple[str, object], list[tuple[float, float]]] = defaultdict(list)
    with file.reading("imageWidth"):
        check_size(file.content.get("imageWidth"), file.content.get("imageHeight"), size)
    with file.reading("shapes"):
        shapes = list(file.content["shapes"])
        unboxed = [name for name, on in (file.content.get("flags") or {}).items() if on]
        unboxed = [name for name in unboxed if name.lower() == POLYP]
    for position, shape in enumerate(shapes):
        with file.reading("shapes", position):
            name, kind, points = shape["label"].strip(), shape.get("shape_type"), shape["points"]
            if kind == "circle":
                (x, y), radius = points[0], math.dist(*points)
                points = [[x - radius, y - radius], [x + radius, y + radius]]
            if kind in ("point", "points", "line") or (kind == "linestrip" and len(points) < 3):
                unboxed.append(name)
            elif name != "_background_":
                box, group = corners(extent(points), size), shape.get("group_id")
                parts[name, f"#{position}" if group is None else group] += [box[:2], box[2:]]
    usual = next((name for name, _ in parts if name != _IGNORE), POLYP)
    for (name, _), points in parts.items():
        labels.append(
            Label(extent(points), usual if name == _IGNORE else name, None, name == _IGNORE)
        )
    if unboxed and not labels:  # The frame would pass for polyp-free.
        with file.reading("shapes"):
            raise ValueError(f"a point, line or flag gives {unboxed[0]} no box")
    return labels


def fits_frames(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("frames"), list)


def read_frames(labels: JsonFile, file: str, size: Size) -> list[Label]:
    with labels.reading("width"):
        check_size(labels.content.get("width"), labels.content.get("height"), size)
    with labels.reading("frames", int(file)):
        try:
            return [Label(corners(box, size)) for box in labels.content["frames"][int(file)]]
        except (TypeError, ValueError) as error:
            raise ValueError(f"frame {file}: {error}") from error
