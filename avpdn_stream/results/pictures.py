"""Gets the pictures of stored results from their source again.

Whatever is made for other people takes its pictures from `safe_pictures` or `safe_still`. Only
`annotate` and `review`, which show whole frames, use `with_pictures`.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from threading import Event

from avpdn_stream.core.errors import SourceError
from avpdn_stream.core.files import VIDEO_SUFFIXES
from avpdn_stream.core.records import Result
from avpdn_stream.render.masking import AlreadyMasked, Masker, SafePicture, Withheld
from avpdn_stream.results.screening import Screening
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.settings import Selection
from avpdn_stream.video.pictures.still import Still
from avpdn_stream.video.sources.base import Source
from avpdn_stream.video.sources.image_folder import ImageFolder
from avpdn_stream.video.sources.opening import reopen

SHARED = "shared"  # This note is in the run files of a shared copy.
SEEK_PAST_S = 3.0  # A frame that is nearer than this is reached as quickly by decoding on.
KEYFRAME_WITHIN_S = 20.0  # A source that starts further back than this after a seek cannot seek.


def safe_pictures(
    stored: StoredResults, feed: str, results: Iterable[Result], given: Path | None = None
) -> Iterator[SafePicture | Withheld]:
    """One for each of `results`, which are that feed's, in the order of their frames.

    Ask for all of a feed's pictures in one call, since each call surveys the recording. `given` is
    the recording, if it has moved. SourceError is raised if it is gone or does not match.
    """
    results = iter(results)
    if (first := next(results, None)) is not None:
        source = reopen_source(stored, feed, given)
        screening = screening_of(stored, feed, source)
        yield from screening.screen(with_pictures(chain([first], results), source))


def safe_still(result: Result) -> SafePicture | Withheld:
    """For a lone result that carries its `picture`."""
    return next(Screening(Masker()).screen([replace(result, time_s=None)]))


def screening_of(stored: StoredResults, feed: str, source: Source) -> Screening:
    """Surveys a recording: what stands still on its screen, and when the scope was not inside."""
    about = stored.source_of(feed)
    if stored.run and stored.run.notes.get(SHARED) and about and about.path:
        # `reopen_source` has checked the video's fingerprint, and stills go by their new names.
        return Screening(AlreadyMasked(), (), source.pixel_aspect)
    if source.stills:
        return Screening(Masker())
    samples = list(source.preview())
    if len(samples) < 4:  # A short recording has few keyframes.
        with closing(source.frames(Event())) as frames:
            step = min(12, max(1, (source.expected_frames or 100) // 8))
            samples += [frame.picture for frame in islice(frames, 0, 8 * step, step)]
    away = (each for each in stored if each.feed == feed and each.scene in ("outside", "blank"))
    return Screening(Masker(samples), [each.time_s or 0.0 for each in away], source.pixel_aspect)


def reopen_source(stored: StoredResults, feed: str, given: Path | None) -> Source:
    """Opens `given`, or else the source where it was in the run, or else beside the results."""
    about, namesake = stored.source_of(feed), stored.path.with_suffix("")
    if not (given or about) and namesake.suffix.lower() in VIDEO_SUFFIXES and namesake.exists():
        given = namesake  # Results without a run file, named as in a batch: `a.mp4.jsonl`.
    if given is None:
        if not about:
            raise SourceError(f"{stored.path}: no run file names its source; give --source")
        if not about.path and stored.run and stored.run.notes.get(SHARED):
            raise SourceError("this copy was shared without its video")
        if not about.path:
            raise SourceError("a live feed's pictures are not kept")
        places = (Path(about.path), stored.path.with_name(Path(about.path).name))
        if (given := next(filter(Path.exists, places), None)) is None:
            raise SourceError(f"{places[0]}: is no longer there; give --source")
    source = reopen(feed, given, stored.run)
    if about and about.fingerprint not in (None, source.fingerprint):
        raise SourceError(f"{given}: is not the recording that the results were made from")
    return source


def with_pictures(results: Iterable[Result], source: Source) -> Iterator[Result]:
    """Gives each result its whole frame. `results` are in the order of their frames."""
    if isinstance(source, ImageFolder):
        images = {path.name: path for path in source.files}
        for result in results:
            path = images.get(result.file or "")
            frame = Result.of(Still.open(path), result.frame, result.time_s) if path else None
            yield attach(result, frame, source)
        return
    with ExitStack() as decoding:
        frames: Iterator[Result] = iter(())
        frame, seeks = None, not source.stills
        for result in results:
            time_s = result.time_s or 0.0
            if frame is None or (seeks and time_s - (frame.time_s or 0) > SEEK_PAST_S):
                decoding.close()
                frames = decoding.enter_context(closing(source.frames(Event(), Selection(time_s))))
                if frame := next(frames, None):
                    seeks &= time_s - (frame.time_s or 0) < KEYFRAME_WITHIN_S
            if frame and frame.frame < result.frame:
                frame = next((each for each in frames if each.frame >= result.frame), None)
            yield attach(result, frame, source)


def attach(result: Result, frame: Result | None, source: Source) -> Result:
    """The result with the picture of that decoded frame, which must be the very same frame."""
    if not (
        frame
        and (frame.frame, frame.width, frame.height) == (result.frame, result.width, result.height)
        and abs((frame.time_s or 0) - (result.time_s or 0)) < 2e-3
    ):
        raise SourceError(f"{source.label}: does not match the results at frame {result.frame}")
    return replace(result, picture=frame.picture)
