"""A video file's frames by their numbers, as labels name them."""

from contextlib import closing
from functools import lru_cache
from pathlib import Path
from threading import Event

from avpdn_stream.core.errors import SourceError
from avpdn_stream.core.picture import on_host, whole
from avpdn_stream.settings import Selection
from avpdn_stream.video.pictures.still import Still
from avpdn_stream.video.sources.file import VideoFile

_open = lru_cache(maxsize=256)(VideoFile)  # each keeps its timeline


def size_and_length(path: Path) -> tuple[tuple[int, int], int]:
    video = VideoFile(path)
    timeline = video.timeline(Event())
    frames = len(timeline.stamps) if timeline else 1 + max(f.frame for f in video.frames(Event()))
    return video.layout.upright_size, frames


def read_frame(path: Path, index: int) -> Still:
    video = _open(path)
    for start_s in ((index - 1) * video.interval_s, 0):  # a variable rate can defeat the guess
        with closing(video.frames(Event(), Selection(max(0, start_s)))) as frames:
            frame = next((each for each in frames if each.frame >= index), None)
            if frame and frame.frame == index:
                area = whole(frame.picture)
                return Still(on_host(frame.picture.crop_and_resize(area, area.width, area.height)))
    raise SourceError(f"{path}: frame {index} cannot be decoded")
