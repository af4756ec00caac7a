"""`avpdn-stream batch`"""

import logging
import sys
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from avpdn_stream.cli.options import PATH, given, setting_options
from avpdn_stream.cli.signals import Signals
from avpdn_stream.cli.terminal import progress_bar
from avpdn_stream.settings import Settings

log = logging.getLogger(__name__)


@click.command()
@click.argument("archive", metavar="DIR", type=PATH)
@click.option(
    "--out-dir", required=True, type=PATH, help="Gets a tree like DIR's, and summary.csv."
)
@click.option(
    "--jobs",
    type=click.IntRange(1, 128),
    help="Recordings at a time, for each model.  [default: enough to keep it fed]",
)
@click.option(
    "--read-timeout",
    metavar="SECONDS",
    type=click.FloatRange(1),
    default=120.0,
    help="Give up on a recording that makes no progress for this long.  [default: 120]",
)
@click.option("--ray", metavar="ADDRESS|local", help="Share the recordings out over a Ray cluster.")
@setting_options("roi", "every", "decoder", "weights", "threshold", "device", "engine", "precision")
@setting_options("alert_threshold", "confirm_s", "hold_s")
@click.option(
    "--overwrite",
    is_flag=True,
    help="Redo results from other weights, other settings or a changed recording.",
)
def batch(
    archive: Path,
    out_dir: Path,
    jobs: int | None,
    read_timeout: float,
    ray: str | None,
    **flags: Any,
) -> None:
    """Find polyps in every recording below DIR. Run it again to go on after any stop.

    Exit status: 0 all complete; 1 some failed or are in conflict; 2 wrong usage; 3 some were
    damaged, and all their readable frames were written; 128+N after signal N.
    """
    from avpdn_stream.archive.batch import Batch
    from avpdn_stream.archive.hosts import LocalHost, ray_hosts
    from avpdn_stream.archive.summary import NAME
    from avpdn_stream.core.files import printable
    from avpdn_stream.core.installation import SHIPPED_WEIGHTS, find_weights

    if flags["weights"] not in (None, *SHIPPED_WEIGHTS):  # A worker has another current folder.
        flags["weights"] = find_weights(flags["weights"]).absolute()
    settings = Settings(**given(flags))
    work = Batch(archive, out_dir, settings, jobs, read_timeout)
    place: Any = ray_hosts(ray, settings.device) if ray else nullcontext([LocalHost()])
    with place as hosts, progress_bar(bar_format="{l_bar}{bar}| {elapsed}<{remaining}") as bar:
        signals, began = Signals(), time.monotonic()
        signals.on_first = work.stop
        for now in work.run(hosts):
            speed = f"{now.frames / (time.monotonic() - began):.0f} frames/s"
            bar.total = now.done_bytes + now.left_bytes
            bar.set_description(f"{now.files} of {len(work.rows)} recordings, {speed}", False)
            bar.update(now.done_bytes - bar.n)
    counts = Counter(row.status for row in work.rows.values())
    log.info(
        "%s (%d from an earlier run); %d frames at %s%s; see %s",
        ", ".join(f"{count} {status}" for status, count in sorted(counts.items())),
        *(
            len(work.skipped),
            now.frames,
            speed,
            printable(work.archive.describe_others()),
            out_dir / NAME,
        ),
    )
    unfinished = counts.keys() - {"complete", "damaged"}
    if unfinished and signals.received:
        sys.exit(128 + signals.received)
    sys.exit(1 if unfinished else 3 if "damaged" in counts else 0)
