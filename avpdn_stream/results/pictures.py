"""Gets the pictures of stored results from their source again."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from threading import Event

from avpdn_stream.core.errors import SourceError
from avpdn_stream.core.picture import Picture
from avpdn_stream.core.records import Result
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.settings import Selection
from avpdn_stream.video.pictures.still import Still
from avpdn_stream.video.sources.base import Source
from avpdn_stream.video.sources.file import VideoFile
from avpdn_stream.video.sources.opening import open_source

SEEK_PAST_S = 3.0  # nearer than this, decoding on is as quick


def reopen_source(stored: StoredResults, feed: str, given: Path | None) -> Source:
    """`given`, else where it was in the run, else beside the results."""
    about = stored.source_of(feed)
    if given is None:
        if not about:
            raise SourceError(f"{stored.path}: no run file names its source; give --source")
        if not about.path:
            raise SourceError("a live feed's pictures are not kept")
        places = (Path(about.path), stored.path.with_name(Path(about.path).name))
        if (given := next(filter(Path.exists, places), None)) is None:
            raise SourceError(f"{places[0]}: is no longer there; give --source")
    source = open_source(feed, given, fps=stored.run.settings.fps if stored.run else None)
    if about and about.fingerprint not in (None, source.fingerprint):
        raise SourceError(f"{given}: is not the recording that the results were made from")
    return source


def with_pictures(results: Iterable[Result], source: Source) -> Iterator[Result]:
    """`results` are in the order of their frames."""
    if not isinstance(source, VideoFile):
        images = {path.name: path for path in source.files}
        for result in results:
            path = images.get(result.file or "")
            yield _attach(result, Still.open(path) if path else None, source)
        return
    with ExitStack() as decoding:
        frames: Iterator[Result] = iter(())
        frame = None
        for result in results:
            time_s = result.time_s or 0.0
            if frame is None or (
                time_s - (frame.time_s or 0) > SEEK_PAST_S and source.timeline(Event())
            ):
                decoding.close()
                frames = decoding.enter_context(closing(source.frames(Event(), Selection(time_s))))
                frame = None
            if frame is None or frame.frame < result.frame:
                frame = next((each for each in frames if each.frame >= result.frame), None)
            same = (
                frame and frame.frame == result.frame and abs((frame.time_s or 0) - time_s) < 2e-3
            )
            yield _attach(result, frame.picture if frame and same else None, source)


def _attach(result: Result, picture: Picture | None, source: Source) -> Result:
    if picture is None or (picture.width, picture.height) != (result.width, result.height):
        raise SourceError(f"{source.label}: does not match the results at frame {result.frame}")
    return replace(result, picture=picture)
