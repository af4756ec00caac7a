"""`avpdn-stream doctor`"""

import sys
from typing import Any

import click

from avpdn_stream.cli.options import given, setting_options
from avpdn_stream.settings import Settings


@click.command()
@setting_options("weights", "device", "engine", "precision", "decoder")
def doctor(**flags: Any) -> None:
    """Say which decoder and engine this machine gets and why, and check them.

    Exit status 1 if a check fails.
    """
    from avpdn_stream.benchmark.doctor import examine

    healthy = True
    for line in examine(Settings(**given(flags))):
        click.echo(f"{line.topic:10}{line.text}")
        healthy &= line.ok
    sys.exit(0 if healthy else 1)
