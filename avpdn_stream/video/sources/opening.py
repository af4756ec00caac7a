"""From what the user typed to named sources."""

import re
import stat
from collections.abc import Sequence
from pathlib import Path

from avpdn_stream.core.errors import SourceError, UsageError
from avpdn_stream.core.urls import RtspUrl, is_url
from avpdn_stream.video.pictures.still import SUFFIXES
from avpdn_stream.video.sources.base import Source
from avpdn_stream.video.sources.file import VideoFile
from avpdn_stream.video.sources.image_folder import ImageFolder
from avpdn_stream.video.sources.rtsp import RtspFeed

type Place = Path | RtspUrl | Source

_NAMED = re.compile(r"(\w[\w.-]*)=(.+)", re.DOTALL)  # a name is safe in a path, a URL and a label
_MISTYPED_URL = re.compile(r"^rtsps?[:/;]|:[^\\]*@", re.IGNORECASE)  # an error must not repeat it


def name_sources(sources: Sequence[str | Path | Source]) -> dict[str, Place]:
    if not sources:
        raise UsageError("give a SOURCE: a video file, a folder of images or an rtsp:// URL")
    named: dict[str, Place] = {}
    for position, source in enumerate(sources):
        name, place = str(position), str(source)
        match = _NAMED.fullmatch(source) if isinstance(source, str) else None
        if match and (is_url(place) or not Path(place).exists()):
            name, place = match.groups()
        if name in named:
            raise UsageError(f"two sources are named {name}")
        if isinstance(source, Source):
            named[name] = source
            continue
        if not is_url(place) and _MISTYPED_URL.search(place) and not Path(place).exists():
            raise UsageError("a URL must start with rtsp:// and be given as a string")
        named[name] = RtspUrl.parse(place) if is_url(place) else Path(place).expanduser()
    return named


def open_source(name: str, place: Place, *, fps: float | None, transport: str = "tcp") -> Source:
    if isinstance(place, Source):
        return place
    if isinstance(place, RtspUrl):
        return RtspFeed(place, name, transport)
    try:
        status = place.stat()
        if place.is_dir():
            return ImageFolder(place, fps)
    except OSError as error:
        raise SourceError(f"{place}: {error.strerror}") from error
    if not stat.S_ISREG(status.st_mode):
        raise SourceError(f"{place}: is a pipe or a device, not a file")
    if not status.st_size:
        raise SourceError(f"{place}: the file is empty")
    return ImageFolder(place, fps) if place.suffix.lower() in SUFFIXES else VideoFile(place)
