"""Runs the real command in a process of its own."""

import json
import os
import shutil
from pathlib import Path

import pytest

from bench.command import COMMAND, avpdn, run_file, started, wait_for

__all__ = ["COMMAND", "avpdn", "run_file", "started", "wait_for"]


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
