"""Runs the real command in a process of its own."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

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


def program(name):
    """The path of a program that pip does not install."""
    if not (path := shutil.which(name)):
        missing = pytest.fail if os.environ.get("AVPDN_REQUIRE_PROGRAMS") else pytest.skip
        missing(f"needs {name} on PATH; see docs/development.md")
    return path


def launch_chromium(playwright):
    # One process fewer to start, and to be left behind.
    return playwright.chromium.launch(executable_path=program("chromium"), args=["--no-zygote"])


def records(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def lines_in(path):
    return Path(path).read_bytes().count(b"\n") if Path(path).exists() else 0


def run_file(path):
    return json.loads(Path(path).with_suffix(".run.json").read_text())


def wait_for(condition, seconds=60):
    """The limit only ends a hang. Speed is measured in bench/."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value
