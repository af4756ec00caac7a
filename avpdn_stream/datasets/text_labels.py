"""Reads labels from lines of text: YOLO with its data.yaml, LDPolypVideo and MOT."""

import csv
import re
from collections import defaultdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import yaml

from avpdn_stream.core.errors import one_line
from avpdn_stream.datasets.labels import Label, LabelError, Reader, Size, corners, numbers, reading
from avpdn_stream.datasets.tree import Tree

NAME_LISTS = ("classes.txt", "obj.names", "classes.names")
Row = tuple[int, list[str]]  # A line's number and its values.


class YoloIndex(NamedTuple):
    names: tuple[str, ...] | None
    splits: dict[str, list[Path]]  # These are folders of images, or files that list images.
    keypoints: bool = False  # Keypoints follow each box.


def read_index(tree: Tree, given: Path | None) -> YoloIndex:
    for path in (
        [given] if given else sorted(tree.files(".yaml", ".yml"), key=lambda p: p.stem != "data")
    ):
        if "names" in (content := _load(path)):
            root = _root(path, content)
            splits = {s: _places(root, content, s) for s in ("train", "val", "test")}
            if splits["test"] == splits["val"]:  # This is a usual way to say that there is none.
                del splits["test"]
            places = {split: paths for split, paths in splits.items() if paths}
            return YoloIndex(_names(path, content["names"]), places, "kpt_shape" in content)
    for folder, listing in tree.items():
        for name in set(NAME_LISTS).intersection(listing.others):
            lines = (folder / name).read_text("utf-8-sig", errors="replace").splitlines()
            return YoloIndex(tuple(filter(None, map(str.strip, lines))), {})
    return YoloIndex(None, {})


def root_of(path: Path) -> Path:
    return _root(path, _load(path))


def _load(path: Path) -> dict[str, object]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise LabelError(f"{path}: not YAML: {one_line(error)}") from error
    return content if isinstance(content, dict) else {}


def _root(path: Path, content: dict[str, object]) -> Path:
    """The root is what `path` says, unless the images lie beside the file and `path` is stale."""
    stated = path.parent / str(content.get("path") or "")
    beside = any(_places(path.parent, content, split) for split in ("train", "val", "test"))
    return stated if stated.is_dir() and not beside else path.parent


def _names(path: Path, names: object) -> tuple[str, ...]:
    if isinstance(names, dict):
        by_number = {str(number): name for number, name in names.items()}
        names = [by_number.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or None in names:
        raise LabelError(f"{path}: names must be a list, or be numbered from 0")
    return tuple(str(name).strip() for name in names)


def _places(root: Path, content: dict[str, object], split: str) -> list[Path]:
    """Paths from another machine are common, so each is also tried without its first parts."""
    entries, places = content.get(split) or [], []
    for entry in entries if isinstance(entries, list) else [entries]:
        parts = Path(str(content.get("path") or ""), str(entry).replace("\\", "/")).parts
        tails = (root.joinpath(*parts[start:]) for start in range(len(parts)))
        near = (t.resolve() for t in tails if t.resolve().is_relative_to(root.resolve()))
        places += list(islice(filter(Path.exists, near), 1))
    return places


def rows_of(path: Path) -> list[Row]:
    """Commas separate values only on a line that has no other separator, and outside quotes."""
    rows = []
    for number, line in enumerate(path.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        if line := line.partition("#")[0].strip().strip(",; \t"):
            values = re.split(r"\s*;\s*" if ";" in line else r"\s*,\s+|\s+,?", line)
            values = next(csv.reader(values)) if len(values) == 1 else values
            rows.append((number, [value.strip('"') for value in values]))
    return rows


def read_yolo(index: YoloIndex, path: Path, size: Size) -> list[Label]:
    """A line is `class cx cy w h`, or a class and a polygon, in fractions of the frame."""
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
    """LDPolypVideo gives the number of boxes, and then `xmin ymin xmax ymax` for each."""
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
    """Reads `frame, id, left, top, width, height`, counted from 1, and the last frame's number."""
    frames: dict[int, list[Row]] = defaultdict(list)
    rows = rows_of(path)
    first = next((n for n, (_, values) in enumerate(rows) if values[0][:1].isdigit()), 0)
    for line, values in rows[first:]:  # A spreadsheet may have put a header above them.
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
            if counts and 1 < counts[0] < 100:
                raise ValueError(
                    f"its seventh value, {counts[0]:g}, is no confidence from 0 to 1; "
                    "decimal commas need semicolons between the values"
                )
            box = corners([left - 1, top - 1, left - 1 + width, top - 1 + height], size)
            lesion = None if track < 0 else f"{track:g}"
            labels.append(Label(box, lesion=lesion, ignored=counts == [0]))
    return labels
