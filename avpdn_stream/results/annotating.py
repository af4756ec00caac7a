"""Annotated video from stored results."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from avpdn_stream.core.errors import AvpdnError, UsageError
from avpdn_stream.core.files import check_outputs, replacing
from avpdn_stream.core.records import Result
from avpdn_stream.render.encoder import Encoder
from avpdn_stream.results.pictures import reopen_source, with_pictures
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.sinks.annotated import annotated


def annotate(
    stored: StoredResults,
    out: Path,
    *,
    source: Path | None,
    feed: str | None,
    threshold: float | None,
    overwrite: bool,
) -> Iterator[Result]:
    """Yields each result once it is drawn. The file appears when the last one is."""
    if out.suffix.lower() != ".mp4":
        raise UsageError("--out takes a file that ends in .mp4")
    results = stored.select(feed, threshold, one=True)
    if (first := next(results, None)) is None:
        raise AvpdnError(f"{stored.path}: holds no records")
    if first.time_s is None:
        raise UsageError("these results are of stills; run with --fps to make a video of them")
    video = reopen_source(stored, first.feed, source)
    check_outputs([out], [*stored.inputs, *video.files], overwrite=overwrite)
    shape = {"interval_s": video.interval_s, "pixel_aspect": video.pixel_aspect}
    with replacing(out) as draft, Encoder(draft, **shape) as encoder:
        for result in with_pictures(chain([first], results), video):
            encoder.write(annotated(result), result.time_s or 0.0)
            yield result
