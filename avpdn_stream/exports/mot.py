"""MOTChallenge's results format, in which frames and pixels count from 1."""

from collections.abc import Iterable
from pathlib import Path

from avpdn_stream.errors import UsageError
from avpdn_stream.exports.names import Classes
from avpdn_stream.results import Result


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
