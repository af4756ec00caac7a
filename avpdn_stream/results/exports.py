"""Stored results as COCO, YOLO, MOT or a CSV table."""

import json
import logging
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile

from avpdn_stream.core.errors import AvpdnError, UsageError
from avpdn_stream.core.files import check_outputs, replacing
from avpdn_stream.core.installation import find_weights, require_extra
from avpdn_stream.core.records import Result, iso
from avpdn_stream.core.tables import write_table
from avpdn_stream.model.weights import Weights
from avpdn_stream.results.stored import StoredResults


def image_name(result: Result) -> str:
    """A video's frames are named as CVAT names them."""
    return result.file or f"frame_{result.frame:06}.png"


class Classes(dict[str, int]):
    """The weights' classes in their order, and then any other label as it turns up."""

    def __init__(self, known: Sequence[str]) -> None:
        super().__init__({label: number for number, label in enumerate(known)})

    def __missing__(self, label: str) -> int:
        return self.setdefault(label, len(self))


def write_coco(results: Iterable[Result], classes: Classes, out: Path) -> None:
    ids = count(1)
    with out.open("w") as file, TemporaryFile("w+", dir=out.parent) as annotations:
        file.write('{"info": {"description": "Model-labelled by avpdn-stream"}, "licenses": [],\n')
        file.write('"images": [')
        for position, result in enumerate(results):
            image = {"id": result.frame + 1, "file_name": image_name(result)}
            size = {"width": result.width, "height": result.height}
            file.write("," * (position > 0) + "\n" + json.dumps(image | size))
            for box in result.boxes:
                x1, y1, x2, y2 = box.xyxy
                annotation = {
                    "id": (number := next(ids)),
                    "image_id": image["id"],
                    "category_id": classes[box.label] + 1,
                    "bbox": [x1, y1, round(x2 - x1, 1), round(y2 - y1, 1)],
                    "area": round((x2 - x1) * (y2 - y1), 1),
                    "segmentation": [],
                    "iscrowd": 0,
                    "score": box.score,
                }
                annotations.write("," * (number > 1) + "\n" + json.dumps(annotation))
        file.write('],\n"annotations": [')
        annotations.seek(0)
        shutil.copyfileobj(annotations, file)
        categories = [{"id": number + 1, "name": label} for label, number in classes.items()]
        file.write(f'],\n"categories": {json.dumps(categories)}}}\n')


def write_mot(results: Iterable[Result], classes: Classes, out: Path) -> None:
    with out.open("w") as file:
        for result in results:
            if result.time_s is None:
                raise UsageError("these results are of stills, which have no tracks")
            written: set[int | None] = {None}  # evaluators refuse a track twice in one frame
            for box in result.boxes:
                if box.track_id not in written:
                    written.add(box.track_id)
                    x1, y1, x2, y2 = box.xyxy
                    place = f"{x1 + 1:.1f},{y1 + 1:.1f},{x2 - x1:.1f},{y2 - y1:.1f}"
                    file.write(f"{result.frame + 1},{box.track_id},{place},{box.score},-1,-1,-1\n")


_OF_FRAME = ("feed", "frame", "time_s", "wall_time", "file", "width", "height")
_OF_BOX = ("x1", "y1", "x2", "y2", "score", "label", "track_id", "confirmed")


def write_csv(results: Iterable[Result], classes: Classes, out: Path) -> None:
    write_table(out, _OF_FRAME + _OF_BOX, (row for result in results for row in _rows(result)))


def _rows(result: Result) -> Iterator[tuple[object, ...]]:
    when = (result.time_s, result.wall_time and iso(result.wall_time))
    frame = (result.feed, result.frame, *when, result.file, result.width, result.height)
    for box in result.boxes:
        confirmed = None if result.time_s is None else box.confirmed
        yield *frame, *box.xyxy, box.score, box.label, box.track_id, confirmed
    if not result.boxes:
        yield *frame, *[None] * len(_OF_BOX)


def write_yolo(results: Iterable[Result], classes: Classes, out: Path) -> None:
    (labels := out / "labels").mkdir(parents=True)
    for result in results:
        path = labels / f"{Path(image_name(result)).stem}.txt"
        try:
            file = path.open("x")
        except FileExistsError:
            raise AvpdnError(f"two images would share the label file {path.name}") from None
        with file:
            for box in result.boxes:
                x1, x2 = (x / result.width for x in box.xyxy[::2])
                y1, y2 = (y / result.height for y in box.xyxy[1::2])
                cxcywh = ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
                print(classes[box.label], *(f"{value:.6f}" for value in cxcywh), file=file)
    (out / "classes.txt").write_text("".join(f"{label}\n" for label in classes), encoding="utf-8")


WRITERS = {"coco": write_coco, "yolo": write_yolo, "mot": write_mot, "csv": write_csv}


def export_results(
    path: Path, kind: str, out: Path, feed: str | None, threshold: float | None, *, overwrite: bool
) -> None:
    stored = StoredResults(path)
    if kind != "yolo":
        check_outputs([out], stored.inputs, overwrite=overwrite)
    elif out.exists() and (out.is_file() or any(out.iterdir())):
        # Even with --overwrite: it may hold images, or labels that someone has corrected.
        raise UsageError(f"{out}: exists; YOLO labels go into a new or empty folder")
    classes = Classes(stored.run.weights.classes if stored.run else ())
    with replacing(out) as draft:
        WRITERS[kind](stored.select(feed, threshold, one=kind != "csv"), classes, draft)


def export_weights(path: Path | None, out: Path, *, overwrite: bool) -> None:
    weights = Weights.open(find_weights(path))
    check_outputs([out], [weights.path], overwrite=overwrite)
    require_extra("onnx")
    from avpdn_stream.model.onnx import write_onnx

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with replacing(out) as draft:
        write_onnx(weights, draft)
