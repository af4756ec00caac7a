"""Turns what the user typed into named sources."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from avpdn_stream.core.errors import STREAM_SCHEMES, SourceError, UsageError
from avpdn_stream.core.urls import StreamUrl, is_url
from avpdn_stream.settings import Settings
from avpdn_stream.video.pictures.still import natural_key
from avpdn_stream.video.sources.base import Place, Source
from avpdn_stream.video.sources.capture import CaptureCard
from avpdn_stream.video.sources.dicom import DicomFile
from avpdn_stream.video.sources.file import VideoFile
from avpdn_stream.video.sources.image_folder import ImageFolder
from avpdn_stream.video.sources.network import HttpFeed, RtmpFeed, UdpFeed
from avpdn_stream.video.sources.rtsp import RtspFeed
from avpdn_stream.video.sources.segments import Segments
from avpdn_stream.video.sources.srt import SrtFeed
from avpdn_stream.video.sources.standard_input import StandardInput

if TYPE_CHECKING:
    from avpdn_stream.core.run_file import RunFile

SEGMENTS = "segments"  # A run file lists a joined recording's files under this note.

# The first kind that recognises a place opens it.
KINDS: tuple[type[Source], ...] = (
    RtspFeed,
    SrtFeed,
    UdpFeed,
    RtmpFeed,
    HttpFeed,
    CaptureCard,
    StandardInput,
    DicomFile,
    Segments,
    ImageFolder,
    VideoFile,
)

_NAMED = re.compile(r"(\w[\w.-]*)=(.+)", re.DOTALL)  # A name is safe in a path or a URL.
_MISTYPED_URL = re.compile(rf"^rtsps?[:/;]|^({STREAM_SCHEMES}):|:[^\\]*@", re.IGNORECASE)


def name_sources(sources: Sequence[str | Path | Source]) -> dict[str, Place | Source]:
    if not sources:
        raise UsageError("give a SOURCE: a video file, a folder of images or a live feed")
    named: dict[str, Place | Source] = {}
    for position, source in enumerate(sources):
        name, place = str(position), str(source)
        match = _NAMED.fullmatch(source) if isinstance(source, str) else None
        if match and (is_url(place) or not Path(place).exists()):
            name, place = match.groups()
        if name in named:
            raise UsageError(f"two sources are named {name}")
        named[name] = source if isinstance(source, Source) else _place_of(place)
    if [*named.values()].count(Path("-")) > 1:
        raise UsageError("standard input can be only one of the sources")
    return named


def _place_of(text: str) -> Place:
    if is_url(text):
        return StreamUrl.parse(text)
    if _MISTYPED_URL.search(text) and not Path(text).exists():
        raise UsageError("a URL must start with its protocol, such as rtsp://, and be a string")
    if text == "-" and (redirected := Path("/dev/stdin").resolve()).is_file():
        return redirected
    return Path(text).expanduser()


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


def reopen(name: str, path: Path, run: "RunFile | None") -> Source:
    """Opens a recording as that run did. Its other segments, if any, lie around `path`."""
    files = [Path(each) for each in run.notes.get(SEGMENTS, ())] if run else []
    if not files:
        return open_source(name, path, fps=run.settings.fps if run else None)
    folder = path if path.is_dir() else path.parent
    return _segments([folder / each.relative_to(files[0].parent, walk_up=True) for each in files])


def open_sources(sources: Sequence[str | Path | Source], settings: Settings) -> dict[str, Source]:
    """The sources of a run, by the names of their feeds."""
    named = name_sources(sources)
    if settings.join and len(named) > 1:
        return {next(iter(named)): join([*named.values()])}
    opened = {name: open_source(name, place, settings) for name, place in named.items()}
    for name, source in opened.items():
        if isinstance(source, Segments) and source is not named[name] and not settings.join:
            raise UsageError(
                f"{source.label}: holds videos; use batch, or --join if they are one recording"
            )
    if settings.fps and not any(each.takes_fps for each in opened.values()):
        raise UsageError("--fps is for a folder of images; a video has its own times")
    return opened


def join(places: Sequence[Place | Source]) -> Segments:
    files = [place for place in places if isinstance(place, Path) and not place.is_dir()]
    if len(set(files)) < len(places):
        raise UsageError("--join takes different video files, or one folder of them")
    if files == sorted(files):  # A shell's * puts part10 before part2.
        files.sort(key=lambda path: natural_key(str(path)))
    return _segments(files)


def _segments(files: list[Path]) -> Segments:
    try:
        return Segments(files)
    except OSError as error:
        raise SourceError(f"{error.filename}: {error.strerror}") from error
