"""Stored results that are written directly, without a video or a model."""

import json
from itertools import groupby

from avpdn_stream.core.boxes import Box, Rect
from avpdn_stream.core.records import Result
from avpdn_stream.core.run_file import FrameCounts, RunFile, SourceEntry, run_file_of

RATE = 10
SCENES = {"i": "inside", "o": "outside", "b": "blank", "?": None}


def frames(*parts, sightings=()):
    """A part is a letter of SCENES, or `-` for lost frames, with its seconds.

    A sighting is its start and end in seconds.
    """
    letters = "".join(letter * round(seconds * RATE) for letter, seconds in parts)
    return [
        Result(
            feed="0",
            frame=index,
            time_s=index / RATE,
            width=320,
            height=180,
            roi=Rect(0, 0, 320, 180),
            scene=SCENES[letter],
            boxes=[
                Box((10.0 * track, 20, 10.0 * track + 9, 40), 0.8, "polyp", track, True)
                for track, (start_s, end_s) in enumerate(sightings, 1)
                if start_s <= index / RATE <= end_s
            ],
        )
        for index, letter in enumerate(letters)
        if letter != "-"
    ]


def write_results(path, results, *, status="complete", damage=(), **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each.record()) + "\n" for each in results))
    tracks = sorted(box.track_id for each in results for box in each.boxes)
    source = SourceEntry(
        feed="0",
        source="gone.mp4",
        path=str(path.with_name("gone.mp4")),
        fingerprint=path.name.encode(errors="replace").hex(),
        frames=FrameCounts(processed=len(results)),
        sightings=len(list(groupby(tracks))),
        damage=list(damage),
    )
    RunFile(
        status="damaged" if damage else status,
        records=len(results),
        bytes=path.stat().st_size,
        started="2000-01-01T00:00:00Z",
        ended="2000-01-01T00:00:01Z",
        sources=[source],
        engine="none",
        precision="fp32",
        device="cpu",
        weights={"name": "none", "sha256": "0"},
        settings={"threshold": 0.5, "alert_threshold": 0.5, "out": str(path)} | settings,
    ).write(run_file_of(path))
    return path
