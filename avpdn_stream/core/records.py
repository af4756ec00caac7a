"""The record that carries a frame through a run, and that is written as one JSON line."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self

from avpdn_stream.core.boxes import Box, Pixels, Rect
from avpdn_stream.core.picture import AnyPixels, NoPicture, Picture, on_host, whole

if TYPE_CHECKING:
    from PIL.Image import Image

type Scene = Literal["inside", "outside", "blank"]


def iso(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _transient(default: Any = None) -> Any:
    """A field that the stages hand on, and that is no part of the written record."""
    return field(default=default, repr=False, compare=False)


@dataclass(slots=True, kw_only=True)
class Result:
    """One frame, from its decoder to the sinks. Each step on the way fills in more of it."""

    feed: str
    frame: int
    time_s: float | None  # A still has none.
    width: int
    height: int
    roi: Rect
    boxes: list[Box]
    scene: Scene | None = None  # It stays None with weights that have no scene head.
    file: str | None = None
    wall_time: datetime | None = None  # When a live frame arrived, in UTC.
    picture: Picture = _transient(NoPicture())
    arrived: float | None = _transient()  # This time and the next are on the monotonic clock.
    queued: float = _transient(0.0)
    model_input: AnyPixels | None = _transient()
    scene_scores: Sequence[float] | None = _transient()  # The probability of each of SCENES.
    frozen: bool = _transient(False)  # A live feed has repeated this picture for a while.
    ended_tracks: Sequence[int] = _transient(())

    @classmethod
    def of(
        cls,
        picture: Picture,
        frame: int = 0,
        time_s: float | None = None,
        file: str | None = None,
        arrived: float | None = None,
    ) -> Self:
        """A frame as its source decoded it."""
        return cls(
            feed="0",
            frame=frame,
            time_s=time_s,
            width=picture.width,
            height=picture.height,
            roi=whole(picture),
            boxes=[],
            file=file,
            picture=picture,
            arrived=arrived,
        )

    def without_pixels(self) -> "Result":
        """A copy that can be kept without keeping the frame in memory."""
        return Result(
            feed=self.feed,
            frame=self.frame,
            time_s=self.time_s,
            width=self.width,
            height=self.height,
            roi=self.roi,
            boxes=self.boxes,
            scene=self.scene,
            file=self.file,
            wall_time=self.wall_time,
        )

    def pixels(self) -> Pixels:
        """The whole upright frame as uint8 RGB, [height, width, 3]."""
        return on_host(self.picture.crop_and_resize(whole(self.picture), self.width, self.height))

    def draw(self) -> "Image":
        """The frame with its boxes. A confirmed one is green and has its track's number."""
        from PIL import Image, ImageDraw

        pen = ImageDraw.Draw(image := Image.fromarray(self.pixels()))
        line = max(2, self.height // 300)
        for box in reversed(self.boxes):
            (x1, y1, x2, y2), colour = box.xyxy, "lime" if box.confirmed else "cyan"
            pen.rectangle((x1 - line, y1 - line, x2 + line, y2 + line), None, colour, line)
            text = f"{box.label} {box.score:.2f}" + f" #{box.track_id}" * box.confirmed
            corner = x1, y1 - 11 * line if y1 > 11 * line else y2 + 2 * line
            pen.rectangle(pen.textbbox(corner, text, font_size=8 * line), "black")
            pen.text(corner, text, colour, font_size=8 * line)
        return image

    def _repr_jpeg_(self) -> bytes | None:
        """A notebook shows this. A result without pixels shows as text."""
        if isinstance(self.picture, NoPicture):
            return None
        self.draw().save(file := io.BytesIO(), "JPEG", quality=90)
        return file.getvalue()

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
            scene=record.get("scene"),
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
        return record | size | {"scene": self.scene, "boxes": boxes}
