"""Turns what the user typed into named sources."""

import re
from collections.abc import Sequence
from pathlib import Path

from avpdn_stream.core.errors import SourceError, UsageError
from avpdn_stream.core.urls import RtspUrl, is_url
from avpdn_stream.settings import Settings
from avpdn_stream.video.sources.base import Place, Source
from avpdn_stream.video.sources.file import VideoFile
from avpdn_stream.video.sources.image_folder import ImageFolder
from avpdn_stream.video.sources.rtsp import RtspFeed

# The first kind that recognises a place opens it.
KINDS: tuple[type[Source], ...] = (RtspFeed, ImageFolder, VideoFile)

_NAMED = re.compile(r"(\w[\w.-]*)=(.+)", re.DOTALL)  # A name is safe in a path or a URL.
_MISTYPED_URL = re.compile(r"^rtsps?[:/;]|:[^\\]*@", re.IGNORECASE)


def name_sources(sources: Sequence[str | Path | Source]) -> dict[str, Place | Source]:
    if not sources:
        raise UsageError("give a SOURCE: a video file, a folder of images or an rtsp:// URL")
    named: dict[str, Place | Source] = {}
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


def open_source(
    name: str, place: Place | Source, settings: Settings | None = None, *, fps: float | None = None
) -> Source:
    """`fps` is short for settings that hold nothing else."""
    if isinstance(place, Source):
        return place
    settings = settings or Settings(fps=fps)
    try:
        return next(filter(None, (kind.open(place, name, settings) for kind in KINDS)))
    except OSError as error:
        raise SourceError(f"{error.filename or place}: {error.strerror}") from error
