"""A sighting is a confirmed track. Events, pages, exports and `eval` all take it from here."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from avpdn_stream.core.boxes import Box
from avpdn_stream.core.records import Result, iso


@dataclass(slots=True, kw_only=True)
class Sighting:
    """It lasts from its track's first box in the records to the last one."""

    feed: str
    track_id: int
    start_s: float
    confirmed_s: float
    end_s: float
    start_frame: int
    end_frame: int
    best_frame: int
    best_s: float
    box: Box  # The box on the best frame.
    start_wall_time: datetime | None = None
    end_wall_time: datetime | None = None

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Reads a line of `--events`."""
        fields = {name: record[name] for name in cls.__slots__ if name in record}
        for name in fields.keys() & {"start_wall_time", "end_wall_time"}:
            fields[name] = datetime.fromisoformat(fields[name])
        x1, y1, x2, y2 = record["xyxy"]
        box = Box((x1, y1, x2, y2), record["score"], record["label"], record["track_id"], True)
        return cls(**fields, box=box)

    def record(self) -> dict[str, Any]:
        """Returns the sighting as it is written to `--events`."""
        record = {name: getattr(self, name) for name in self.__slots__ if name != "box"}
        record.update(xyxy=list(self.box.xyxy), score=self.box.score, label=self.box.label)
        written = {name: value for name, value in record.items() if value is not None}
        return {name: iso(v) if isinstance(v, datetime) else v for name, v in written.items()}


class Sightings:
    """Gathers the tracked boxes of one feed into sightings, during a run or from stored results."""

    def __init__(self) -> None:
        self.alerts = 0  # The number of tracks that have been confirmed.
        self._tracks: dict[int, Sighting] = {}
        self._confirmed: set[int] = set()

    def add(self, result: Result) -> None:
        if (now_s := result.time_s) is None:
            return
        for box in result.boxes:
            if box.track_id is None:
                continue
            if (sighting := self._tracks.get(box.track_id)) is None:
                sighting = self._tracks[box.track_id] = Sighting(
                    feed=result.feed,
                    track_id=box.track_id,
                    start_s=now_s,
                    confirmed_s=now_s,
                    end_s=now_s,
                    start_frame=result.frame,
                    end_frame=result.frame,
                    best_frame=result.frame,
                    best_s=now_s,
                    box=box,
                    start_wall_time=result.wall_time,
                )
            sighting.end_s, sighting.end_frame = now_s, result.frame
            sighting.end_wall_time = result.wall_time
            if box.score > sighting.box.score:
                sighting.box, sighting.best_frame, sighting.best_s = box, result.frame, now_s
            if box.confirmed and box.track_id not in self._confirmed:
                self._confirmed.add(box.track_id)
                sighting.confirmed_s = now_s
                self.alerts += 1

    def end(self, track_ids: Iterable[int] | None = None) -> list[Sighting]:
        """Forgets those tracks, or all of them, and returns the ones that were confirmed."""
        ended = []
        for track_id in list(self._tracks) if track_ids is None else track_ids:
            if (sighting := self._tracks.pop(track_id, None)) and track_id in self._confirmed:
                self._confirmed.remove(track_id)
                ended.append(sighting)
        return ended
