"""A folder with `classes.txt`, and in `labels/` one file for each frame, empty if it has no box."""

from collections.abc import Iterable
from pathlib import Path

from avpdn_stream.errors import AvpdnError
from avpdn_stream.exports.names import Classes, image_name
from avpdn_stream.results import Result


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
