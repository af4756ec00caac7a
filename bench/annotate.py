"""Times `--annotate` at 1080p, beside a plain run and beside Ultralytics' `save=True`."""

import tempfile
from pathlib import Path

import click

from avpdn_stream.benchmark.material import recording
from avpdn_stream.benchmark.timing import Spread, describe_machine, time_run
from avpdn_stream.core.tables import aligned
from bench.contenders import SAVING
from bench.peers import install_ultralytics, time_peer


@click.command()
@click.argument("source", type=Path, required=False)
@click.option("--rounds", default=2, show_default=True)
def main(source, rounds):
    """The first use installs Ultralytics into .peers and exports its model, which takes minutes."""
    install_ultralytics()
    source, [(peer, (title, _))] = source or recording(frames=300), SAVING.items()
    plain, annotated, theirs = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        flags = "--device=cpu", f"--annotate={folder}/a.mp4", "--overwrite"
        for _ in range(rounds):
            plain.append(time_run(source, flags[0]).frames_per_s)
            annotated.append(time_run(source, *flags).frames_per_s)
            theirs.append(time_peer(peer, source, "cpu"))
    rates = {"avpdn-stream run --annotate": annotated, "avpdn-stream run": plain, title: theirs}
    rows = [["", "frames/s (range)", "--annotate, as a multiple"]]
    for name, taken in rates.items():
        ratios = [ours / other for ours, other in zip(annotated, taken, strict=True)]
        rows.append([name, f"{Spread.of(taken):.1f}", f"{Spread.of(ratios):.2f}"])
    click.echo(f"{describe_machine()}\n{aligned(rows)}")


if __name__ == "__main__":
    main()
