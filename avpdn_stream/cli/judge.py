"""`avpdn-stream review`"""

import logging
import time
from pathlib import Path

import click

from avpdn_stream.cli.options import PATH
from avpdn_stream.cli.signals import Signals

log = logging.getLogger(__name__)


@click.command()
@click.argument("results", metavar="boxes.jsonl|OUT", type=PATH)
@click.option("--reviewer", metavar="NAME", help="Saved with each verdict.  [default: ask]")
@click.option("--source", type=PATH, help="The recording, or a batch's DIR, if it has moved.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: a free one]")
def review(results: Path, reviewer: str | None, source: Path | None, port: int) -> None:
    """Serve a page on this machine, where a doctor accepts, rejects and merges sightings.

    Each verdict is saved at once, beside the results. Ctrl-C ends the command.
    """
    from avpdn_stream.results.review.server import reviewing

    signals = Signals()
    with reviewing(results, source=source, reviewer=reviewer, port=port) as url:
        signals.on_first = lambda: None  # A signal is this command's normal end.
        log.info("review at %s (Ctrl-C ends it; every verdict is already saved)", url)
        while not signals.received:
            time.sleep(0.1)
