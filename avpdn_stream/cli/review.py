"""`avpdn-stream report` and `avpdn-stream annotate`"""

import logging
from pathlib import Path

import click

from avpdn_stream.cli.judge import review
from avpdn_stream.cli.options import PATH, feed_option, setting_options, threshold_option
from avpdn_stream.cli.signals import Signals
from avpdn_stream.cli.terminal import progress_bar
from avpdn_stream.core.errors import UsageError

log = logging.getLogger(__name__)


@click.command()
@click.argument("results", metavar="boxes.jsonl|OUT", type=PATH)
@click.option("--out", type=PATH, help="The page.  [default: beside the results]")
@click.option("--source", type=PATH, help="The recording, or a batch's DIR, if it has moved.")
@feed_option
@click.option("--pictures/--no-pictures", default=True, help="Show pictures of each sighting.")
@setting_options("overwrite")
def report(
    results: Path,
    out: Path | None,
    source: Path | None,
    feed: str | None,
    pictures: bool,
    overwrite: bool | None,
) -> None:
    """Write an HTML page with a timeline, and a card for each sighting.

    For the OUT folder of a batch, write a page for each recording and an index, and refresh the
    tables. Run it again after a review or after recordings are added: it updates what has changed.
    """
    from avpdn_stream.results.report.index import INDEX, BatchReport
    from avpdn_stream.results.report.recording import write_report

    Signals()
    if results.is_dir():
        if out or feed:
            raise UsageError("--out and --feed are for one results file, not for a batch's folder")
        pages = BatchReport(results, pictures=pictures, overwrite=bool(overwrite))
        for _ in progress_bar(pages.write(source), total=len(pages.study.recordings)):
            pass
        out = results / INDEX
    else:
        out = out or results.with_suffix(".html")
        write_report(
            results, out, source=source, feed=feed, pictures=pictures, overwrite=bool(overwrite)
        )
    log.info("wrote %s", out)


@click.command()
@click.argument("results", metavar="boxes.jsonl", type=PATH)
@click.option("--out", required=True, type=PATH, metavar="FILE.mp4", help="The video to write.")
@click.option("--source", type=PATH, help="The recording, if it has moved.")
@feed_option
@threshold_option
@setting_options("overwrite")
def annotate(
    results: Path,
    out: Path,
    source: Path | None,
    feed: str | None,
    threshold: float | None,
    overwrite: bool | None,
) -> None:
    """Draw stored results on their recording, without running the model."""
    from avpdn_stream.results import annotating
    from avpdn_stream.results.stored import StoredResults

    Signals()
    stored = StoredResults(results)
    drawn = annotating.annotate(
        stored, out, source=source, feed=feed, threshold=threshold, overwrite=bool(overwrite)
    )
    frames = sum(
        1 for _ in progress_bar(drawn, total=stored.run and stored.run.records, unit=" frames")
    )
    log.info("wrote %d frames to %s", frames, out)


COMMANDS = [report, annotate, review]
