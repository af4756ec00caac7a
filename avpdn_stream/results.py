"""What a run gives: a result for each frame, and a sighting for each confirmed track."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from avpdn_stream.detections import Box
from avpdn_stream.errors import UsageError
from avpdn_stream.video.geometry import Pixels, Rect
from avpdn_stream.video.picture import Picture, on_host, whole

FORMAT_VERSION = 1  # of records and run files


def iso(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    feed: str
    frame: int
    time_s: float | None  # None for a still
    width: int
    height: int
    roi: Rect
    boxes: list[Box]
    file: str | None = None
    wall_time: datetime | None = None  # when a live frame arrived, in UTC
    picture: Picture | None = field(default=None, repr=False, compare=False)

    def pixels(self) -> Pixels:
        """The whole upright frame as uint8 RGB, [height, width, 3]."""
        if self.picture is None:
            raise UsageError("results carry pixels only from Pipeline(..., pixels=True)")
        return on_host(self.picture.stretch(whole(self.picture), self.width, self.height))

    def above(self, threshold: float) -> "Result":
        """With only the boxes that score at least that."""
        return replace(self, boxes=[box for box in self.boxes if box.score >= threshold])

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Result":
        boxes = []
        for box in record["boxes"]:
            x1, y1, x2, y2 = map(float, box["xyxy"])
            track = None if box.get("track_id") is None else int(box["track_id"])
            found = float(box["score"]), str(box["label"])
            boxes.append(Box((x1, y1, x2, y2), *found, track, bool(box.get("confirmed"))))
        time_s, wall_time = record["time_s"], record.get("wall_time")
        return cls(
            feed=str(record["feed"]),
            frame=int(record["frame"]),
            time_s=None if time_s is None else float(time_s),
            width=int(record["width"]),
            height=int(record["height"]),
            roi=Rect(*map(int, record["roi"])),
            boxes=boxes,
            file=record.get("file"),
            wall_time=datetime.fromisoformat(wall_time) if wall_time else None,
        )

    def record(self) -> dict[str, Any]:
        """As written to `--out`."""
        record: dict[str, Any] = {"feed": self.feed, "frame": self.frame, "time_s": self.time_s}
        if self.wall_time is not None:
            record["wall_time"] = iso(self.wall_time)
        if self.file is not None:
            record["file"] = self.file
        boxes: list[dict[str, Any]] = []
        for box in self.boxes:
            boxes.append({"xyxy": list(box.xyxy), "score": box.score, "label": box.label})
            if self.time_s is not None:
                boxes[-1].update(track_id=box.track_id, confirmed=box.confirmed)
        size = {"width": self.width, "height": self.height, "roi": list(self.roi)}
        return record | size | {"boxes": boxes}


@dataclass(frozen=True, slots=True, kw_only=True)
class Sighting:
    feed: str
    track_id: int
    start_s: float
    confirmed_s: float
    end_s: float
    start_frame: int
    end_frame: int
    best_frame: int
    best_s: float
    box: Box  # on the best frame
    start_wall_time: datetime | None = None
    end_wall_time: datetime | None = None

    def record(self) -> dict[str, Any]:
        """As written to `--events`."""
        record = {name: getattr(self, name) for name in self.__slots__ if name != "box"}
        record.update(xyxy=list(self.box.xyxy), score=self.box.score, label=self.box.label)
        written = {name: value for name, value in record.items() if value is not None}
        return {name: iso(v) if isinstance(v, datetime) else v for name, v in written.items()}
