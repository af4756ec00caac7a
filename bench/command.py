"""Runs the real command in a process of its own. The tests use this too."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

COMMAND = [sys.executable, "-m", "avpdn_stream"]


def avpdn(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )


@contextmanager
def started(*arguments, **options):
    options = {"stderr": subprocess.PIPE, "text": True} | options
    with subprocess.Popen([*COMMAND, *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def run_file(path):
    return json.loads(Path(path).with_suffix(".run.json").read_text())


def wait_for(condition, seconds=60):
    """The limit only ends a hang. Speed is measured in bench/."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value
