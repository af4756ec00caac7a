"""Writes labels as COCO, YOLO or CVAT's video XML, and the model's boxes as MOT or a CSV table."""

import json
import logging
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, pairwise
from pathlib import Path
from tempfile import TemporaryFile
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from avpdn_stream.core.errors import AvpdnError, UsageError, several
from avpdn_stream.core.records import Result, iso
from avpdn_stream.core.tables import write_table
from avpdn_stream.results.exports.labelling import Label, Labelled, Labelling, one_box_a_track

ABOUT = "Model-labelled by avpdn-stream, except where `origin` is `reviewed`"
CSV_COLUMNS = (
    *("feed", "frame", "time_s", "wall_time", "file", "width", "height"),
    *("x1", "y1", "x2", "y2", "score", "label", "track_id", "confirmed", "scene", "verdict"),
)

log = logging.getLogger(__name__)


class NoTracksError(UsageError):
    def __init__(self) -> None:
        super().__init__("these results are of stills, which have no tracks")


def image_name(result: Result) -> str:
    """A video's frames are named as CVAT names them."""
    return result.file or f"frame_{result.frame:06}.png"


class Classes(dict[str, int]):
    """The weights' classes in their order, and then any other label as it turns up."""

    def __init__(self, known: Sequence[str]) -> None:
        super().__init__({label: number for number, label in enumerate(known)})

    def __missing__(self, label: str) -> int:
        return self.setdefault(label, len(self))


def write_coco(frames: Iterable[Labelled], classes: Classes, out: Path) -> None:
    ids = count(1)
    with out.open("w") as file, TemporaryFile("w+", dir=out.parent) as annotations:
        file.write(f'{{"info": {{"description": "{ABOUT}"}}, "licenses": [],\n"images": [')
        for position, frame in enumerate(frames):
            result = frame.result
            image = {"id": result.frame + 1, "file_name": image_name(result)}
            more = {"width": result.width, "height": result.height, "origin": frame.origin}
            file.write("," * (position > 0) + "\n" + json.dumps(image | more))
            for label in frame.labels:
                x1, y1, x2, y2 = label.box.xyxy
                annotation = {
                    "id": (number := next(ids)),
                    "image_id": image["id"],
                    "category_id": classes[label.box.label] + 1,
                    "bbox": [x1, y1, round(x2 - x1, 1), round(y2 - y1, 1)],
                    "area": round((x2 - x1) * (y2 - y1), 1),
                    "segmentation": [],
                    "iscrowd": 0,
                    "score": label.score,
                    "track_id": label.box.track_id,
                    "origin": label.origin,
                }
                known = {key: value for key, value in annotation.items() if value is not None}
                annotations.write("," * (number > 1) + "\n" + json.dumps(known))
        file.write('],\n"annotations": [')
        annotations.seek(0)
        shutil.copyfileobj(annotations, file)
        categories = [{"id": number + 1, "name": label} for label, number in classes.items()]
        file.write(f'],\n"categories": {json.dumps(categories)}}}\n')


def write_yolo_labels(frame: Labelled, classes: Classes, folder: Path) -> None:
    result = frame.result
    path = folder / f"{Path(image_name(result)).stem}.txt"
    try:
        file = path.open("x")
    except FileExistsError:
        raise AvpdnError(f"two images would share the label file {path.name}") from None
    with file:
        for box, _ in frame.labels:
            x1, x2 = (x / result.width for x in box.xyxy[::2])
            y1, y2 = (y / result.height for y in box.xyxy[1::2])
            cxcywh = ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
            print(classes[box.label], *(f"{value:.6f}" for value in cxcywh), file=file)


def write_tracks(frames: Iterable[Labelled], out: Path) -> None:
    """Writes what YOLO has no place for, with a row for each line of the label files."""
    rows = (
        (image_name(frame.result), line, label.box.track_id, label.origin, label.score)
        for frame in frames
        for line, label in enumerate(frame.labels, 1)
    )
    write_table(out / "tracks.csv", ("image", "line", "track_id", "origin", "score"), rows)


def write_yolo(frames: Iterable[Labelled], classes: Classes, out: Path) -> None:
    def written() -> Iterator[Labelled]:
        for frame in frames:
            write_yolo_labels(frame, classes, out / "labels")
            yield frame

    (out / "labels").mkdir(parents=True)
    write_tracks(written(), out)
    (out / "classes.txt").write_text("".join(f"{label}\n" for label in classes), encoding="utf-8")


