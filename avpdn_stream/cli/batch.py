"""`avpdn-stream batch`"""

import logging
import sys
import time
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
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
@click.option("--ray", metavar="ADDRESS|local", help="Share the recordings out over a Ray cluster.")
@setting_options("roi", "every", "decoder", "weights", "threshold", "device", "engine", "precision")
@setting_options("alert_threshold", "confirm_s", "hold_s")
@click.option(
    "--overwrite",
    is_flag=True,
    help="Redo results from other weights, other settings or a changed recording.",
)
def batch(archive: Path, out_dir: Path, jobs: int | None, ray: str | None, **flags: Any) -> None:
    """Find polyps in every recording below DIR. Run it again to go on after any stop.

    Exit status: 0 all complete; 1 some failed or are in conflict; 2 wrong usage; 3 some were
    damaged, and all their readable frames were written; 128+N after signal N.
    """
    from avpdn_stream.archive.batch import Batch
    from avpdn_stream.archive.hosts import LocalHost
    from avpdn_stream.archive.summary import NAME

    if flags["weights"]:  # a worker has another current folder
        flags["weights"] = Path(flags["weights"]).expanduser().absolute()
    settings = Settings(**given(flags))
    work = Batch(archive, out_dir, settings, jobs)
    place: AbstractContextManager[Any] = nullcontext([LocalHost()])
    if ray:
        from avpdn_stream.archive.ray_hosts import ray_hosts

        place = ray_hosts(ray, settings.device)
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
        "%s (%d from an earlier run); %d frames at %s; see %s",
        ", ".join(f"{count} {status}" for status, count in sorted(counts.items())),
        *(len(work.skipped), now.frames, speed, out_dir / NAME),
    )
    unfinished = counts.keys() - {"complete", "damaged"}
    if unfinished and signals.received:
        sys.exit(128 + signals.received)
    sys.exit(1 if unfinished else 3 if "damaged" in counts else 0)
