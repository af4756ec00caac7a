"""`avpdn-stream share`"""

import logging
from contextlib import closing
from pathlib import Path

import click

from avpdn_stream.cli.options import PATH, setting_options
from avpdn_stream.cli.signals import Signals
from avpdn_stream.cli.terminal import progress_bar
from avpdn_stream.core.errors import several

log = logging.getLogger(__name__)


@click.command()
@click.argument("results", metavar="boxes.jsonl|OUT", type=PATH)
@click.option("--out", required=True, type=PATH, metavar="DIR", help="A new folder for the copy.")
@click.option("--video", is_flag=True, help="Add masked video. Without it there is no picture.")
@click.option("--key", type=PATH, help="The key to the pseudonyms.  [default: DIR.key.csv]")
@click.option("--source", type=PATH, help="The recording, or a batch's DIR, if it has moved.")
@setting_options("overwrite")
def share(
    results: Path,
    out: Path,
    video: bool,
    key: Path | None,
    source: Path | None,
    overwrite: bool | None,
) -> None:
    """Make a de-identified copy of results and verdicts for another hospital.

    Names become pseudonyms, and paths, dates and notes are left out. Masking is automatic and can
    miss something, so look through the copy before you send it.
    """
    from avpdn_stream.results.sharing import SharedCopy

    Signals()
    copy = SharedCopy(results, out, key=key, video=video, source=source, overwrite=bool(overwrite))
    with closing(copy.write()) as steps:
        for _ in progress_bar(steps, unit=" frames" if video else " steps"):
            pass
    log.info("wrote %s, with %s", out, several(len(copy.study.recordings), "recording"))
    if video:
        shown, black = several(copy.shown, "frame"), copy.withheld
        log.info(
            "%s are masked, and %d are black since they may not be inside the body", shown, black
        )
    log.info("the key is %s; keep it, and do not send it", copy.key.path)
    log.info("masking can miss something, so look through the copy before you send it")