def write_cvat(labelling: Labelling, classes: Classes, out: Path) -> None:
    """Each sighting that was not rejected is a track, and each of its boxes is a keyframe."""
    if labelling.stills:
        raise NoTracksError
    tracks: dict[int | None, list[tuple[Result, Label]]] = defaultdict(list)
    first = last = None
    for frame in labelling:
        first, last = first or frame.result, frame.result
        for label in one_box_a_track(frame.labels):
            tracks[label.box.track_id].append((frame.result, label))
    if first is None or last is None:
        raise AvpdnError(f"{labelling.stored.path}: holds no frame")
    settings = labelling.stored.run and labelling.stored.run.settings
    # CVAT carries a track on until it is `outside`, and refuses a frame past the video's end.
    goes_on = bool(settings and settings.end is not None and not labelling.procedure.reaches_end)
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    task = SubElement(SubElement(root, "meta"), "task")
    for number, boxes in enumerate(tracks.values()):
        classes[name := boxes[0][1].box.label]
        track = SubElement(root, "track", id=str(number), label=name, source="auto")
        _add_boxes(track, boxes, settings.hold_s if settings else 1.0, last.frame + goes_on)
    span = {"start_frame": first.frame, "stop_frame": last.frame}
    _add_texts(task, size=last.frame - first.frame + 1, mode="interpolation", **span)
    _add_texts(SubElement(task, "original_size"), width=first.width, height=first.height)
    labels = SubElement(task, "labels")
    for name in classes:
        _add_texts(described := SubElement(labels, "label"), name=name, type="rectangle")
        origin = SubElement(SubElement(described, "attributes"), "attribute")
        choices = {"default_value": "reviewed", "values": "reviewed\nmodel-labelled"}
        _add_texts(origin, name="origin", mutable=True, input_type="select", **choices)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(out, "utf-8", xml_declaration=True)
    if missed := len(labelling.review.missed):
        marks = several(missed, "missed polyp")
        log.warning("%s: %s on one frame each; extend them in CVAT", labelling.stored.path, marks)


def _add_texts(parent: Element, **texts: object) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)


def _add_boxes(track: Element, boxes: list[tuple[Result, Label]], hold_s: float, end: int) -> None:
    """As in CVAT's own files, the frames between two keyframes are written too."""

    def add(frame: int, xyxy: Iterable[float], origin: str, outside: int, keyframe: int) -> None:
        values = dict(zip(("xtl", "ytl", "xbr", "ybr"), (f"{v:.2f}" for v in xyxy), strict=True))
        flags = {"frame": frame, "keyframe": keyframe, "outside": outside, "occluded": 0}
        box = SubElement(track, "box", {key: str(v) for key, v in flags.items()} | values)
        SubElement(box, "attribute", name="origin").text = origin

    for current, following in pairwise([*boxes, None]):
        assert current is not None
        result, label = current
        add(result.frame, label.box.xyxy, label.origin, 0, 1)
        gap = range(result.frame + 1, following[0].frame if following else end + 1)
        if following and (following[0].time_s or 0) - (result.time_s or 0) <= hold_s:
            way = np.linspace(label.box.xyxy, following[1].box.xyxy, len(gap) + 2)[1:-1]
            for frame, xyxy in zip(gap, way, strict=True):
                add(frame, xyxy, "model-labelled", 0, 0)
        elif gap:
            add(gap[0], label.box.xyxy, label.origin, 1, 1)


def write_mot(results: Iterable[Result], out: Path) -> None:
    with out.open("w") as file:
        for result in results:
            if result.time_s is None:
                raise NoTracksError
            written: set[int | None] = {None}  # Evaluators refuse a track twice in one frame.
            for box in result.boxes:
                if box.track_id not in written:
                    written.add(box.track_id)
                    x1, y1, x2, y2 = box.xyxy
                    place = f"{x1 + 1:.1f},{y1 + 1:.1f},{x2 - x1:.1f},{y2 - y1:.1f}"
                    file.write(f"{result.frame + 1},{box.track_id},{place},{box.score},-1,-1,-1\n")


def csv_rows(result: Result, labelling: Labelling) -> Iterator[tuple[object, ...]]:
    when = (result.time_s, result.wall_time and iso(result.wall_time))
    frame = (result.feed, result.frame, *when, result.file, result.width, result.height)
    for box in result.boxes:
        confirmed = None if result.time_s is None else box.confirmed
        found = (*box.xyxy, box.score, box.label, box.track_id, confirmed)
        yield *frame, *found, result.scene, labelling.verdict_on(result, box)
    if not result.boxes:
        yield *frame, *[None] * 8, result.scene, None
